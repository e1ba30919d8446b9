//! The part of `verify` for searches: takes a sample of their evaluations again, with no reuse.

use std::cell::RefCell;
use std::sync::Arc;

use phasemill_schema::config::{Measure, RunConfig};
use phasemill_schema::engine::ReplayStep;
use phasemill_schema::observation::Observation;
use phasemill_schema::program::Program;
use phasemill_schema::search::Tried;
use phasemill_services::store::{Drawn, Store};
use phasemill_worker::Engine;

use super::verify::repeats;
use crate::args::Workers;
use crate::progress::Bar;
use crate::workforce::Engines;

/// How it comes out differently, if it does.
async fn check(
    engine: &mut Engine,
    program: &Arc<Program>,
    (config, own_steps): (&RunConfig, &[String]),
    Tried { actions, observation, outcome }: &Tried,
) -> anyhow::Result<Option<String>> {
    let is_compared = repeats(*observation, program);
    let observe = (is_compared || outcome.is_err()).then_some(*observation).into_iter();
    let observe = observe.chain(config.measure.runs_program().then_some(Observation::Executed)).collect();
    let measure = Measure { observe, reuse: false, ..config.measure.clone() };
    let replayed = engine.replay(
        program,
        ReplayStep::along(&config.space.with(own_steps)?.actions, actions, &[]),
        measure,
        None,
    );
    let now = replayed.await?.and_then(|now| Ok((now.module.state, now.measurements?.cost(*observation))));
    Ok(match (now, outcome) {
        (Ok((state, _)), Ok((stored, _))) if state != *stored => {
            Some("the state differs from the stored one".to_owned())
        }
        (Ok((_, cost)), Ok((_, stored))) => {
            (is_compared && cost != Some(*stored)).then(|| "the cost differs from the stored one".to_owned())
        }
        (now, then) => {
            let [now, then] = [now.as_ref().err(), then.as_ref().err()]
                .map(|failure| failure.map_or("ok", |failure| failure.status.into()));
            (now != then).then(|| format!("the status is {now}, and was stored as {then}"))
        }
    })
}

/// Records and returns those of `sample` that differ, each as its program, episode, step and cause.
pub async fn mismatches<'a>(
    store: &Store,
    config: &RunConfig,
    sample: &'a [(Drawn, Tried)],
    (engines, workers): (&mut Engines, Workers),
) -> anyhow::Result<Vec<(&'a String, i32, usize, String)>> {
    let (bar, queue) =
        (Bar::new("verifying", "evaluations", sample.len() as u64), RefCell::new(sample.iter()));
    let lanes = engines.0.iter_mut().map(|engine| async {
        let mut rows = Vec::new();
        while let Some((drawn, tried)) = { queue.borrow_mut().next() } {
            let program = Arc::new(store.program(drawn.program_id()).await?);
            if let Some(detail) = check(engine, &program, (config, &drawn.own_steps), tried).await? {
                let detail = format!("in an evaluation, {detail}");
                store.record_disagreement(drawn, &tried.actions, &detail).await?;
                rows.push((&drawn.program, drawn.episode, tried.actions.len(), detail));
            }
            engine.stop_if_above(workers.memory_mib() / 2).await;
            bar.advance(1);
        }
        anyhow::Ok(rows)
    });
    Ok(futures::future::try_join_all(lanes).await?.concat())
}
