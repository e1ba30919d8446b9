//! What a run's charts show, worked out from a sample of its episodes.

use std::collections::{BTreeMap, HashMap};

use phasemill_schema::config::RunConfig;
use phasemill_services::store::{Improvement, Outline, ProgramResult, RunKey, Store};

use crate::figures::{count, ratio};

/// The steps in one sample. Reading and summing them takes about 50 ms.
const SAMPLE_STEPS: i64 = 200_000;

/// A value that holds from each point until the next.
pub type Stairs = Vec<(f64, f64)>;

/// What the gains of a program are counted from: its start, or the baseline of a tuning.
pub fn origin(program: &ProgramResult) -> Option<i64> {
    program.baseline_cost.or(program.start_cost).filter(|cost| *cost > 0)
}

/// A cost of zero would make every mean zero, so it counts as a hundredth.
fn logarithm(ratio: f64) -> f64 {
    if ratio > 0.0 { ratio } else { 0.01 }.ln()
}

pub fn geometric_mean(ratios: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = ratios.fold((0.0, 0.0), |(sum, count), ratio| (sum + logarithm(ratio), count + 1.0));
    (count > 0.0).then(|| f64::exp(sum / count))
}

/// The geometric mean of `curves`, each of which starts at the same place, at 1.
pub fn mean_stairs<'a>(curves: impl ExactSizeIterator<Item = &'a Stairs>, start: f64) -> Stairs {
    let count = curves.len() as f64;
    let falls = curves.flat_map(|curve| curve.windows(2));
    let mut falls = Vec::from_iter(falls.map(|two| (two[1].0, logarithm(two[1].1) - logarithm(two[0].1))));
    falls.sort_by(|one, other| one.0.total_cmp(&other.0));
    let mut sum = 0.0;
    let mean = |(x, fall): (f64, f64)| {
        sum += fall;
        (x, (sum / count).exp())
    };
    [(start, 0.0)].into_iter().chain(falls).map(mean).collect()
}

/// Each program's name and its best cost over its origin, by the seconds since the run began.
pub fn over_time<'a>(programs: &'a [ProgramResult], improvements: &[Improvement]) -> Vec<(&'a str, Stairs)> {
    let begun = programs.iter().filter(|program| origin(program).is_some());
    let mut curves =
        BTreeMap::from_iter(begun.map(|program| (program.position, (program, vec![(0.0, 1.0)]))));
    for Improvement { position, cost, seconds } in improvements {
        if let Some((program, curve)) = curves.get_mut(position) {
            curve.extend(ratio(Some(*cost), origin(program)).map(|ratio| (seconds.max(0.0), ratio)));
        }
    }
    curves.into_values().map(|(program, curve)| (&*program.name, curve)).collect()
}

#[derive(Clone, Copy, Default)]
pub struct Mean {
    pub sum: f64,
    pub count: u32,
}

impl Mean {
    fn add(&mut self, value: f64) {
        self.sum += value;
        self.count += 1;
    }

    pub fn value(self) -> f64 {
        self.sum / f64::from(self.count)
    }
}

pub struct Sample<'a> {
    /// Those programs whose start has a cost, each with that and with its episodes.
    programs: Vec<(&'a ProgramResult, i64, Vec<Outline>)>,
}

fn rewards(start: i64, episode: &Outline) -> impl Iterator<Item = f64> {
    let before = [start].into_iter().chain(episode.costs.iter().copied());
    before.zip(&episode.costs).map(move |(before, after)| (before - after) as f64 / start as f64)
}

impl<'a> Sample<'a> {
    pub async fn draw(
        store: &Store,
        (run, config): (RunKey, &RunConfig),
        programs: &'a [ProgramResult],
    ) -> anyhow::Result<Self> {
        // An episode costs as much as several steps, and a long one may be all that there is room for.
        let episodes = SAMPLE_STEPS / i64::from(config.length).max(8);
        let programs = &programs[..programs.len().min(episodes.max(50) as usize)];
        let mut drawn = HashMap::<_, Vec<_>>::new();
        for outline in store.outlines(run, programs, (episodes / programs.len().max(1) as i64).max(1)).await?
        {
            drawn.entry(outline.position).or_default().push(outline);
        }
        let own =
            |program: &'a ProgramResult| Some((program, origin(program)?, drawn.remove(&program.position)?));
        Ok(Self { programs: programs.iter().filter_map(own).collect() })
    }

    fn episodes(&self) -> impl Iterator<Item = (i64, &Outline)> {
        self.programs.iter().flat_map(|(_, start, episodes)| episodes.iter().map(|episode| (*start, episode)))
    }

    /// Nothing if it has every episode of its programs, and these are all the `programs` that are meant.
    pub fn caveat(&self, has_all_programs: bool) -> String {
        if has_all_programs && self.episodes().all(|(_, episode)| episode.is_whole) {
            return String::new();
        }
        let (episodes, programs) = (count(self.episodes().count()), count(self.programs.len()));
        format!(" From a sample: {episodes} episodes of {programs} programs.")
    }

    /// The reward of each step that succeeded.
    pub fn rewards(&self) -> Vec<f64> {
        self.episodes().flat_map(|(start, episode)| rewards(start, episode)).collect()
    }

    /// The sum of the rewards of each episode that did not fail.
    pub fn returns(&self) -> Vec<f64> {
        let whole = self.episodes().filter(|(_, episode)| episode.failure.is_none());
        whole
            .map(|(start, episode)| (start - episode.costs.last().unwrap_or(&start)) as f64 / start as f64)
            .collect()
    }

    /// Each program's name, and its best cost over its start by the number of episodes; and the most episodes.
    pub fn over_episodes(&self) -> (Vec<(&str, Stairs)>, usize) {
        let curves = self.programs.iter().map(|(program, start, episodes)| {
            let (mut curve, mut best) = (vec![(1.0, 1.0)], *start);
            for (tried, episode) in (1..).zip(episodes) {
                if let Some(&cost) = episode.costs.iter().min().filter(|cost| **cost < best) {
                    best = cost;
                    curve.push((f64::from(tried), cost as f64 / *start as f64));
                }
            }
            (&*program.name, curve)
        });
        (curves.collect(), self.programs.iter().map(|(.., episodes)| episodes.len()).max().unwrap_or(0))
    }

    /// For each program, the mean reward of each action that it took.
    pub fn effects(&self) -> Vec<(&str, HashMap<i16, Mean>)> {
        let effects = self.programs.iter().map(|(program, start, episodes)| {
            let mut means = HashMap::<_, Mean>::new();
            for episode in episodes {
                for (action, reward) in episode.actions.iter().zip(rewards(*start, episode)) {
                    means.entry(*action).or_default().add(reward);
                }
            }
            (&*program.name, means)
        });
        effects.collect()
    }
}

/// Equal bins, one of which starts at zero. The first and the last also hold the outliers beyond them.
pub struct Histogram {
    pub low: f64,
    pub width: f64,
    pub counts: Vec<u32>,
    /// Most steps change nothing, and would swell the bin of small gains.
    pub zeros: u32,
}

impl Histogram {
    pub fn of(mut values: Vec<f64>) -> Option<Self> {
        const BINS: f64 = 40.0;
        values.sort_unstable_by(f64::total_cmp);
        let outliers = values.len() / 500;
        let (low, high) = (values.get(outliers)?.min(0.0), values[values.len() - 1 - outliers].max(0.0));
        let width = if high > low { (high - low) / BINS } else { 0.01 };
        let (first, last) = ((low / width).floor(), (high / width).floor());
        let zeros = values.extract_if(.., |value| *value == 0.0).count() as u32;
        let mut counts = vec![0; (last - first) as usize + 1];
        values
            .iter()
            .for_each(|value| counts[((value / width).floor().clamp(first, last) - first) as usize] += 1);
        Some(Self { low: first * width, width, counts, zeros })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_is_counted_and_does_not_stretch_the_bins() {
        let values = (0..1000).map(|n| f64::from(n) / 1000.0).chain([-1e6]).collect();
        let Histogram { low, width, counts, zeros } = Histogram::of(values).unwrap();
        assert!(low == 0.0 && width < 0.03 && counts.iter().sum::<u32>() == 1000 && zeros == 1);
        assert!(Histogram::of(Vec::new()).is_none());
        assert_eq!(Histogram::of(vec![0.0; 3]).unwrap().zeros, 3);
    }

    #[test]
    fn the_mean_of_stairs_falls_whenever_one_does() {
        let curves = [vec![(0.0, 1.0), (3.0, 0.25)], vec![(0.0, 1.0), (1.0, 0.25)]];
        let mean = mean_stairs(curves.iter(), 0.0).into_iter().map(|(x, y)| (x, (y * 100.0).round()));
        assert_eq!(Vec::from_iter(mean), [(0.0, 100.0), (1.0, 50.0), (3.0, 25.0)]);
    }
}
