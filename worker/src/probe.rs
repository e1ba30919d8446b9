//! `probe`: what each action would do to a state.
//!
//! A probe is one more step, so it is evaluated as an episode of its own, whose past leads to the state. It
//! thus shares the fast path's memo, and a pass that crashes harms nothing else.

use std::collections::BTreeMap;
use std::sync::Arc;

use phasemill_schema::action::Action;
use phasemill_schema::config::Measure;
use phasemill_schema::id::{ProgramId, StateId};
use phasemill_schema::job::{Episode, Stride};
use phasemill_schema::observation::Probe;
use phasemill_schema::outcome::Report;
use phasemill_schema::program::{Program, Standing, StartModule};

use crate::Engine;

/// About how many steps are evaluated together.
const BATCH_STEPS: usize = 20_000;

/// A state, and a past that leads to it.
type Way = (StateId, Vec<Stride>);

impl Engine {
    /// There is no probe for a state that its way did not lead to again.
    async fn probe_ways(
        &mut self,
        program: &Arc<Program>,
        actions: &[Action],
        measure: &Measure,
        ways: &[Way],
    ) -> anyhow::Result<Vec<Option<Probe>>> {
        let numbers = 0..actions.len() as u16;
        let tries = ways.iter().flat_map(|(_, past)| numbers.clone().map(move |action| (past, action)));
        let episodes: Vec<_> = (0..)
            .zip(tries)
            .map(|(number, (past, action))| Episode {
                past: past.clone(),
                ..Episode::from_start(number, vec![action])
            })
            .collect();
        let counting = Measure { reuse: measure.reuse, ..Measure::plain([], measure.limits) };
        let report = self.evaluate(program, actions, &counting, &episodes).await?;
        let traces: Vec<_> = report.traces.values().collect();
        let probes = ways.iter().zip(traces.chunks(actions.len())).map(|((state, _), traces)| {
            let before = report.states.get(state)?.ir_count as i64;
            let nexts = numbers.clone().zip(traces).map(|(action, trace)| (action, trace.states.first()));
            let changes = nexts.filter(|(_, next)| *next != Some(state));
            let growth = |next: &StateId| report.states[next].ir_count as i64 - before;
            Some(changes.map(|(action, next)| (action, next.map(growth))).collect())
        });
        Ok(probes.collect())
    }

    /// Probes a state that is at hand as a module.
    pub async fn probe_module(
        &mut self,
        module: StartModule,
        actions: &[Action],
        measure: &Measure,
    ) -> anyhow::Result<Option<Probe>> {
        let way = (module.state, Vec::new());
        let program = Program {
            id: ProgramId(module.state.0),
            module,
            inputs: Default::default(),
            standing: Standing::Untried,
        };
        Ok(self.probe_ways(&Arc::new(program), actions, measure, &[way]).await?.pop().flatten())
    }

    /// Adds a probe to each state of `report`, which is on `episodes`. A state that ends a past has had its own.
    pub async fn probe(
        &mut self,
        program: &Arc<Program>,
        actions: &[Action],
        measure: &Measure,
        episodes: &[Episode],
        report: &mut Report,
    ) -> anyhow::Result<()> {
        let (start, mut shortest) = (program.module.state, BTreeMap::new());
        for episode in episodes {
            let (trace, origin) = (&report.traces[&episode.number], episode.origin(start));
            shortest.extend(episode.past.is_empty().then_some((start, Vec::new())));
            for (steps, state) in (1..).zip(&trace.states).filter(|(_, state)| **state != origin) {
                let way = episode.way(start, trace, steps);
                if shortest.get(state).is_none_or(|known| way.len() < known.len()) {
                    shortest.insert(*state, way);
                }
            }
        }
        let mut ways: Vec<Way> =
            shortest.into_iter().filter(|(state, _)| report.states.contains_key(state)).collect();
        ways.sort_by_cached_key(|(_, way)| Vec::from_iter(way.iter().map(|stride| stride.action)));

        let longest = ways.iter().map(|(_, way)| way.len() + 1).max().unwrap_or(1);
        for batch in ways.chunks(BATCH_STEPS.div_ceil(longest * actions.len())) {
            for ((state, _), probe) in
                batch.iter().zip(self.probe_ways(program, actions, measure, batch).await?)
            {
                report.states.entry(*state).and_modify(|measured| measured.probe = probe);
            }
        }
        Ok(())
    }
}
