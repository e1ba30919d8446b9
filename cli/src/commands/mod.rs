//! What each command does.

mod completions;
pub mod config;
pub mod corpus;
pub mod diff;
pub mod doctor;
mod dry_run;
mod eval;
pub mod export;
pub mod findings;
pub mod import;
mod manage;
mod run;
mod serve;
mod summary;
pub mod tune;
pub mod ui;
mod verify;
mod verify_evaluations;

use std::collections::BTreeSet;
use std::io::Read;

use anyhow::bail;
use phasemill_schema::config::Measure;
use phasemill_schema::edit::Settings;
use phasemill_schema::observation::Observation;

use crate::args::{Measuring, UserCommand};
use crate::interruptible;
use crate::output::Table;
use crate::site::Site;

const STATUS: &str = "SELECT name, status, programs, episodes_done, episodes, steps_done, failures, \
                      date_trunc('second', created_at) AS created_at, error FROM runs ORDER BY runs.created_at";

pub async fn run(command: UserCommand, site: &mut Site) -> anyhow::Result<()> {
    match command {
        UserCommand::Run(args) => run::run(args, site).await,
        UserCommand::Tune(args) => tune::run(args, site).await,
        UserCommand::Pick(args) => tune::pick::run(args, site).await,
        UserCommand::Wait(args) => run::wait(args, site, false).await,
        UserCommand::Resume(args) => run::wait(args, site, true).await,
        UserCommand::Cancel { run } => manage::cancel(&run, site).await,
        UserCommand::Delete { run } => manage::delete(&run, site).await,
        UserCommand::Verify(args) => interruptible(verify::verify(args, site)).await,
        UserCommand::Eval(args) => interruptible(eval::eval(args, site)).await,
        UserCommand::Show { state, emit } => interruptible(eval::show(state, emit, site)).await,
        UserCommand::Diff(args) => interruptible(diff::run(args, site)).await,
        UserCommand::Config(command) => interruptible(config::run(command, site)).await,
        UserCommand::Findings(findings) => interruptible(findings.run(site)).await,
        UserCommand::Corpus(command) => interruptible(corpus::run(command, site)).await,
        UserCommand::Export(args) => interruptible(export::run(args, site)).await,
        UserCommand::Import(args) => interruptible(import::run(args, site)).await,
        UserCommand::Up { local, workers } => serve::up(local, workers, site).await,
        UserCommand::Coordinator => serve::coordinator(site).await,
        UserCommand::Worker(workers) => serve::worker(workers, site).await,
        UserCommand::Migrate => site.connect().await?.migrate().await,
        UserCommand::Doctor(doctor) => interruptible(doctor.run(site)).await,
        UserCommand::Sql { mut query, raw } => {
            if query == "-" {
                query.clear();
                std::io::stdin().read_to_string(&mut query)?;
            }
            Table::print_query(&site.store().await?, query.trim_start_matches('\u{feff}'), raw).await
        }
        UserCommand::Status => {
            let store = site.store().await?;
            let live = store.capacity().await?;
            eprintln!(
                "coordinators: {}, workers: {}, cores: {}",
                live.coordinators, live.workers, live.cores
            );
            Table::print_query(&store, STATUS, false).await
        }
        UserCommand::Ui(args) => ui::run(args, site).await,
        UserCommand::Completions { shell } => completions::print(shell),
        UserCommand::Actions { space } => crate::pipelines::list(&space).await,
    }
}

impl Measuring {
    fn measure(&self, Settings { setup, finish }: Settings, reward: Observation) -> Measure {
        let usual = || {
            [Observation::Autophase]
                .into_iter()
                .chain(reward.runs_program().then_some(Observation::Profile))
                .collect()
        };
        let mut observe: BTreeSet<_> = self.observe.clone().unwrap_or_else(usual).into_iter().collect();
        observe.insert(reward);
        Measure { observe, finish, limits: self.build.limits(), reuse: !self.no_reuse, setup }
    }
}

/// Refuses to observe what needs a run, if any of `programs` has a reason why it cannot run.
fn require_runnable<'a>(
    measure: &Measure,
    programs: impl Iterator<Item = (&'a str, Option<&'a String>)>,
) -> anyhow::Result<()> {
    const SHOWN: usize = 10;
    let needy = measure.observe.iter().filter(|observation| observation.runs_program());
    let needy: Vec<_> = needy.map(Observation::to_string).collect();
    let mut reasons: Vec<_> =
        programs.filter_map(|(name, reason)| Some(format!("  {name}: {}", reason?))).collect();
    if needy.is_empty() || reasons.is_empty() {
        return Ok(());
    } else if reasons.len() > SHOWN {
        reasons[SHOWN] = format!("  and {} more", reasons.len() - SHOWN);
        reasons.truncate(SHOWN + 1);
    }
    bail!(
        "measuring {} runs the program, and these are not runnable:\n{}\n\
         The rewards ir-count and text-size, and the observations autophase, instcount and probe, work on any program, and a \
         run with --runnable leaves the others out.",
        needy.join(" and "),
        reasons.join("\n")
    )
}
