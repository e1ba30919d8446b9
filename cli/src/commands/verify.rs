//! `verify`: takes a sample of a run's episodes again, with no reuse, and compares all that is stored of them.

use std::cell::RefCell;
use std::sync::Arc;

use anyhow::ensure;
use phasemill_schema::config::{Policy, RunConfig};
use phasemill_schema::engine::ReplayStep;
use phasemill_schema::observation::{Measurements, Observation};
use phasemill_schema::program::Program;
use phasemill_services::store::StoredEpisode;
use phasemill_worker::{Engine, Refusal, Walk};

use super::verify_evaluations::mismatches;
use crate::args::VerifyArgs;
use crate::output::{Table, print_line};
use crate::progress::Bar;
use crate::site::Site;
use crate::workforce::Engines;

struct Mismatch {
    /// 0 is the start state.
    step: usize,
    detail: String,
}

/// Whether an observation has to come out the same every time.
pub fn repeats(observation: Observation, program: &Program) -> bool {
    let noisy = program.standing.reference().is_some_and(|reference| reference.noisy);
    observation != Observation::Runtime && !(noisy && observation.runs_program())
}

fn agree(config: &RunConfig, observation: Observation, one: &Measurements, other: &Measurements) -> bool {
    match observation {
        Observation::TextSize => one.size == other.size,
        Observation::Autophase => one.autophase == other.autophase,
        Observation::Instcount => one.instcount == other.instcount,
        Observation::Profile => one.profile == other.profile,
        Observation::FunctionProfile => one.function_profile == other.function_profile,
        Observation::Probe => {
            let certain = |(action, _): &&(u16, _)| config.space.actions[usize::from(*action)].deterministic;
            one.probe.iter().flatten().filter(certain).eq(other.probe.iter().flatten().filter(certain))
        }
        Observation::Guards => one.guards == other.guards,
        Observation::FunctionCycles => one.function_cycles == other.function_cycles,
        // One state has several texts, since its id ignores the order of declarations and of uses.
        Observation::Ir => true,
        Observation::IrCount | Observation::Executed | Observation::EstCycles | Observation::Runtime => {
            one.cost(observation) == other.cost(observation)
        }
    }
}

/// The first step that comes out differently. A nondeterministic one is rebuilt from its patches.
async fn check(
    engine: &mut Engine,
    program: &Arc<Program>,
    config: &RunConfig,
    stored: &StoredEpisode,
) -> anyhow::Result<Option<Mismatch>> {
    let StoredEpisode { start, actions, trace, costs, states } = stored;
    let mut walk = Walk::new(program.clone(), config);
    let steps = ReplayStep::along(&config.space.actions, actions, &trace.patches);
    let mut ids = [start].into_iter().chain(&trace.states);
    for (step, action) in [None].into_iter().chain(steps.into_iter().map(Some)).enumerate() {
        let (id, restores) = (ids.next(), matches!(action, Some(ReplayStep::Restore(_))));
        // A failed step has left no patches.
        if id.is_none() && restores {
            break;
        }
        let differs = |detail| Ok(Some(Mismatch { step, detail }));
        let taken = match walk.take(engine, action).await {
            Err(error) if restores && error.is::<Refusal>() => {
                return differs(format!("its patches fail: {error}"));
            }
            taken => taken?,
        };
        // A start state that fails is stored as a failure of the first step.
        let may_fail = id.is_none() || step == 0 && !states.contains_key(start);
        let stored_status = trace.failure.as_ref().filter(|_| may_fail).map(|failure| failure.status);
        let status = taken.as_ref().err().map(|failure| failure.status);
        if status != stored_status {
            let [now, then] = [status, stored_status].map(|status| status.map_or("ok", Into::into));
            return differs(format!("the status is {now}, and was stored as {then}"));
        }
        let Ok((state, measured)) = taken else { break };
        if Some(&state) != id {
            return differs("the state differs from the stored one".to_owned());
        }
        let Some(known) = states.get(&state) else { return differs("its state is not stored".to_owned()) };
        let mut observed = [&Observation::IrCount].into_iter().chain(&config.measure.observe).copied();
        if let Some(observation) = observed.find(|observation| {
            repeats(*observation, program) && !agree(config, *observation, known, &measured)
        }) {
            return differs(format!("{observation} differs from the stored value"));
        }
        let cost = measured.cost(config.reward).map(|cost| cost as i64);
        if step > 0 && repeats(config.reward, program) && costs.get(step - 1) != cost.as_ref() {
            return differs("the cost differs from the stored one".to_owned());
        }
    }
    Ok(None)
}

pub async fn verify(args: VerifyArgs, site: &mut Site) -> anyhow::Result<()> {
    let store = site.store().await?;
    let run = store.progress(&args.run).await?;
    let (theirs, ours) = (&run.toolchain, store.toolchain().to_string());
    ensure!(*theirs == ours, "that run was made with {theirs}, and cannot be verified with {ours}");
    let sample = store.sample(run.key, args.episodes, args.seed).await?;
    let evaluations = match run.config.searching() {
        Some(_) => store.sample_evaluations(run.key, args.episodes, args.seed).await?,
        None => Vec::new(),
    };
    ensure!(sample.len() + evaluations.len() > 0, "that run has stored no episode yet");

    let mut engines = Engines::new(args.workers.count());
    let (bar, queue) = (Bar::new("verifying", "episodes", sample.len() as u64), RefCell::new(sample.iter()));
    let lanes = engines.0.iter_mut().map(|engine| async {
        let (mut kept, mut rows) = (None::<Arc<Program>>, Vec::new());
        while let Some(drawn) = { queue.borrow_mut().next() } {
            let program = match kept.take().filter(|program| program.id == drawn.program_id()) {
                Some(program) => program,
                None => Arc::new(store.program(drawn.program_id()).await?),
            };
            let stored = store.stored_episode(drawn).await?;
            if let Some(Mismatch { step, detail }) =
                check(engine, kept.insert(program), &run.config, &stored).await?
            {
                store.record_disagreement(drawn, &stored.actions[..step], &detail).await?;
                rows.push((&drawn.program, drawn.episode, step, detail));
            }
            engine.stop_if_above(args.workers.memory_mib() / 2).await;
            bar.advance(1);
        }
        anyhow::Ok(rows)
    });
    let mut rows = futures::future::try_join_all(lanes).await?.concat();
    drop(bar);
    rows.extend(mismatches(&store, &run.config, &evaluations, (&mut engines, args.workers)).await?);
    engines.stop().await;

    let (wrong, checked) = (rows.len(), sample.len());
    if wrong == 0 {
        // An agent's episode is stored while it is still open.
        let stored = if run.config.policy == Policy::Agent { run.episodes } else { run.episodes_done };
        let episodes = (checked > 0).then(|| format!("{checked} of {stored} episodes"));
        let evaluations = (!evaluations.is_empty()).then(|| format!("{} evaluations", evaluations.len()));
        let parts = Vec::from_iter(episodes.into_iter().chain(evaluations));
        return print_line(&format!("Verified {}: no mismatches", parts.join(" and ")));
    }
    rows.sort();
    let rows = rows.into_iter().map(|(program, episode, step, detail)| {
        [program.clone(), episode.to_string(), step.to_string(), detail]
    });
    Table::print(["program", "episode", "step", "mismatch"], rows)?;
    let (checked, what) = match evaluations.len() {
        0 => (checked, "episodes"),
        more => (checked + more, "episodes and evaluations"),
    };
    anyhow::bail!("{wrong} of {checked} {what} came out differently; the view findings has them")
}
