//! The command line.

use std::num::NonZeroU16;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::Context;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, value_parser};
use phasemill_corpus::Options;
use phasemill_schema::architecture::Architecture;
use phasemill_schema::config::{Limits, MAX_EPISODES, MAX_LENGTH, Policy};
use phasemill_schema::engine::Format;
use phasemill_schema::id::StateId;
use phasemill_schema::observation::Observation;
use phasemill_services::private::Server;
use phasemill_worker::memory_limit_mib;
use strum::VariantNames;

const ENVIRONMENT: &str = "\
Environment:
  PHASEMILL_DATABASE_URL   A cluster's Postgres. Without it, a private one is started
  PHASEMILL_AMQP_URL       A cluster's RabbitMQ
  PHASEMILL_HOME           Where the private servers keep their data
  PHASEMILL_TRUST_SOURCES  Set to 1, sources are compiled without being confined
  PHASEMILL_LOG            What to log, such as `debug`";

/// Evaluates LLVM pass orders in bulk.
#[derive(Parser)]
#[command(name = "phasemill", version, after_help = ENVIRONMENT)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    User(Box<UserCommand>),
    /// Be clang-22, but give the sources that a recipe names their tuned passes: make CC='phasemill cc'
    Cc,
    /// The same for clang++-22
    #[command(name = "c++")]
    Cxx,
    #[command(hide = true, name = phasemill_worker::ENGINE_COMMAND)]
    Engine,
    #[command(hide = true)]
    Keep { server: Server, home: PathBuf },
    #[command(hide = true)]
    Exercise { modules: Vec<PathBuf> },
}

#[derive(Subcommand)]
pub enum UserCommand {
    /// Evaluate episodes of actions on programs, and store every step
    Run(RunArgs),
    /// Search for passes that beat -Oz or -O3 on each program
    Tune(crate::commands::tune::Args),
    /// Pick the few sequences of a tuning that serve its programs best
    Pick(crate::commands::tune::pick::Args),
    /// Apply passes to one program and measure the result; needs no server
    Eval(EvalArgs),
    /// Rebuild a stored state
    Show {
        state: StateId,
        #[command(flatten)]
        emit: Emit,
    },
    /// Show what a stored step did to the source
    Diff(crate::commands::diff::Args),
    /// Run SQL: CSV when piped, a table on a terminal
    Sql {
        /// The query, or - to read it from standard input
        #[arg(allow_hyphen_values = true)]
        query: String,
        /// Do not put ' before text that a spreadsheet would take for a formula
        #[arg(long)]
        raw: bool,
    },
    /// List the runs, and the processes that serve them
    Status,
    /// Serve read-only pages of the runs, their episodes and the findings
    Ui(crate::commands::ui::Args),
    /// Wait for a run to end; in local mode, work on it if nothing else does
    Wait(WaitArgs),
    /// Stop a run, and keep what it has stored
    Cancel { run: String },
    /// Go on with a run that was interrupted, cancelled or parked
    Resume(WaitArgs),
    /// Delete a run, and the programs that no other run or corpus has
    Delete { run: String },
    /// Evaluate a sample of a run's episodes again with no reuse, and report what differs
    Verify(VerifyArgs),
    /// Write a run as a dataset
    Export(crate::commands::export::Args),
    /// Store a run that was exported with its programs
    Import(crate::commands::import::Args),
    /// List the actions of a space
    Actions {
        #[arg(long, default_value = "optclang")]
        space: String,
    },
    /// Show or edit the default config of runs
    #[command(subcommand)]
    Config(crate::commands::config::ConfigCommand),
    /// List LLVM's failures by signature, or reduce one
    Findings(crate::commands::findings::Findings),
    /// Keep named sets of programs
    #[command(subcommand)]
    Corpus(crate::commands::corpus::CorpusCommand),
    /// Start private servers, a coordinator and workers, and print the URLs
    Up {
        /// Leave out RabbitMQ
        #[arg(long)]
        local: bool,
        #[command(flatten)]
        workers: Workers,
    },
    /// Publish the jobs of a cluster's runs
    Coordinator,
    /// Evaluate a cluster's jobs
    Worker(Workers),
    /// Create or upgrade the database's tables and views
    Migrate,
    /// Check this machine and the servers, and say how to mend what is wrong
    Doctor(crate::commands::doctor::Doctor),
    /// Print a shell's completions, for `source <(phasemill completions bash)`
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct RunArgs {
    /// Files, folders or corpora, such as `builtin`
    #[arg(required = true, value_name = "PROGRAM")]
    pub programs: Vec<PathBuf>,
    /// The run's name [default: made from the time]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pub name: Option<String>,
    /// Episodes for each program [default: 100; for genetic, 1]
    #[arg(long, value_parser = value_parser!(u32).range(1..=i64::from(MAX_EPISODES)))]
    pub episodes: Option<u32>,
    /// Steps in each episode
    #[arg(long, default_value_t = 9, value_parser = value_parser!(u16).range(1..=i64::from(MAX_LENGTH)))]
    pub length: u16,
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Actions that are never picked
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub without: Vec<String>,
    #[arg(long, default_value = "random", value_parser = named::<Policy>())]
    pub policy: Policy,
    /// The cost whose fall is the reward
    #[arg(long, default_value = "est-cycles", value_parser = named::<Observation>())]
    pub reward: Observation,
    /// Return once the run is queued; needs a cluster or `phasemill up`
    #[arg(long)]
    pub detach: bool,
    /// Evaluate a sample, and print the steps, CPU-hours and storage that the run would take
    #[arg(long, conflicts_with = "detach")]
    pub dry_run: bool,
    #[command(flatten)]
    pub policies: crate::policies::Policies,
    #[command(flatten)]
    pub measuring: Measuring,
    #[command(flatten)]
    pub workers: Workers,
    #[command(flatten)]
    pub selection: crate::selection::Selection,
}

#[derive(Args)]
pub struct EvalArgs {
    /// A file, a folder with a program.toml, or `builtin/NAME`
    pub program: PathBuf,
    #[command(flatten)]
    pub steps: crate::pipelines::Steps,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    /// Print what each step does to the source, or to the text that --emit names
    #[arg(long, conflicts_with_all = ["json", "command", "output"])]
    pub diff: bool,
    #[command(flatten)]
    pub emit: Emit,
    #[command(flatten)]
    pub measuring: Measuring,
}

#[derive(Args)]
pub struct WaitArgs {
    pub run: String,
    #[command(flatten)]
    pub workers: Workers,
}

#[derive(Args)]
pub struct VerifyArgs {
    pub run: String,
    /// The size of the sample
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub episodes: u32,
    /// Another seed draws another sample
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    #[command(flatten)]
    pub workers: Workers,
}

#[derive(Args)]
pub struct Emit {
    /// Write the state as IR text, bitcode, an object file, C or OpenCL C
    #[arg(long, value_parser = named::<Format>())]
    pub emit: Option<Format>,
    /// Where to write it [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Args)]
pub struct Measuring {
    /// What to measure [default: autophase, and profile when the reward runs the program]
    #[arg(long, value_delimiter = ',', value_name = "O,P", value_parser = named::<Observation>())]
    pub observe: Option<Vec<Observation>>,
    /// The action space: optclang, compilergym, llvm, speculative or a TOML file
    #[arg(long, default_value = "optclang")]
    pub space: String,
    /// Keep to the reference path, and read no cache
    #[arg(long)]
    pub no_reuse: bool,
    #[command(flatten)]
    pub editing: crate::commands::config::Editing,
    #[command(flatten)]
    pub build: Build,
}

#[derive(Args)]
pub struct Build {
    /// Flags for clang; -l flags among them name libraries
    #[arg(long, allow_hyphen_values = true, value_name = "FLAGS")]
    cflags: Vec<String>,
    /// What to compile for; only x86-64 code is run [default: x86-64, or what an IR file says]
    #[arg(long, value_parser = named::<Architecture>())]
    target: Option<Architecture>,
    /// CPU seconds for one pass, or one code generation
    #[arg(long, help_heading = "Limits", default_value_t = Limits::default().pass_seconds, value_parser = seconds)]
    pass_seconds: f64,
    /// Memory of a process that runs LLVM
    #[arg(long, help_heading = "Limits", default_value_t = Limits::default().pass_memory_mib, value_parser = mib())]
    pass_memory_mib: u64,
    /// CPU seconds for one run of a program
    #[arg(long, help_heading = "Limits", default_value_t = Limits::default().run_seconds, value_parser = seconds)]
    run_seconds: f64,
    /// The heap of a running program
    #[arg(long, help_heading = "Limits", default_value_t = Limits::default().run_memory_mib, value_parser = mib())]
    run_memory_mib: u64,
    /// What a running program may print, or write to files
    #[arg(long, help_heading = "Limits", default_value_t = Limits::default().output_mib, value_parser = mib())]
    output_mib: u64,
}

#[derive(Args, Clone, Copy)]
pub struct Workers {
    /// How many engines work at once in this process [default: one for each core, as far as memory allows]
    #[arg(long, env = "PHASEMILL_WORKERS", value_name = "N")]
    workers: Option<NonZeroU16>,
    /// The memory that each engine should stay within
    #[arg(long, env = "PHASEMILL_WORKER_MEMORY_MIB", default_value_t = 1024, value_parser = mib())]
    worker_memory_mib: u64,
    /// How long the jobs in hand may go on after SIGTERM
    #[arg(long, env = "PHASEMILL_GRACE_SECONDS", default_value_t = 25)]
    pub grace_seconds: u32,
}

pub fn named<T: VariantNames + FromStr<Err = strum::ParseError> + Clone + Send + Sync + 'static>()
-> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(T::VARIANTS).try_map(|name| name.parse())
}

fn mib() -> impl TypedValueParser<Value = u64> {
    value_parser!(u64).range(1..=1 << 20)
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|seconds| (0.001..=1e6).contains(seconds))
        .ok_or("expected seconds, from 0.001 to 1000000")
}

/// `1..100`, `1-100`, `..100`, `1..` or `7`. Both ends count.
pub fn range(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let (start, end) =
        ["..=", "..", "-", ":"].iter().find_map(|dots| text.split_once(dots)).unwrap_or((text, text));
    let bound = |text: &str, open| {
        if text.trim().is_empty() { Some(open) } else { text.trim().replace(['_', ','], "").parse().ok() }
    };
    let range = bound(start, 0).zip(bound(end, u64::MAX)).map(|(start, end)| start..=end);
    range.filter(|range| !range.is_empty()).ok_or("expected a range from low to high, such as 1..100")
}

/// It heeds the affinity mask and the CPU quota of the cgroup.
pub fn cores() -> u16 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().try_into().unwrap_or(u16::MAX))
}

impl Workers {
    pub fn count(self) -> u16 {
        let fit = || memory_limit_mib().map_or(u64::MAX, |limit| limit / self.worker_memory_mib);
        self.workers.map_or_else(|| fit().clamp(1, cores().into()) as u16, NonZeroU16::get)
    }

    /// What each engine should stay within, which is no more than its part of the cgroup's limit.
    pub fn memory_mib(self) -> u64 {
        self.worker_memory_mib
            .min(memory_limit_mib().map_or(u64::MAX, |limit| limit / u64::from(self.count())))
    }
}

impl Build {
    pub fn options(&self) -> anyhow::Result<Options> {
        let flags = shlex::split(&self.cflags.join(" ")).context("a quote in --cflags is not closed")?;
        Ok(Options { flags, architecture: self.target, ..Options::default() })
    }

    pub fn limits(&self) -> Limits {
        let Self { pass_seconds, pass_memory_mib, run_seconds, run_memory_mib, output_mib, .. } = *self;
        Limits { pass_seconds, pass_memory_mib, run_seconds, run_memory_mib, output_mib }
    }
}
