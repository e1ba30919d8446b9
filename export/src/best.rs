//! `export --best`: one row for each program of a tuning, with its winner and the IR before and after.

use std::fmt::Write;
use std::sync::Arc;

use anyhow::{Context, ensure};
use phasemill_schema::config::RunConfig;
use phasemill_schema::engine::ReplayStep;
use phasemill_schema::id::StateId;
use phasemill_schema::program::Program;
use phasemill_schema::search::Tuned;
use phasemill_services::store::RunProgram;
use phasemill_worker::Engine;

use crate::cell::{List, Row, row};
use crate::ir::{Builder, Ir};
use crate::manifest::Options;

/// The state that `actions` lead to, which has to be `id`.
async fn rebuild(
    engine: &mut Engine,
    builder: &Builder<'_>,
    actions: &[u16],
    id: StateId,
) -> anyhow::Result<Ir> {
    let steps = ReplayStep::along(&builder.config.space.actions, actions, &[]);
    let built = builder.build(engine, &builder.program, steps).await?;
    let actual = built.module.state;
    ensure!(
        actual == id,
        "rebuilding gave the state {actual} and not {id}; `phasemill show {id}` records that"
    );
    Ok(built)
}

/// The start state, and the winner if there is one.
pub async fn before_and_after(
    engine: &mut Engine,
    (config, options): (&RunConfig, &Options),
    program: Program,
    tuned: &Tuned,
) -> anyhow::Result<(Ir, Option<Ir>)> {
    let builder = Builder { config, options, program: Arc::new(program) };
    let before = rebuild(engine, &builder, &[], builder.program.module.state).await?;
    let Some((state, _)) = tuned.best else { return Ok((before, None)) };
    let after = rebuild(engine, &builder, &tuned.actions, state).await.context("its winner")?;
    Ok((before, Some(after)))
}

pub fn row<'a>(
    (config, options): (&'a RunConfig, &Options),
    (program, origin): (&'a RunProgram, u128),
    tuned: &'a Tuned,
    (before, after): &'a (Ir, Option<Ir>),
) -> Row<'a> {
    let actions = tuned.actions.iter().map(|number| &config.space.actions[usize::from(*number)]);
    let mut row = row! {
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
        "ir_before" => before.text.as_deref().unwrap_or_default(),
        "ir_after" => after.as_ref().and_then(|after| after.text.as_deref()),
    };
    if options.source {
        let after = after.as_ref().and_then(|after| after.source.as_deref());
        row.extend(row! { "source_before" => before.source.as_deref(), "source_after" => after });
    }
    row
}

/// What the dataset's card says of the table.
pub fn describe(config: &RunConfig) -> String {
    let mut text = String::from(
        "Each row of **best** has a program, the passes that lower its cost the most of those that were tried, and \
         its IR before and after them. Each of `pipelines` is one call of LLVM, or gives single functions \
         their own passes with `only`. `checked` is false where the program \
         cannot run, so that its output was not compared. The baseline is",
    );
    for number in config.tuning().into_iter().flat_map(|tuning| &tuning.baseline) {
        _ = write!(text, " `{}`", config.space.actions[usize::from(*number)].name);
    }
    text + ".\n"
}
