//! `export`: a run as a dataset.

use std::path::PathBuf;

use clap::value_parser;
use indicatif::HumanCount;
use phasemill_export::{CACHE_MIB, Export, Format, Grouping, Guard, Options, Shares, Split, Tally, Target};
use phasemill_schema::observation::Observation;

use crate::args::{Workers, named};
use crate::output::{Table, inert, printable};
use crate::progress::Bar;
use crate::site::Site;
use crate::workforce::Engines;

#[derive(clap::Args)]
pub struct Args {
    run: String,
    #[arg(long, default_value = "parquet", value_parser = named::<Format>())]
    format: Format,
    /// The folder to write, which has to be new or empty
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Replace the export that is in the folder
    #[arg(long)]
    overwrite: bool,
    /// What a step's observation is made of: ir-count, autophase, instcount or, for Minari, profile
    /// [default: the first of the last three that the run has]
    #[arg(long, value_delimiter = ',', value_name = "O,P", value_parser = named::<Observation>(), hide_possible_values = true)]
    observation: Vec<Observation>,
    /// Rebuild the IR before and after each step
    #[arg(long)]
    ir: bool,
    /// Rebuild the source before and after each step: C, or OpenCL C for kernels
    #[arg(long)]
    source: bool,
    /// For a run of `tune`: one row for each program, with its winner, the costs, and the IR before and after
    #[arg(long, conflicts_with_all = ["observation", "programs", "failure_reward"])]
    best: bool,
    /// Carry the programs and their inputs, so that `phasemill import` can read the export
    #[arg(long)]
    programs: bool,
    /// The reward of a step that failed [default: none]
    #[arg(long, allow_negative_numbers = true, value_name = "R", value_parser = finite)]
    failure_reward: Option<f64>,
    /// The shares of train, validation and test
    #[arg(long, default_value = "80,10,10", value_name = "A,B,C")]
    split: Shares,
    /// Whether programs from one subfolder stay together, or only those with a source in common
    #[arg(long, default_value = "folder", value_parser = named::<Grouping>())]
    split_by: Grouping,
    /// The most rows in a file
    #[arg(long, default_value_t = 5_000_000, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    shard_rows: u64,
    /// In CSV, do not put ' before text that a spreadsheet would take for a formula
    #[arg(long)]
    raw: bool,
    /// The memory for one program's observations; those that do not fit are fetched when they are needed
    #[arg(long, default_value_t = CACHE_MIB, value_name = "MIB")]
    cache_mib: u16,
    #[command(flatten)]
    workers: Workers,
}

fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("expected a number")
}

pub async fn run(args: Args, site: &mut Site) -> anyhow::Result<()> {
    let Args {
        format,
        ir,
        source,
        programs,
        best,
        failure_reward,
        split,
        split_by,
        overwrite,
        shard_rows,
        ..
    } = args;
    let observation = args.observation.into_iter().collect();
    let options =
        Options { format, observation, ir, source, programs, best, failure_reward, split, split_by };
    let store = site.store().await?;
    let export = Export::begin(&store, &args.run, options).await?;
    let status = export.run.status.clone();

    let guard: Guard = if args.raw { |text| text.into() } else { inert };
    let kept_bytes = usize::from(args.cache_mib) << 20;
    let target = Target { folder: &args.output, overwrite, shard_rows, guard, kept_bytes };
    let (unit, size) = export.size();
    let bar = Bar::new("exporting", unit, size);
    let mut engines = Engines::new(args.workers.count());
    let tallies = export.write(target, &mut engines.0, |steps| bar.advance(steps)).await?;
    engines.stop().await;
    drop(bar);

    let count = HumanCount(tallies.iter().map(|tally| if best { tally.programs } else { tally.steps }).sum());
    eprintln!("{}", printable(&format!("Wrote {count} {unit} to {}", args.output.display())));
    if status != "finished" {
        eprintln!("The run is {status}, so the export has only the episodes that were stored when it began");
    }
    let splits = Split::ALL.iter().zip(tallies);
    let empty = splits.clone().zip(split.0).filter(|((_, tally), share)| tally.programs == 0 && *share > 0.0);
    let empty: Vec<_> = empty.map(|((split, _), _)| split.to_string()).collect();
    if !empty.is_empty() {
        eprintln!(
            "No program fell to {}: the run has few origins. --split sets the shares, and --split-by source parts folders",
            empty.join(" or ")
        );
    }
    let rows = splits.map(|(split, Tally { programs, episodes, steps, failures })| {
        [
            split.to_string(),
            programs.to_string(),
            episodes.to_string(),
            steps.to_string(),
            failures.to_string(),
        ]
    });
    Table::print(["split", "programs", "episodes", "steps", "failures"], rows)
}
