//! Picks each episode's actions.
//!
//! Every choice is a hash of the seed, the program's name, the episode and the step. So an episode is the
//! same whenever and in whichever job it is made, and no generator's algorithm is part of the results.

use phasemill_schema::config::{Policy, RunConfig};
use phasemill_schema::id::digest;
use phasemill_schema::job::Episode;
use phasemill_schema::search::Search;

/// Those of a search have no actions yet, since a worker finds them.
pub fn episodes(config: &RunConfig, program: &str, numbers: impl Iterator<Item = u32>) -> Vec<Episode> {
    let all = config.choices();
    let seed = digest([&config.seed.to_le_bytes(), program.as_bytes()]).to_le_bytes();
    let episode = |number: u32| {
        match &config.search {
            Some(Search::List(list)) => return Episode::from_start(number, list[number as usize].clone()),
            Some(_) => return Episode::from_start(number, Vec::new()),
            None => {}
        }
        let mut choices = all.clone();
        let actions = (0..config.length).map(|step| {
            let pick =
                digest([&seed[..], &number.to_le_bytes(), &step.to_le_bytes()]) % choices.len() as u128;
            match config.policy {
                Policy::NoRepeat => choices.remove(pick as usize),
                // The episode's number is written with the actions as digits.
                Policy::Exhaustive => {
                    let later = (choices.len() as u32).pow((config.length - 1 - step).into());
                    choices[(number / later) as usize % choices.len()]
                }
                _ => choices[pick as usize],
            }
        });
        Episode::from_start(number, actions.collect())
    };
    numbers.map(episode).collect()
}

#[cfg(test)]
pub mod tests {
    use std::collections::BTreeSet;

    use phasemill_schema::action::Space;
    use phasemill_schema::config::Measure;
    use phasemill_schema::observation::Observation;

    use super::*;

    pub fn config(policy: Policy, length: u16, seed: u64) -> RunConfig {
        RunConfig {
            episodes: 1,
            length,
            seed,
            policy,
            space: Space::named("optclang").unwrap(),
            without: ["gvn-sink".to_owned()].into(),
            reward: Observation::IrCount,
            measure: Measure::plain([Observation::IrCount], Default::default()),
            baselines: Default::default(),
            search: None,
            winners_only: false,
        }
    }

    #[test]
    fn an_episode_depends_on_seed_name_and_number_alone() {
        let make = |seed, name, numbers: std::ops::Range<u32>| {
            episodes(&config(Policy::Random, 9, seed), name, numbers)
        };
        assert_eq!(make(0, "a", 0..10)[7], make(0, "a", 7..8)[0]);
        assert_ne!(make(0, "a", 0..1), make(1, "a", 0..1));
        assert_ne!(make(0, "a", 0..1), make(0, "b", 0..1));
    }

    #[test]
    fn random_is_uniform_over_what_is_allowed() {
        let mut counts = [0; 34];
        for episode in episodes(&config(Policy::Random, 33, 0), "a", 0..1000) {
            episode.actions.iter().for_each(|action| counts[usize::from(*action)] += 1);
        }
        assert_eq!(counts[9], 0);
        assert_eq!(counts.iter().filter(|count| (880..1120).contains(*count)).count(), 33, "{counts:?}");
    }

    #[test]
    fn exhaustive_has_every_sequence_once_in_order() {
        let all = episodes(&config(Policy::Exhaustive, 2, 0), "a", 0..33 * 33);
        assert!(all.windows(2).all(|pair| pair[0].actions < pair[1].actions));
        assert!(all.iter().all(|episode| episode.actions.len() == 2 && !episode.actions.contains(&9)));
    }

    #[test]
    fn no_repeat_uses_each_action_once() {
        for episode in episodes(&config(Policy::NoRepeat, 33, 0), "a", 0..50) {
            assert_eq!(episode.actions.iter().collect::<BTreeSet<_>>().len(), 33);
        }
    }
}
