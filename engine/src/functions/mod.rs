//! The fast path: evaluates episodes one function at a time.
//!
//! A pass changes few functions, and most bodies recur across episodes. So a state is kept as a list of
//! body hashes, and each (body, action, view of the globals) is run once. Verification, features and machine
//! code are per body too. Whatever fails, or cannot be done exactly this way, is left out of the report, and
//! the supervisor sends it down the reference path.

mod assemble;
mod bodies;
mod inert;
mod keeping;
mod orders;
mod origins;
mod schedule;
mod sweep;
mod symbols;
mod unvisited;
mod workshop;

use assemble::{Assembler, Parts};
use bodies::{Function, START};
pub use inert::{is_local, is_patchable};
pub use orders::Orders;
use origins::Origins;
use phasemill_schema::action::Action;
use phasemill_schema::activity::Stage;
use phasemill_schema::architecture::Architecture;
use phasemill_schema::config::Measure;
use phasemill_schema::job::Episode;
use phasemill_schema::observation::Observation;
use phasemill_schema::outcome::{Failure, Report};
use phasemill_schema::program::Program;
use workshop::{Diverged, Workshop};

use crate::counted::{self, Executor};
use crate::llvm::{Class, Module};
use crate::watch::Watch;

/// One program's memo. It lasts from job to job.
pub struct Functions {
    functions: Vec<Function>,
    order: Vec<usize>,
    assembler: Assembler,
    workshop: Workshop,
}

/// Whether a pass or the code generator might look further from one function than we keep track of.
fn is_entangled(module: &Module) -> bool {
    let tied = |function: crate::llvm::Value| {
        // Safepoints are inlined from another function, and passes update entry counts in metadata.
        !function.garbage_collector().is_empty()
            || !function.attachments().is_empty()
            || function.has_code_data()
            || !(function.section().is_empty() || function.section().starts_with(b".text"))
    };
    // Other code generators outline and merge across functions.
    module.architecture() != Architecture::X86
        || !module.assembly().is_empty()
        || module.has_flag("ProfileSummary")
        || module.definitions().any(tied)
        || module.globals().any(|global| global.class() == Class::IFunc)
}

/// Turns what only the reference path can report into `None`.
pub fn unless_inexact<T>(result: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    match result {
        Err(error) if error.is::<Diverged>() || error.is::<Failure>() => Ok(None),
        other => other.map(Some),
    }
}

impl Functions {
    /// There is none if the fast path cannot serve this program and config.
    pub fn new(
        watch: &Watch,
        program: &Program,
        actions: &[Action],
        measure: &Measure,
    ) -> anyhow::Result<Option<Self>> {
        let read = || Module::read(&program.module.bitcode);
        let module = read()?;
        if measure.needs_whole_modules() || is_entangled(&module) {
            return Ok(None);
        }
        let (mut workshop, globals) = Workshop::new(module, actions, measure.setup.level);
        let definitions = workshop.module.definitions().enumerate();
        let mut functions: Vec<_> =
            definitions.map(|(place, function)| workshop.take_stock(place, function)).collect();
        if workshop.hasher.saw_irregular() {
            return Ok(None);
        }

        let mut measure_start = || {
            watch.note(Stage::Build, 0);
            if measure.runs_program() {
                let mut executor = Executor::checked(program, measure.limits)?;
                executor.load(read()?)?;
                let ran = executor.run(false)?.counts.ran;
                // Less code makes for smaller stack frames, which must make no difference to the program.
                let may_prune = program.standing.reference().is_some_and(|reference| !reference.sees_stack);
                for (function, ran) in functions.iter_mut().zip(ran) {
                    function.runs = ran;
                    if ran && may_prune {
                        function[START].unvisited = executor.unvisited(function.place);
                    }
                }
                let symbols = counted::Symbols::new(&workshop.module, &mut executor.launcher)?;
                workshop.executor = Some((executor, symbols));
            }
            let sizes = measure.wants(Observation::TextSize).then(|| {
                let each = functions.iter_mut().map(|function| workshop.start_size(watch, function));
                let each = each.collect::<Result<_, _>>()?;
                anyhow::Ok((workshop.sizer.module(read()?)?, each))
            });
            sizes.transpose()
        };
        let Some(sizes) = unless_inexact(measure_start())? else { return Ok(None) };
        let start = Parts::start(&workshop, &functions, globals, sizes);
        let assembler =
            Assembler { origins: Origins::new(start), measure: measure.clone(), runs: Default::default() };
        let order = schedule::callees_first(&functions, &workshop.symbols);
        Ok(Some(Self { functions, order, assembler, workshop }))
    }

    /// Whether it should be replaced by a new one before the next job.
    pub fn is_spent(&self) -> bool {
        self.workshop.executor.as_ref().is_some_and(|(executor, _)| executor.is_crowded())
    }

    /// Returns `None` if the fast path has proved unfit for this program; it must not be used again.
    pub fn evaluate(&mut self, watch: &Watch, episodes: &[Episode]) -> anyhow::Result<Option<Report>> {
        let by_function = |episode: &&Episode| {
            (0..)
                .map_while(|step| episode.action(step))
                .all(|action| self.workshop.tools[usize::from(action)].is_some())
        };
        let mut episodes: Vec<_> = episodes.iter().filter(by_function).collect();
        // Episodes that have one step to take cannot gather at a body, so those with one action go together
        // instead. The code of its pass then stays in the processor's caches.
        let lone_action = |episode: &&Episode| (episode.actions.len() == 1).then(|| episode.actions[0]);
        episodes.sort_by_key(lone_action);
        let mut report = Report::default();
        for group in episodes.chunk_by(|one, other| lone_action(one) == lone_action(other)) {
            if unless_inexact(self.evaluate_together(watch, group, &mut report))?.is_none() {
                return Ok(None);
            }
        }
        keeping::prune(&mut self.functions, keeping::KEPT_BYTES);
        Ok(Some(report))
    }

    fn evaluate_together(
        &mut self,
        watch: &Watch,
        episodes: &[&Episode],
        report: &mut Report,
    ) -> anyhow::Result<()> {
        let Self { functions, order, assembler, workshop } = self;
        let legs = Vec::from_iter(episodes.iter().map(|episode| assembler.origins.leg(episode)));
        let events = schedule::sweep_all(watch, workshop, functions, order, &legs)?;
        let mut by_episode = vec![Vec::new(); episodes.len()];
        for (place, events) in events.iter().enumerate() {
            events.iter().for_each(|event| by_episode[event.episode as usize].push((place, event)));
        }
        for (leg, mut events) in legs.iter().zip(by_episode) {
            watch.note(Stage::Other, 0);
            events.sort_by_key(|(_, event)| event.step);
            let trace = assembler.episode(workshop, functions, leg, &events, report)?;
            report.traces.extend(trace.map(|trace| (leg.episode.number, trace)));
        }
        Ok(())
    }
}

#[cfg(test)]
impl Functions {
    /// The memo of a C file under `passes`, with static observations, and its start state.
    fn of_source(path: &str, passes: &str) -> (Self, phasemill_schema::id::StateId) {
        let flags = ["-O1", "-Xclang", "-disable-llvm-passes", "-emit-llvm", "-c", "-o-", path];
        let compiled = std::process::Command::new("clang-22").args(flags).output().unwrap();
        let program = crate::exercise::untried(&compiled.stdout).unwrap();
        let observe = [Observation::Autophase, Observation::IrCount];
        let measure = Measure { reuse: true, ..Measure::plain(observe, Default::default()) };
        let actions = phasemill_schema::action::Space::named("llvm").unwrap().pipeline(passes).unwrap();
        (Self::new(&Watch::unwatched(), &program, &actions, &measure).unwrap().unwrap(), program.module.state)
    }
}
