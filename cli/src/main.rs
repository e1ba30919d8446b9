//! The one binary. Results go to standard output, and progress and logs to standard error.

mod args;
mod commands;
mod import;
mod logs;
mod monitor;
mod output;
mod pipelines;
mod policies;
mod progress;
mod recipe;
mod selection;
mod site;
mod stock;
mod urls;
mod workforce;
mod wrapper;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use args::{Cli, Command};
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches};
use logs::Logs;
use monitor::Monitor;
use site::Site;
use tokio::signal::unix::{SignalKind, signal};

/// With its `override` feature it is LLVM's `malloc` too, which makes passes markedly faster.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The user asked the command to stop. The text says how to go on.
#[derive(Debug, thiserror::Error)]
#[error("interrupted{0}")]
pub struct Interrupted(pub String);

/// Returns at Ctrl-C, or when the process is asked to end.
pub async fn interruption() -> anyhow::Result<()> {
    let [mut interrupt, mut terminate] = [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?];
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

/// Drops `work` on an interruption, which ends its children and removes its scratch files.
pub async fn interruptible<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    interruptible_with("", work).await
}

/// The same, with `advice` on how to go on.
pub async fn interruptible_with<T>(
    advice: &str,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    tokio::select! {
        biased;
        stopped = interruption() => stopped.and(Err(Interrupted(advice.to_owned()).into())),
        result = work => result,
    }
}

/// For a server, whose usual end is an interruption.
pub async fn until_interrupted(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    interruptible(work).await.or_else(|error| error.downcast::<Interrupted>().map(drop))
}

/// The command line, with the options that shape the process and not its work.
fn command_line() -> clap::Command {
    let monitored = |cli: clap::Command, name| cli.mut_subcommand(name, Monitor::augment_args);
    monitor::COMMANDS.into_iter().fold(Logs::augment_args(Cli::command()), monitored)
}

fn read<T: FromArgMatches>(arguments: &ArgMatches) -> T {
    T::from_arg_matches(arguments).unwrap_or_else(|error| error.exit())
}

fn exercise(module: &Path) -> anyhow::Result<()> {
    let name = module.display();
    let hash = phasemill_engine::exercise(&std::fs::read(module)?).with_context(|| name.to_string())?;
    Ok(writeln!(std::io::stdout(), "{hash:032x} {name}")?)
}

fn run(arguments: &ArgMatches, logs: &Logs) -> anyhow::Result<()> {
    let command = match read::<Cli>(arguments).command {
        Command::Engine => return phasemill_engine::serve(),
        Command::Keep { server, home } => return phasemill_services::private::keep(server, &home),
        Command::Exercise { modules } => return modules.iter().try_for_each(|module| exercise(module)),
        Command::Cc | Command::Cxx => anyhow::bail!("`cc` and `c++` have to be the first word"),
        Command::User(command) => *command,
    };
    logs.start()?;
    // The site outlives the runtime, so every connection is closed before a private server stops.
    let mut site = Site::from_environment()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    if let Some((_, arguments)) = arguments.subcommand().filter(|(name, _)| monitor::COMMANDS.contains(name))
    {
        runtime.block_on(read::<Monitor>(arguments).start())?;
    }
    runtime.block_on(commands::run(command, &mut site))
}

fn main() -> ExitCode {
    if let Some(code) = wrapper::run() {
        return code;
    }
    let arguments = command_line().get_matches();
    let logs = read(&arguments);
    let Err(error) = run(&arguments, &logs) else { return ExitCode::SUCCESS };
    if output::is_closed_pipe(&error) {
        return ExitCode::SUCCESS;
    }
    logs.report(&error);
    if error.is::<Interrupted>() { ExitCode::from(130) } else { ExitCode::FAILURE }
}
