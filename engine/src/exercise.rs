//! An engine's usual work, done in this process, so that `deploy/optimise.sh` can see which code is hot.
//!
//! A real engine could not save that profile, since it may open no file. This one is neither confined nor
//! supervised, so it is for the bundled programs alone.

use std::sync::Arc;

use anyhow::{Context, ensure};
use phasemill_schema::action::{Action, Baselines, Space};
use phasemill_schema::config::{Measure, Setup};
use phasemill_schema::engine::Route;
use phasemill_schema::id::digest;
use phasemill_schema::job::Episode;
use phasemill_schema::observation::Observation::{self, Autophase, IrCount, TextSize};
use phasemill_schema::outcome::Report;
use phasemill_schema::program::{Program, Standing};
use phasemill_schema::wire;

use crate::functions::Functions;
use crate::import;
use crate::llvm::Names;
use crate::modules::Modules;
use crate::watch::Watch;

const LENGTH: u32 = 9;

/// A cost, the code generator's level, and a number of episodes. Level 0 is how programs are compiled to be run.
const RUNS: [(Observation, u8, u32); 3] = [(IrCount, 2, 32), (TextSize, 0, 4), (TextSize, 2, 1)];

/// A program that has not been run.
pub(crate) fn untried(bitcode: &[u8]) -> anyhow::Result<Program> {
    let module = import::load(&[(String::new(), bitcode)], None)?.module;
    Ok(Program { id: Default::default(), module, inputs: Default::default(), standing: Standing::Untried })
}

/// The reference path.
fn by_module(
    watch: &Watch,
    program: &Arc<Program>,
    measure: Measure,
    actions: &[Action],
    episodes: &[Episode],
) -> anyhow::Result<Report> {
    let (mut modules, mut report) =
        (Modules::new(program.clone(), measure, Names::Discard)?, Report::default());
    for episode in episodes {
        report.absorb(modules.episode(watch, actions, episode, Route::Ends)?);
    }
    Ok(report)
}

fn random_run(watch: &Watch, program: &Arc<Program>, measure: Measure, count: u32) -> anyhow::Result<Report> {
    let actions = Space::named("optclang")?.actions;
    let (exact, erratic): (Vec<_>, Vec<_>) =
        (0..actions.len() as u16).partition(|number| actions[usize::from(*number)].deterministic);
    let seed = program.module.state.0.to_le_bytes();
    let pick = |draw: u32| exact[digest([&seed[..], &draw.to_le_bytes()]) as usize % exact.len()];
    let episode =
        |number| Episode::from_start(number, (number * LENGTH..).take(LENGTH as usize).map(pick).collect());
    let mut episodes = Vec::from_iter((0..count).map(episode));

    let Some(mut memo) = Functions::new(watch, program, &actions, &measure)? else {
        return by_module(watch, program, measure, &actions, &episodes);
    };
    let report = memo.evaluate(watch, &episodes)?.context("a pass did not repeat itself")?;
    // These need to be seen at work too, but their results cannot be compared.
    episodes.truncate(episodes.len() / 4);
    episodes.iter_mut().for_each(|episode| episode.actions.extend(&erratic));
    memo.evaluate(watch, &episodes)?;
    Ok(report)
}

/// Returns a hash of the states that were reached and all that was measured of them.
pub fn exercise(bitcode: &[u8]) -> anyhow::Result<u128> {
    let (watch, program, mut reports) = (Watch::unwatched(), Arc::new(untried(bitcode)?), Vec::new());
    let measure = |cost, level| Measure {
        setup: Setup { level, ..Setup::default() },
        ..Measure::plain([cost, Autophase], Default::default())
    };
    for (cost, level, count) in RUNS {
        reports.push(random_run(&watch, &program, measure(cost, level), count)?);
    }
    let Baselines { o3, oz } = Baselines::default();
    let each = [0, 1].map(|number| Episode::from_start(number.into(), vec![number]));
    reports.push(by_module(&watch, &program, measure(IrCount, 2), &[o3, oz], &each)?);
    let mut traces = reports.iter().flat_map(|report| report.traces.values());
    ensure!(traces.all(|trace| trace.failure.is_none()), "a step failed");
    Ok(digest([wire::encode(&reports)]))
}
