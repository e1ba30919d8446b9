//! `export --best`: one row for each program of a tuning, with its winner and the IR before and after.

use std::fmt::Write;
use std::sync::Arc;

use anyhow::{Context, ensure};
use phasemill_schema::config::{Measure, RunConfig};
use phasemill_schema::engine::{Format, ReplayStep};
use phasemill_schema::id::StateId;
use phasemill_schema::program::Program;
use phasemill_schema::search::Tuned;
use phasemill_services::store::RunProgram;
use phasemill_worker::Engine;

use crate::cell::{List, Row, row};

/// The IR that `actions` lead to, which has to be the state `id`.
async fn rebuild(
    engine: &mut Engine,
    config: &RunConfig,
    program: &Arc<Program>,
    actions: &[u16],
    id: StateId,
) -> anyhow::Result<String> {
    let steps = ReplayStep::along(&config.space.actions, actions, &[]);
    let measure = Measure::plain([], config.measure.limits);
    let replayed = engine.replay(program, steps, measure, Some(Format::Ll)).await??;
    let actual = replayed.module.state;
    ensure!(
        actual == id,
        "rebuilding gave the state {actual} and not {id}; `phasemill show {id}` records that"
    );
    Ok(String::from_utf8(replayed.emitted.unwrap_or_default().into_vec())?)
}

/// The IR of the start state, and of the winner if there is one.
pub async fn before_and_after(
    engine: &mut Engine,
    config: &RunConfig,
    program: Program,
    tuned: &Tuned,
) -> anyhow::Result<(String, Option<String>)> {
    let program = Arc::new(program);
    let before = rebuild(engine, config, &program, &[], program.module.state).await?;
    let Some((state, _)) = tuned.best else { return Ok((before, None)) };
    let after = rebuild(engine, config, &program, &tuned.actions, state).await.context("its winner")?;
    Ok((before, Some(after)))
}

pub fn row<'a>(
    config: &'a RunConfig,
    (program, origin): (&'a RunProgram, u128),
    tuned: &'a Tuned,
    (before, after): &'a (String, Option<String>),
) -> Row<'a> {
    let actions = tuned.actions.iter().map(|number| &config.space.actions[usize::from(*number)]);
    row! {
        "program" => &*program.name,
        "program_id" => program.id,
        "origin" => origin,
        "license" => program.license.as_deref(),
        "passes" => List(actions.clone().map(|action| &*action.name)),
        "pipelines" => List(actions.map(|action| &*action.pipeline)),
        "baseline_cost" => tuned.baseline_cost,
        "best_cost" => tuned.best.map(|(_, cost)| cost),
        "checked" => tuned.best.is_some() && tuned.unchecked.is_none(),
        "state_before" => program.start_state,
        "state_after" => tuned.best.map(|(state, _)| state),
        "ir_before" => &**before,
        "ir_after" => after.as_deref(),
    }
}

/// What the dataset's card says of the table.
pub fn describe(config: &RunConfig) -> String {
    let mut text = String::from(
        "Each row of **best** has a program, the passes that lower its cost the most of those that were tried, and \
         its IR before and after them. Each of `pipelines` is one call of LLVM. `checked` is false where the program \
         cannot run, so that its output was not compared. The baseline is",
    );
    for number in config.tuning().into_iter().flat_map(|tuning| &tuning.baseline) {
        _ = write!(text, " `{}`", config.space.actions[usize::from(*number)].name);
    }
    text + ".\n"
}
