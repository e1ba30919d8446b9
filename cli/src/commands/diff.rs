//! `diff` and `eval --diff`: what a step did, as a change to the source.

use std::sync::Arc;

use anyhow::{Context, ensure};
use clap::value_parser;
use phasemill_schema::action::Action;
use phasemill_schema::config::{Limits, Measure};
use phasemill_schema::engine::{Format, ReplayStep};
use phasemill_schema::program::Program;
use phasemill_worker::Engine;
use similar::{Algorithm, TextDiff};

use super::eval::rebuild;
use crate::args::named;
use crate::output::print_bytes;
use crate::site::Site;

#[derive(clap::Args)]
pub struct Args {
    run: String,
    program: String,
    /// From 0, as in the view `steps`
    episode: u32,
    /// From 1 [default: each in turn]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    step: Option<u16>,
    /// What to compare: source, c, opencl or ll
    #[arg(long, default_value = "source", value_parser = named::<Format>(), hide_possible_values = true)]
    emit: Format,
}

/// Prints a unified diff. `step` counts from 1.
fn print(step: usize, action: &str, before: &[u8], after: &[u8]) -> anyhow::Result<()> {
    if before == after {
        eprintln!("Step {step}, {action}, makes no difference to the text");
        return Ok(());
    }
    let [before, after] = [before, after].map(String::from_utf8_lossy);
    let diff = TextDiff::configure().algorithm(Algorithm::Patience).diff_lines(&*before, &*after);
    let [old, new] = ["before", "after"].map(|side| format!("{side} step {step}, {action}"));
    print_bytes(diff.unified_diff().header(&old, &new).to_string().as_bytes())
}

fn require_text(format: Format) -> anyhow::Result<()> {
    ensure!(!format.is_binary(), "a diff needs text, and `{format}` is binary");
    Ok(())
}

/// Applies `actions` one by one, and prints what each did.
pub async fn of_actions(
    program: &Arc<Program>,
    actions: &[Action],
    format: Format,
    limits: Limits,
    engine: &mut Engine,
) -> anyhow::Result<()> {
    require_text(format)?;
    ensure!(!actions.is_empty(), "--diff needs --passes");
    let mut before = engine.replay(program, Vec::new(), Measure::plain([], limits), Some(format)).await??;
    for (step, action) in (1..).zip(actions) {
        let steps = vec![ReplayStep::to(&before.module), ReplayStep::Apply(action.clone())];
        let after = engine.replay(program, steps, Measure::plain([], limits), Some(format)).await?;
        let after = after.with_context(|| format!("step {step}, {}, fails", action.name))?;
        let [old, new] =
            [&before, &after].map(|replayed| replayed.emitted.as_deref().map_or(&[][..], Vec::as_slice));
        print(step, &action.name, old, new)?;
        before = after;
    }
    Ok(())
}

pub async fn run(Args { run, program, episode, step, emit }: Args, site: &mut Site) -> anyhow::Result<()> {
    require_text(emit)?;
    let (store, mut engine) = (site.store().await?, Engine::default());
    let (recipe, states) = store.episode_recipe(&run, &program, episode).await?;
    let (first, last) = step.map_or((1, states.len() - 1), |step| (step.into(), step.into()));
    ensure!(first <= recipe.steps.len(), "the episode has {} steps", recipe.steps.len());
    ensure!(first < states.len(), "step {} failed, so there is no state to compare", states.len());
    let program = Arc::new(store.program(recipe.program).await?);
    let mut before =
        rebuild(&store, &mut engine, &program, &recipe.first(first - 1), states[first - 1], emit).await?;
    for (step, state) in states.iter().enumerate().take(last + 1).skip(first) {
        let after = rebuild(&store, &mut engine, &program, &recipe.first(step), *state, emit).await?;
        print(step, &recipe.actions[step - 1], &before, &after)?;
        before = after;
    }
    engine.stop().await;
    Ok(())
}
