//! The states at which episodes have lately stopped, so that their next steps need not go over their past again.

use std::rc::Rc;

use phasemill_schema::id::StateId;
use phasemill_schema::job::Episode;
use rustc_hash::FxHashMap;

use super::assemble::Parts;

/// Once the newer states fill this much, the older ones are forgotten.
const GENERATION_BYTES: usize = 8 << 20;

/// An episode, and the state from which it is followed: its origin if that is remembered, and else the start.
pub struct Leg<'a> {
    pub episode: &'a Episode,
    pub from: Rc<Parts>,
    /// How many of its steps lead to that.
    pub step: u16,
}

pub struct Origins {
    start: Rc<Parts>,
    newer: FxHashMap<StateId, Rc<Parts>>,
    older: FxHashMap<StateId, Rc<Parts>>,
    newer_bytes: usize,
}

impl Origins {
    pub fn new(start: Parts) -> Self {
        Self { start: start.into(), newer: FxHashMap::default(), older: FxHashMap::default(), newer_bytes: 0 }
    }

    pub fn leg<'a>(&self, episode: &'a Episode) -> Leg<'a> {
        let known = episode
            .past
            .last()
            .and_then(|last| self.newer.get(&last.state).or_else(|| self.older.get(&last.state)));
        match known {
            Some(origin) => Leg { episode, from: origin.clone(), step: episode.past.len() as u16 },
            None => Leg { episode, from: self.start.clone(), step: 0 },
        }
    }

    pub fn remember(&mut self, id: StateId, parts: Rc<Parts>) {
        if self.newer_bytes > GENERATION_BYTES {
            (self.older, self.newer_bytes) = (std::mem::take(&mut self.newer), 0);
        }
        self.newer.entry(id).or_insert_with(|| {
            self.newer_bytes += parts.bytes();
            parts
        });
    }
}

#[cfg(test)]
mod tests {
    use phasemill_schema::job::Episode;

    use crate::functions::Functions;
    use crate::watch::Watch;

    #[test]
    fn steps_from_remembered_states_give_what_whole_episodes_do() {
        let watch = Watch::unwatched();
        for file in ["mutual-recursion.c", "library-attributes.c", "printf-to-puts.c"] {
            let path = format!("../cli/tests/fixtures/hard/{file}");
            let memo = || Functions::of_source(&path, "sccp,instcombine,mem2reg,gvn");
            let actions = |number: u16| (0..4).map(|step| number >> (2 * step) & 3).collect();
            let whole =
                Vec::from_iter((0..256).map(|number| Episode::from_start(number.into(), actions(number))));
            let expected = memo().0.evaluate(&watch, &whole).unwrap().unwrap();

            let ((mut memo, start), mut episodes) = (memo(), whole.clone());
            for step in 0..4 {
                for (episode, whole) in episodes.iter_mut().zip(&whole) {
                    episode.past = whole.way(start, &expected.traces[&whole.number], step);
                    episode.actions = vec![whole.actions[step]];
                    assert_eq!(usize::from(memo.assembler.origins.leg(episode).step), episode.past.len());
                }
                let report = memo.evaluate(&watch, &episodes).unwrap().unwrap();
                for (number, trace) in &expected.traces {
                    let state = trace.states[step];
                    assert_eq!(report.traces[number].states, [state], "{file}, episode {number}");
                    assert_eq!(report.states[&state], expected.states[&state]);
                }
            }
        }
    }
}
