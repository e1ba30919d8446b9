//! Cuts a run into jobs.
//!
//! The more episodes a job has, the more work they share. But a job is lost as a whole when its worker
//! dies, and one job keeps only one core busy. No result depends on these cuts.

use phasemill_schema::config::RunConfig;
use phasemill_schema::observation::Observation;
use phasemill_services::store::{Slice, Slot};

/// Work is counted in steps times instructions, for static observations on the fast path. This much takes
/// about ten seconds.
const JOB_WORK: f64 = 50e6;
const SECOND: f64 = JOB_WORK / 10.0;
/// Below this, setting a program up costs more than another core gains.
const LEAST_WORK: f64 = 0.5e6;
const MOST_STEPS: f64 = 40_000.0;

/// The shape of a run.
pub struct Shape<'a> {
    pub config: &'a RunConfig,
    /// The instructions of all its programs.
    pub ir_count: u64,
    pub cores: usize,
}

impl Shape<'_> {
    /// Roughly the work of one step.
    fn step_work(&self, program: &Slot) -> f64 {
        let measure = &self.config.measure;
        let extras = [
            (measure.runs_program(), 2.0),
            (measure.wants(Observation::TextSize), 6.0),
            (measure.wants(Observation::Probe), 8.0),
            (measure.needs_whole_modules(), 30.0),
            (!measure.reuse, 30.0),
        ];
        let factor: f64 = extras.iter().filter(|(applies, _)| *applies).map(|(_, extra)| extra).sum();
        let runs =
            if measure.wants(Observation::Runtime) { 10.0 } else { f64::from(measure.runs_program()) / 3.0 };
        (1.0 + factor) * program.ir_count.max(1) as f64 + runs * program.run_seconds * SECOND
    }

    /// Episodes for each job of one program. Jobs are of equal size, so that none is a small remainder.
    fn job_episodes(&self, program: &Slot) -> u32 {
        let (episodes, cores) = (self.config.episodes, self.cores as u32);
        let steps = f64::from(episodes) * (f64::from(self.config.length) + self.config.evaluations() as f64);
        let work = steps * self.step_work(program);
        // Jobs differ in cost, so several cores end together only if each gets a few.
        let share =
            program.ir_count as f64 / self.ir_count as f64 * f64::from(if cores > 1 { 4 * cores } else { 1 });
        let jobs = share.min(work / LEAST_WORK).max(work / JOB_WORK).max(steps / MOST_STEPS);
        episodes.div_ceil((jobs.ceil() as u32).max(1))
    }

    /// Up to `most` slices from episode `first` of the first of `programs`, and where the next would start.
    pub fn cut(&self, programs: &[Slot], mut first: u32, most: usize) -> (Vec<Slice>, (i32, u32)) {
        let mut slices = Vec::new();
        for program in programs {
            let size = self.job_episodes(program);
            while first < self.config.episodes {
                if slices.len() == most {
                    return (slices, (program.position, first));
                }
                let end = self.config.episodes.min(first + size);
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
    use phasemill_schema::config::Policy;

    use super::*;

    fn config(episodes: u32) -> RunConfig {
        RunConfig { episodes, ..crate::policy::tests::config(Policy::Random, 9, 0) }
    }

    #[test]
    fn slices_cover_every_episode_once_however_they_are_asked_for() {
        let sizes = [900_000, 30_000, 2_000, 1];
        for (episodes, cores, most) in [(1, 1, 1), (1000, 2, 3), (9999, 64, 7)] {
            let shape = Shape { config: &config(episodes), ir_count: sizes.iter().sum(), cores };
            let (mut next, mut covered) = ((0, 0), [0; 4]);
            while next.0 < 4 {
                let programs = (next.0..4).take(most).map(|position| Slot {
                    position,
                    ir_count: sizes[position as usize],
                    run_seconds: 0.0,
                });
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
        let shape = Shape { config: &config(1000), ir_count: 2000, cores: 4 };
        assert_eq!(
            1000u32.div_ceil(shape.job_episodes(&Slot { position: 0, ir_count: 2000, run_seconds: 0.0 })),
            16
        );
    }
}
