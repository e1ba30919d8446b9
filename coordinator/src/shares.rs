//! Decides which runs get the free places in the queue.
//!
//! Each place goes to the run that has had the least of the workers' time, counting its jobs in flight at its
//! recent mean. A run that joins starts level with the others, so it is owed nothing for the past.

use std::collections::HashMap;
use std::hash::Hash;

/// Jobs in flight for each core: one in hand, and enough waiting that a round trip never starves it.
pub const JOBS_PER_CORE: usize = 4;

/// A longer job takes two places. One such is enough to have waiting, and more would delay a new run.
const LONG_SECONDS: f64 = 1.0;

/// Where a run stands.
pub struct Load<Run> {
    pub run: Run,
    pub core_seconds: f64,
    pub job_seconds: Option<f64>,
    pub in_flight: usize,
    /// Whether it has episodes that are in no job yet.
    pub has_more: bool,
}

impl<Run> Load<Run> {
    fn job_seconds(&self) -> f64 {
        self.job_seconds.unwrap_or(LONG_SECONDS)
    }

    fn places(&self) -> usize {
        1 + usize::from(self.job_seconds() > LONG_SECONDS)
    }

    fn charged(&self) -> f64 {
        self.core_seconds + self.in_flight as f64 * self.job_seconds()
    }
}

pub struct Shares<Run> {
    /// The seconds of each run that do not count.
    forgiven: HashMap<Run, f64>,
}

impl<Run: Copy + Eq + Hash> Shares<Run> {
    pub fn new() -> Self {
        Self { forgiven: HashMap::new() }
    }

    /// How many new jobs each of `loads` gets.
    pub fn deal(&mut self, loads: &[Load<Run>], cores: usize) -> Vec<usize> {
        let wanting = || loads.iter().enumerate().filter(|(_, load)| load.has_more);
        let known = wanting().filter_map(|(_, load)| Some(load.charged() - self.forgiven.get(&load.run)?));
        let level = known.min_by(f64::total_cmp).unwrap_or(0.0);
        let forgiven =
            |load: &Load<Run>| self.forgiven.get(&load.run).copied().unwrap_or(load.charged() - level);
        self.forgiven = wanting().map(|(_, load)| (load.run, forgiven(load))).collect();
        let mut had: Vec<_> =
            wanting().map(|(index, load)| (index, load.charged() - self.forgiven[&load.run])).collect();

        let taken: usize = loads.iter().map(|load| load.in_flight * load.places()).sum();
        let (mut free, mut dealt) = ((cores * JOBS_PER_CORE).saturating_sub(taken), vec![0; loads.len()]);
        // Waiting for several free places spreads the cost of topping up.
        if free < cores.max(2) {
            return dealt;
        }
        while let Some((index, seconds)) = had.iter_mut().min_by(|one, other| one.1.total_cmp(&other.1))
            && let Some(left) = free.checked_sub(loads[*index].places())
        {
            (free, *seconds) = (left, *seconds + loads[*index].job_seconds());
            dealt[*index] += 1;
        }
        dealt
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// The seconds that each run gets of `cores` behind one queue, between the last one's start and an hour later.
    fn simulate(cores: usize, runs: &[(f64, f64)]) -> Vec<f64> {
        let (mut shares, mut queue, mut busy) = (Shares::new(), VecDeque::new(), Vec::<(f64, usize)>::new());
        let (mut loads, mut got, mut now) = (Vec::new(), vec![0.0; runs.len()], 0.0);
        let last_start = runs[runs.len() - 1].0;
        while now < last_start + 3600.0 {
            while runs.get(loads.len()).is_some_and(|(start, _)| *start <= now) {
                let run = loads.len();
                loads.push(Load { run, core_seconds: 0.0, job_seconds: None, in_flight: 0, has_more: true });
            }
            for (run, count) in shares.deal(&loads, cores).into_iter().enumerate() {
                loads[run].in_flight += count;
                queue.extend(std::iter::repeat_n(run, count));
            }
            assert!(queue.len() + busy.len() <= cores * JOBS_PER_CORE);
            while busy.len() < cores {
                let run = queue.pop_front().expect("no core is left idle");
                busy.push((now + runs[run].1, run));
            }
            busy.sort_by(|one, other| other.0.total_cmp(&one.0));
            let run;
            (now, run) = busy.pop().unwrap();
            let (load, seconds) = (&mut loads[run], runs[run].1);
            (load.in_flight, load.job_seconds) = (load.in_flight - 1, Some(seconds));
            load.core_seconds += seconds;
            got[run] += if now > last_start { seconds } else { 0.0 };
        }
        got
    }

    #[test]
    fn runs_get_equal_time_whatever_their_jobs_and_whenever_they_start() {
        for cores in [1, 2, 16] {
            let got = simulate(cores, &[(0.0, 10.0), (0.0, 0.1), (2000.0, 30.0), (3000.0, 1.0)]);
            let fair = 3600.0 * cores as f64 / 4.0;
            assert!(got.iter().all(|seconds| (seconds / fair - 1.0).abs() < 0.1), "{cores} cores: {got:?}");
        }
    }
}
