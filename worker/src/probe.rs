//! `probe`: what each action would do to a state.
//!
//! A probe is one more step, so it is evaluated as an episode of its own: the way to the state, and then
//! the action. It thus shares the fast path's memo, and a pass that crashes harms nothing else.

use std::collections::BTreeMap;
use std::sync::Arc;

use phasemill_schema::action::Action;
use phasemill_schema::config::Measure;
use phasemill_schema::engine::ReplayStep;
use phasemill_schema::id::{ProgramId, StateId};
use phasemill_schema::job::Episode;
use phasemill_schema::observation::Probe;
use phasemill_schema::outcome::{Report, Trace};
use phasemill_schema::program::{Program, Standing, StartModule};

use crate::Engine;

/// About how many steps are evaluated together.
const BATCH_STEPS: usize = 20_000;

/// A state, and the actions that changed something on the way to it.
type Way = (StateId, Vec<u16>);

fn counting(measure: &Measure) -> Measure {
    Measure { reuse: measure.reuse, ..Measure::plain([], measure.limits) }
}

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
        let histories = ways
            .iter()
            .flat_map(|(_, way)| numbers.clone().map(move |action| [&way[..], &[action]].concat()));
        let episodes: Vec<_> =
            (0..).zip(histories).map(|(number, actions)| Episode { number, actions }).collect();
        let report = self.evaluate(program, actions, &counting(measure), &episodes).await?;
        let traces: Vec<_> = report.traces.values().collect();
        let size = |state: &StateId| report.states[state].ir_count as i64;
        let probes = ways.iter().zip(traces.chunks(actions.len())).map(|((state, way), traces)| {
            let arrived = |trace: &&Trace| {
                way.len().checked_sub(1).is_none_or(|last| trace.states.get(last) == Some(state))
            };
            let nexts =
                numbers.clone().zip(traces).map(|(action, trace)| (action, trace.states.get(way.len())));
            let changes = nexts.filter(|(_, next)| *next != Some(state));
            traces.iter().all(arrived).then(|| {
                changes.map(|(action, next)| (action, next.map(|next| size(next) - size(state)))).collect()
            })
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

    /// Adds a probe to each state of `report`, which is on `episodes`.
    pub async fn probe(
        &mut self,
        program: &Arc<Program>,
        actions: &[Action],
        measure: &Measure,
        episodes: &[Episode],
        report: &mut Report,
    ) -> anyhow::Result<()> {
        // For each state: the shortest way, and the episode and number of steps that it comes from.
        let mut found = BTreeMap::new();
        for episode in episodes {
            let (mut way, mut last) = (Vec::new(), program.module.state);
            found.entry(last).or_insert((Vec::new(), episode, 0));
            for (steps, (&state, &action)) in
                (1..).zip(report.traces[&episode.number].states.iter().zip(&episode.actions))
            {
                way.extend((std::mem::replace(&mut last, state) != state).then_some(action));
                if found.get(&state).is_none_or(|(known, ..): &(Vec<_>, _, _)| way.len() < known.len()) {
                    found.insert(state, (way.clone(), episode, steps));
                }
            }
        }
        let mut ways: Vec<Way> = found.iter().map(|(state, (way, ..))| (*state, way.clone())).collect();
        ways.retain(|(state, _)| report.states.contains_key(state));
        ways.sort_by(|(_, one), (_, other)| one.cmp(other));

        let longest = ways.iter().map(|(_, way)| way.len() + 1).max().unwrap_or(1);
        for batch in ways.chunks(BATCH_STEPS.div_ceil(longest * actions.len())) {
            for ((state, _), mut probe) in
                batch.iter().zip(self.probe_ways(program, actions, measure, batch).await?)
            {
                if probe.is_none() {
                    // A nondeterministic action went another way, so the state is rebuilt from its patches.
                    let (_, episode, steps) = found[state];
                    let steps = ReplayStep::along(
                        actions,
                        &episode.actions[..steps],
                        &report.traces[&episode.number].patches,
                    );
                    if let Ok(replayed) = self.replay(program, steps, counting(measure), None).await? {
                        probe = self.probe_module(replayed.module, actions, measure).await?;
                    }
                }
                report.states.entry(*state).and_modify(|measured| measured.probe = probe);
            }
        }
        Ok(())
    }
}
