//! `pick`: the few sequences that serve a corpus best, when each program takes the best of them or the baseline.

use anyhow::ensure;
use clap::value_parser;
use phasemill_services::store::SharedCosts;

use crate::output::Table;
use crate::site::Site;

#[derive(clap::Args)]
pub struct Args {
    /// A run of `phasemill tune`
    run: String,
    /// The most sequences to pick, from those that the run shared
    #[arg(short = 'k', long, default_value_t = 3, value_name = "K", value_parser = value_parser!(u16).range(1..))]
    count: u16,
}

/// The geometric mean of the baseline over the best of it and `picked`.
fn gain(programs: &[SharedCosts], picked: &[usize]) -> Option<f64> {
    let logs = programs.iter().map(|SharedCosts { baseline_cost, shared_costs, .. }| {
        let costs = picked.iter().filter_map(|sequence| *shared_costs.get(*sequence)?);
        (*baseline_cost as f64 / costs.fold(*baseline_cost, i64::min).max(1) as f64).ln()
    });
    (!programs.is_empty()).then(|| (logs.sum::<f64>() / programs.len() as f64).exp())
}

/// Each pick adds the most to those before it. It stops when none adds anything.
fn pick(programs: &[SharedCosts], sequences: usize, most: usize) -> Vec<usize> {
    let (mut picked, mut so_far) = (Vec::new(), 1.0);
    while picked.len() < most {
        let with = |sequence| Some((gain(programs, &[&picked[..], &[sequence]].concat())?, sequence));
        let best = (0..sequences).rev().filter_map(with).max_by(|one, other| one.0.total_cmp(&other.0));
        let Some((gain, sequence)) = best.filter(|(gain, _)| *gain > so_far) else { break };
        so_far = gain;
        picked.push(sequence);
    }
    picked
}

pub async fn run(Args { run, count }: Args, site: &mut Site) -> anyhow::Result<()> {
    let store = site.store().await?;
    let progress = store.progress(&run).await?;
    ensure!(
        progress.config.tuning().is_some_and(|tuning| tuning.share > 0),
        "`{run}` shared no winners: this needs a run of `phasemill tune` on several programs, with --share above 0"
    );
    ensure!(progress.status == "finished", "`{run}` is {}, and has not finished", progress.status);
    let sequences = store.shared(progress.key).await?;
    let (test, others): (Vec<_>, Vec<_>) =
        store.shared_costs(progress.key).await?.into_iter().partition(|program| program.is_test);
    let picked = pick(&others, sequences.len(), count.into());
    let rows = (1..).zip(&picked).map(|(rank, sequence)| {
        let [gain, test_gain] = [&others, &test]
            .map(|programs| gain(programs, &picked[..rank]).map_or_default(|gain| format!("{gain:.4}")));
        let actions =
            sequences[*sequence].iter().map(|number| &progress.config.space.actions[usize::from(*number)]);
        [rank.to_string(), gain, test_gain, Vec::from_iter(actions.map(|action| &*action.name)).join(",")]
    });
    Table::print(["rank", "gain", "test_gain", "passes"], rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sequence_that_serves_the_same_programs_adds_nothing() {
        let program = |costs: [Option<i64>; 4]| SharedCosts {
            is_test: false,
            baseline_cost: 100,
            shared_costs: costs.into(),
        };
        let programs = [
            program([Some(60), Some(50), Some(500), Some(100)]),
            program([Some(99), None, Some(80), Some(101)]),
        ];
        assert_eq!(pick(&programs, 4, 4), [1, 2]);
        assert_eq!(pick(&programs, 4, 1), [1]);
        assert!((gain(&programs, &[1, 2]).unwrap() - 2.5f64.sqrt()).abs() < 1e-12);
    }
}
