//! The order in which a program's episodes are handed out.
//!
//! Workers share no memo, so what two jobs have in common is done twice. Episodes are therefore sorted by
//! their weighty actions, which puts those that pass through the same states into the same job. They are
//! sorted a window at a time, so that the cost does not grow with the run.

use std::ops::Range;

use phasemill_schema::config::RunConfig;
use phasemill_schema::job::Episode;

use crate::policy;

const WINDOW_STEPS: u32 = 100_000;

/// The episodes that have the places `ranks` in that order.
pub fn episodes(config: &RunConfig, program: &str, ranks: Range<u32>) -> Vec<Episode> {
    let window = WINDOW_STEPS.div_ceil(config.length.into());
    let first = ranks.start - ranks.start % window;
    let mut episodes =
        policy::episodes(config, program, first..ranks.end.next_multiple_of(window).min(config.episodes));
    episodes.sort_by_cached_key(|episode| {
        let families =
            episode.actions.iter().filter_map(|action| config.space.actions[usize::from(*action)].family);
        (episode.number / window, families.collect::<Vec<_>>())
    });
    episodes.drain((ranks.start - first) as usize..(ranks.end - first) as usize).collect()
}

#[cfg(test)]
mod tests {
    use phasemill_schema::config::Policy;

    use super::*;

    #[test]
    fn any_cuts_hand_out_every_episode_once() {
        let config = RunConfig { episodes: 2500, ..policy::tests::config(Policy::Random, 100, 0) };
        let cuts = [0, 1, 999, 1000, 2100, 2500];
        let mut all: Vec<_> =
            cuts.windows(2).flat_map(|cut| episodes(&config, "a", cut[0]..cut[1])).collect();
        all.sort_by_key(|episode| episode.number);
        assert_eq!(all, policy::episodes(&config, "a", 0..2500));
    }
}
