//! Makes a finding happen again, and finds the fewest passes that it takes.

use std::sync::Arc;

use anyhow::bail;
use phasemill_schema::action::{Action, Space};
use phasemill_schema::config::Measure;
use phasemill_schema::observation::Observation;
use phasemill_schema::pipeline::Form;
use phasemill_schema::program::Program;
use phasemill_services::store::Example;
use phasemill_worker::Engine;

use super::Case;

/// Repetitions are written out as far as this many passes.
const MOST_PASSES: usize = 200;

/// `forms` as one pass after another, so that each can be dropped alone.
fn unrolled(forms: &[Form]) -> Vec<Form> {
    let each = forms.iter().flat_map(|form| {
        let body = unrolled(form.body());
        match form {
            Form::Pass(_) => vec![form.clone()],
            Form::Only { function, .. } => body
                .into_iter()
                .map(|form| Form::Only { function: function.clone(), body: vec![form] })
                .collect(),
            Form::Repeat { rounds, .. } | Form::Fixpoint { bound: rounds, .. } => {
                vec![&body[..]; usize::from(*rounds).min(MOST_PASSES.div_ceil(body.len()))].concat()
            }
        }
    });
    each.collect()
}

fn split(actions: &[Action]) -> anyhow::Result<Vec<Action>> {
    let space = Space::named("optclang")?;
    let forms = Action::all_forms(actions)?;
    let steps = unrolled(&forms).into_iter().map(|form| {
        let text = form.to_string();
        let known = space.vocabulary().find(|action| action.pipeline == text);
        known.cloned().unwrap_or_else(|| Action::new(text, &[form]))
    });
    Ok(steps.collect())
}

/// The failure may have been in a step, in the finish, in code generation or in a run. The simplest case that has
/// it is taken.
pub async fn reproduce(program: Arc<Program>, example: Example, engine: &mut Engine) -> anyhow::Result<Case> {
    let Example { actions, measure, failure, .. } = example;
    let finished = [&actions[..], &measure.finish].concat();
    let mut lists = vec![split(&actions)?, split(&finished)?, actions, finished];
    lists.dedup();
    let wanted =
        [Observation::TextSize, Observation::Runtime].into_iter().filter(|cost| measure.wants(*cost));
    let counted = measure.runs_program().then_some(Observation::Executed);
    let mut observations = Vec::from_iter(wanted.chain(counted));
    observations.sort();

    for observe in [None].into_iter().chain(observations.into_iter().map(Some)) {
        let measure = Measure { setup: measure.setup.clone(), ..Measure::plain(observe, measure.limits) };
        for actions in lists.iter().cloned() {
            let case = Case {
                program: program.clone(),
                actions,
                measure: measure.clone(),
                failure: failure.clone(),
            };
            if case.shows_after(&case.actions, engine).await? {
                return Ok(case);
            }
        }
    }
    bail!(
        "its actions do not fail that way here; one of them may be nondeterministic, or a limit was only just passed"
    )
}

/// Drops ever shorter stretches, until no single action can go. The case fails at every moment, so this may be
/// stopped at any.
pub async fn minimise(case: &mut Case, engine: &mut Engine) -> anyhow::Result<()> {
    let mut stretch = case.actions.len().div_ceil(2);
    while stretch > 0 {
        let (mut start, length) = (0, case.actions.len());
        while start < case.actions.len() {
            let rest =
                [&case.actions[..start], case.actions.get(start + stretch..).unwrap_or_default()].concat();
            match case.shows_after(&rest, engine).await? {
                true => case.actions = rest,
                false => start += stretch,
            }
        }
        if stretch > 1 || case.actions.len() == length {
            stretch /= 2;
        }
    }
    Ok(())
}
