//! `tune`: a run whose workers search for a sequence that beats -Oz or -O3 on each program.

mod check;
pub mod pick;
mod project;
pub mod report;

use std::path::PathBuf;

use anyhow::ensure;
use clap::builder::NonEmptyStringValueParser;
use clap::value_parser;
use phasemill_export::Split;
use phasemill_schema::action::Baselines;
use phasemill_schema::config::{MAX_LENGTH, Measure, Policy, RunConfig};
use phasemill_schema::edit::Settings;
use phasemill_schema::observation::Observation;
use phasemill_schema::search::{Budget, Search, Tuning};
use phasemill_worker::Engine;
use project::Project;

use super::config::{Editing, Version};
use super::run::Launch;
use crate::args::{Build, Workers, named};
use crate::policies::{Searching, names, number};
use crate::recipe::Level;
use crate::selection::Selection;
use crate::site::Site;
use crate::workforce::Engines;
use crate::{interruptible, pipelines, stock};

/// In LLVM 22 these miscompile ordinary programs, often by dropping code. A search rewards that, and a run shows it
/// only if its input needs that code.
const DOUBTFUL: [&str; 2] = ["newgvn", "attributor"];

#[derive(clap::Args)]
pub struct Args {
    /// Files, folders or corpora, such as `builtin`
    #[arg(required = true, value_name = "PROGRAM")]
    programs: Vec<PathBuf>,
    /// The cost to lower: ir-count, text-size, executed, est-cycles or runtime
    #[arg(long, default_value = "est-cycles", value_parser = named::<Observation>(), hide_possible_values = true)]
    reward: Observation,
    /// For each program: CPU time, such as 60s or 5m, or a count, such as 2000evals, which gives the same result each time
    #[arg(long, default_value = "60s")]
    budget: Budget,
    /// What to start from and beat [default: Oz for ir-count and text-size, and else O3]
    #[arg(long, allow_hyphen_values = true, value_name = "Oz|O3")]
    baseline: Option<Level>,
    /// Print one JSON object for each program
    #[arg(long)]
    json: bool,
    /// The run's name [default: made from the time]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Return once the run is queued; needs a cluster or `phasemill up`
    #[arg(long, conflicts_with_all = ["json", "recipe", "check"])]
    detach: bool,
    /// Write the winners to this file, such as phasemill.toml, for `phasemill cc`
    #[arg(long, value_name = "FILE")]
    recipe: Option<PathBuf>,
    /// A shell command that builds and tests the project, such as "make test"; winners that break it are dropped
    #[arg(long, value_name = "COMMAND", value_parser = NonEmptyStringValueParser::new())]
    check: Option<String>,
    /// How many of the most useful winners are tried on the other programs; a test program's never is
    #[arg(long, help_heading = "Search", default_value_t = 8, value_name = "K", value_parser = value_parser!(u16).range(..=1000))]
    share: u16,
    /// The action space: optclang, compilergym, llvm, speculative or a TOML file
    #[arg(long, help_heading = "Search", default_value = "llvm")]
    space: String,
    /// Actions that are never picked
    #[arg(long, help_heading = "Search", value_delimiter = ',', value_name = "A,B")]
    without: Vec<String>,
    /// The most steps in a sequence
    #[arg(long, help_heading = "Search", default_value_t = 100, value_parser = value_parser!(u16).range(2..=i64::from(MAX_LENGTH)))]
    length: u16,
    #[arg(long, help_heading = "Search", default_value_t = 0)]
    seed: u64,
    /// Give no function an order of its own, so that each step of a winner is one of the space's actions
    #[arg(long, help_heading = "Search")]
    uniform: bool,
    /// Add random actions to the baseline and learn nothing, for comparison
    #[arg(long, help_heading = "Search")]
    random: bool,
    #[command(flatten)]
    searching: Searching,
    #[command(flatten)]
    editing: Editing,
    #[command(flatten)]
    build: Build,
    #[command(flatten)]
    workers: Workers,
    #[command(flatten)]
    selection: Selection,
}

impl Args {
    async fn config(
        &mut self,
        level: Level,
        site: &mut Site,
        engine: &mut Engine,
    ) -> anyhow::Result<RunConfig> {
        let space = pipelines::space(&self.space, engine).await?;
        self.editing.begin_with(format!("level={}", level.of_code_generator()));
        let Settings { setup, finish } =
            self.editing.settings(Version::Current, &space, site, engine).await?;
        let mut config = RunConfig {
            episodes: 1,
            length: self.length,
            seed: self.seed,
            policy: Policy::Tune,
            without: names(&self.without),
            reward: self.reward,
            measure: Measure { finish, setup, ..Measure::plain([self.reward], self.build.limits()) },
            space,
            baselines: Baselines::default(),
            search: None,
            winners_only: false,
        };
        let (own, mut baseline) = (config.space.actions.len(), Vec::new());
        for action in phasemill_schema::action::Space::named("llvm")?.pipeline(level.baseline())? {
            baseline.push(number(&mut config.space, &action)?);
            let known = &config.space.actions[usize::from(baseline[baseline.len() - 1])];
            ensure!(known.pipeline == action.pipeline, "the space gives `{}` another meaning", action.name);
        }
        self.searching.apply(&mut config, true)?;
        // A winner is of use to a build only if stock LLVM can apply it.
        let wants_stock = self.recipe.is_some() || self.check.is_some();
        for (place, action) in config.space.actions.iter().enumerate() {
            let is_doubtful = DOUBTFUL.iter().any(|pass| action.pipeline.contains(pass));
            let is_doubtful = is_doubtful && !self.searching.allows(action);
            if place >= own
                || is_doubtful
                || wants_stock && stock::passes(std::slice::from_ref(action)).is_none()
            {
                config.without.insert(action.name.clone());
            }
        }
        let (budget, random) = (self.budget, self.random);
        let share = if random { 0 } else { self.share };
        let by_function =
            !(self.uniform || random || self.reward.runs_program()) && config.measure.finish.is_empty();
        config.search = Some(Search::Tune(Tuning { budget, baseline, share, random, by_function }));
        config.check()?;
        Ok(config)
    }
}

pub async fn run(mut args: Args, site: &mut Site) -> anyhow::Result<()> {
    let mut engines = Engines::new(args.workers.count());
    let level = args.baseline.unwrap_or(if args.reward.runs_program() { Level::O3 } else { Level::Oz });
    let mut config = interruptible(args.config(level, site, &mut engines.0[0])).await?;
    let project = Project::find(&args, level, &config)?;
    if let Some(project) = &project {
        interruptible(project.rehearse()).await?;
    }

    let launch = Launch {
        name: args.name.as_deref(),
        detach: args.detach,
        workers: args.workers,
        selection: &args.selection,
    };
    // The level also sets attributes and macros, so the sources are compiled as that level would.
    let mut options = args.build.options()?;
    options.flags.push(level.to_string());
    let (store, imported) =
        interruptible(launch.import(&args.programs, options, &config, site, &mut engines)).await?;
    if let (Some(Search::Tune(tuning)), [_]) = (&mut config.search, &imported.programs[..]) {
        tuning.share = 0;
    }
    let splits = args.selection.splits(&store, &imported.programs).await?;
    let tests: Vec<_> = splits.into_iter().map(|split| split == Split::Test).collect();
    let Some(ended) = launch.start(site, &store, &config, &imported.programs, &tests, engines).await? else {
        return Ok(());
    };
    let verdicts = match &project {
        Some(project) => interruptible(project.conclude(&store, &ended.last)).await?,
        None => Default::default(),
    };
    match args.json {
        true => report::print_json(&store, &ended.last, level, &verdicts).await?,
        false => report::print(&store, &ended.last, &verdicts, imported.skipped).await?,
    }
    project.into_iter().for_each(Project::advise);
    Ok(())
}
