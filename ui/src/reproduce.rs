//! The commands that take a stored sequence's steps again.

use phasemill_schema::action::Action;
use phasemill_schema::config::{Limits, RunConfig};
use phasemill_schema::observation::Observation;
use phasemill_schema::pipeline;
use phasemill_services::store::ProgramResult;

fn quote(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}

/// The command that writes `start.bc`. Only a start state that has a cost is stored as a state.
pub fn start(program: &ProgramResult) -> Option<String> {
    program.start_cost.map(|_| format!("phasemill show {} -o start.bc", program.start_state()))
}

/// The command that takes `actions` from `start.bc`, and measures `cost` as the run does.
pub fn steps(config: &RunConfig, actions: &[&Action], cost: Observation) -> String {
    let text =
        |actions: &mut dyn Iterator<Item = &Action>| quote(&pipeline::print(actions.map(Action::portable)));
    let (measure, usual) = (&config.measure, Limits::default());
    let mut line =
        format!("phasemill eval start.bc --passes {} --observe {cost}", text(&mut actions.iter().copied()));
    if !measure.finish.is_empty() {
        line += &format!(" --finish {}", text(&mut measure.finish.iter()));
    }
    let numbers = [
        ("--edit level=", f64::from(measure.setup.level), 2.0),
        ("--pass-seconds ", measure.limits.pass_seconds, usual.pass_seconds),
        ("--pass-memory-mib ", measure.limits.pass_memory_mib as f64, usual.pass_memory_mib as f64),
        ("--run-seconds ", measure.limits.run_seconds, usual.run_seconds),
        ("--run-memory-mib ", measure.limits.run_memory_mib as f64, usual.run_memory_mib as f64),
        ("--output-mib ", measure.limits.output_mib as f64, usual.output_mib as f64),
    ];
    for (option, value, _) in numbers.into_iter().filter(|(_, value, usual)| value != usual) {
        line += &format!(" {option}{value}");
    }
    line
}
