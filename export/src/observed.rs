//! Finds the observations of the states that a program's steps refer to.
//!
//! A program's states pass by before its episodes, and as many as fit are kept. The rest are fetched by id,
//! for one batch of episodes at a time.

use std::collections::BTreeSet;

use anyhow::{bail, ensure};
use phasemill_schema::config::RunConfig;
use phasemill_schema::features::{AUTOPHASE, INSTCOUNT, PROFILE_LEN, counter_name};
use phasemill_schema::id::StateId;
use phasemill_schema::observation::{Observation, Profile};
use phasemill_services::store::{Reader, RunEpisode, RunProgram, RunState};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::manifest::Format;

/// About how many steps are handled together.
pub const BATCH_STEPS: usize = 4096;

/// The usual memory for the states that are kept.
pub const CACHE_MIB: u16 = 128;

/// The names of the elements of an observation that can be part of a step's.
pub fn names(observation: Observation) -> Option<Vec<String>> {
    match observation {
        Observation::IrCount => Some(vec!["ir_count".to_owned()]),
        Observation::Autophase => Some(AUTOPHASE.map(String::from).to_vec()),
        Observation::Instcount => Some(INSTCOUNT.map(String::from).to_vec()),
        Observation::Profile => Some((0..PROFILE_LEN as u16).map(counter_name).collect()),
        _ => None,
    }
}

/// What a step's observation is made of: what was `asked` for, or else the best that the run has.
pub fn choose(
    asked: &BTreeSet<Observation>,
    config: &RunConfig,
    format: Format,
) -> anyhow::Result<BTreeSet<Observation>> {
    let check = |part: Observation| {
        if names(part).is_none() {
            bail!("a step's observation is made of ir-count, autophase, instcount or profile, not of {part}");
        } else if part == Observation::Profile && format != Format::Minari {
            bail!(
                "a profile is written once, in the states table; steps refer to it by state_before and state_after"
            );
        }
        ensure!(part == Observation::IrCount || config.measure.wants(part), "the run did not observe {part}");
        Ok(part)
    };
    if !asked.is_empty() {
        return asked.iter().copied().map(check).collect();
    }
    let usual = [Observation::Autophase, Observation::Instcount, Observation::Profile];
    Ok([usual.into_iter().find_map(|part| check(part).ok()).unwrap_or(Observation::IrCount)].into())
}

/// What steps need of a state.
pub struct Seen {
    pub cost: Option<i64>,
    /// The observation, up to its profile.
    pub dense: Box<[i32]>,
    pub profile: Profile,
}

pub struct Observed {
    parts: BTreeSet<Observation>,
    reward: Observation,
    kept: FxHashMap<StateId, Seen>,
    kept_bytes: usize,
    most_bytes: usize,
    fetched: FxHashMap<StateId, Seen>,
}

impl Observed {
    pub fn new(parts: &BTreeSet<Observation>, reward: Observation, most_bytes: usize) -> Self {
        let (kept, fetched) = Default::default();
        Self { parts: parts.clone(), reward, kept, kept_bytes: 0, most_bytes, fetched }
    }

    fn see(&self, RunState { measured, .. }: &RunState) -> Seen {
        let size = [measured.ir_count as u32];
        let parts = self.parts.iter().filter_map(|part| match part {
            Observation::IrCount => Some(&size[..]),
            Observation::Autophase => measured.autophase.as_deref(),
            Observation::Instcount => measured.instcount.as_deref(),
            _ => None,
        });
        let profile = measured.profile.as_ref().filter(|_| self.parts.contains(&Observation::Profile));
        Seen {
            cost: measured.cost(self.reward).map(u64::cast_signed),
            dense: parts.collect::<Vec<_>>().concat().into_iter().map(u32::cast_signed).collect(),
            profile: profile.cloned().unwrap_or_default(),
        }
    }

    pub fn offer(&mut self, state: &RunState) {
        if self.kept_bytes < self.most_bytes {
            let seen = self.see(state);
            self.kept_bytes +=
                2 * size_of::<(StateId, Seen)>() + size_of_val(&*seen.dense) + size_of_val(&*seen.profile);
            self.kept.insert(state.id, seen);
        }
    }

    /// Makes sure of the states of `episodes`, once all of the program's have been offered.
    pub async fn prepare(
        &mut self,
        reader: &mut Reader,
        program: &RunProgram,
        episodes: &[RunEpisode],
    ) -> anyhow::Result<()> {
        if self.kept_bytes >= self.most_bytes {
            let ids = episodes.iter().flat_map(|episode| &episode.trace.states).chain([&program.start_state]);
            let missing: FxHashSet<_> = ids.filter(|id| !self.kept.contains_key(id)).copied().collect();
            let states = reader.some_states(program, missing.into_iter()).await?;
            self.fetched = states.iter().map(|state| (state.id, self.see(state))).collect();
        }
        Ok(())
    }

    /// There is none for a start state that could not be measured.
    pub fn get(&self, id: StateId) -> Option<&Seen> {
        self.kept.get(&id).or_else(|| self.fetched.get(&id))
    }
}
