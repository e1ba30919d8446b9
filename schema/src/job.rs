//! The message that a coordinator sends to workers.

use serde::{Deserialize, Serialize};

use crate::id::StateId;
use crate::outcome::{Patch, Trace};

/// Many episodes of one program. Postgres knows the job's run and program, and whether it is still due.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: i64,
    /// Agents' jobs have none here, since their steps may still be added to.
    pub episodes: Vec<Episode>,
    pub affinity: Affinity,
}

/// Which of a worker's engines would do an agents' job at the least cost. No result depends on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Affinity {
    /// The key of the run, and the program's position in it.
    pub place: (i32, i32),
    /// The worker that took its episodes' last steps.
    pub home: Option<i64>,
    /// Their lane there. Without a home, any lane of the same parity will do.
    pub lane: Option<u16>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Episode {
    /// From 0, for each program of a run.
    pub number: u32,
    /// How to get to the state that it goes on from. These steps are neither measured nor reported.
    pub past: Vec<Stride>,
    /// Numbers in the run's action space.
    pub actions: Vec<u16>,
}

/// A step whose result is known.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stride {
    pub action: u16,
    pub state: StateId,
    pub patches: Vec<Patch>,
}

impl Episode {
    pub fn from_start(number: u32, actions: Vec<u16>) -> Self {
        Self { number, actions, ..Self::default() }
    }

    /// The state that its actions begin at, in a program that begins at `start`.
    pub fn origin(&self, start: StateId) -> StateId {
        self.past.last().map_or(start, |stride| stride.state)
    }

    /// The action of a step (from 0), counting those of the past.
    pub fn action(&self, step: usize) -> Option<u16> {
        let taken = self.past.get(step).map(|stride| stride.action);
        taken.or_else(|| self.actions.get(step - self.past.len()).copied())
    }

    /// A past that ends after `steps` of its actions, which gave `trace`. It passes no state twice.
    pub fn way(&self, start: StateId, trace: &Trace, steps: usize) -> Vec<Stride> {
        let mut way = self.past.clone();
        for (step, (&action, &state)) in (1..).zip(self.actions.iter().zip(&trace.states).take(steps)) {
            match way.iter().rposition(|stride| stride.state == state) {
                Some(place) => way.truncate(place + 1),
                None if state == start => way.clear(),
                None => way.push(Stride { action, state, patches: Patch::of_step(&trace.patches, step) }),
            }
        }
        way
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_way_leaves_out_idle_steps_and_round_trips() {
        let episode = Episode::from_start(0, (10..18).collect());
        let trace = Trace { states: [0, 1, 1, 2, 3, 1, 4, 0].map(StateId).into(), ..Trace::default() };
        let way =
            |steps| Vec::from_iter(episode.way(StateId(0), &trace, steps).iter().map(|stride| stride.action));
        assert_eq!([way(1), way(5), way(7), way(8)], [vec![], vec![11, 13, 14], vec![11, 16], vec![]]);
    }
}
