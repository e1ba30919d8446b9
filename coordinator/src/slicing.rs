//! Cuts a run into jobs.
//!
//! The more episodes a job has, the more work they share. But a job is lost as a whole when its worker
//! dies, and one job keeps only one core busy. No result depends on these cuts.

use phasemill_services::store::{Slice, Slot};

/// Steps times instructions in one job: some seconds of work.
const JOB_WORK: u64 = 80_000_000;
const MOST_STEPS: u64 = 40_000;
/// Below this, setting a program up costs more than a second core gains.
const LEAST_WORK: u64 = 500_000;

/// The shape of a run.
pub struct Shape {
    pub episodes: u32,
    pub length: u16,
    /// The instructions of all its programs.
    pub ir_count: u64,
    pub cores: usize,
}

impl Shape {
    /// Episodes for each job of one program. Jobs are of equal size, so that none is a small remainder.
    fn job_episodes(&self, ir_count: u64) -> u32 {
        let (episodes, length) = (u64::from(self.episodes), u64::from(self.length));
        // Jobs differ in cost, so several cores end together only if each gets a few.
        let fewest_jobs = if self.cores > 1 { 3 * self.cores as u64 } else { 1 };
        let share = self.ir_count.saturating_mul(episodes * length).div_ceil(fewest_jobs);
        let steps = share.clamp(LEAST_WORK, JOB_WORK).div_ceil(ir_count.max(1)).min(MOST_STEPS);
        let mut jobs = episodes.div_ceil(steps.div_ceil(length));
        if jobs > self.cores as u64 {
            jobs = jobs.next_multiple_of(self.cores as u64);
        }
        episodes.div_ceil(jobs) as u32
    }

    /// Up to `most` slices from episode `first` of the first of `programs`, and where the next would start.
    pub fn cut(&self, programs: &[Slot], mut first: u32, most: usize) -> (Vec<Slice>, (i32, u32)) {
        let mut slices = Vec::new();
        for program in programs {
            let size = self.job_episodes(program.ir_count);
            while first < self.episodes {
                if slices.len() == most {
                    return (slices, (program.position, first));
                }
                let end = self.episodes.min(first + size);
                slices.push(Slice { position: program.position, episodes: first..end });
                first = end;
            }
            first = 0;
        }
        (slices, (programs.last().map_or(0, |last| last.position + 1), 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_cover_every_episode_once_however_they_are_asked_for() {
        let sizes = [900_000, 30_000, 2_000, 1];
        for (episodes, cores, most) in [(1, 1, 1), (1000, 2, 3), (9999, 64, 7)] {
            let shape = Shape { episodes, length: 9, ir_count: sizes.iter().sum(), cores };
            let (mut next, mut covered) = ((0, 0), [0; 4]);
            while next.0 < 4 {
                let programs = (next.0..4)
                    .take(most)
                    .map(|position| Slot { position, ir_count: sizes[position as usize] });
                let slices;
                (slices, next) = shape.cut(&programs.collect::<Vec<_>>(), next.1, most);
                for Slice { position, episodes } in slices {
                    assert_eq!(
                        std::mem::replace(&mut covered[position as usize], episodes.end),
                        episodes.start
                    );
                }
            }
            assert_eq!(covered, [episodes; 4]);
        }
    }

    #[test]
    fn one_program_keeps_every_core_busy() {
        let shape = Shape { episodes: 1000, length: 9, ir_count: 2000, cores: 4 };
        assert_eq!(1000u32.div_ceil(shape.job_episodes(2000)), 12);
    }
}
