//! The one binary. Results go to standard output, and progress and logs to standard error.

mod args;
mod commands;
mod import;
mod output;
mod progress;
mod site;
mod workforce;

use std::io::IsTerminal;
use std::process::ExitCode;

use args::{Cli, Command};
use clap::Parser;
use site::Site;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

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
    tokio::select! {
        biased;
        stopped = interruption() => stopped.and(Err(Interrupted(String::new()).into())),
        result = work => result,
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Engine => phasemill_engine::serve(),
        Command::Keep { server, home } => phasemill_services::private::keep(server, &home),
        Command::User(command) => {
            let filter = EnvFilter::try_from_env("PHASEMILL_LOG")
                .unwrap_or_else(|_| "warn,lapin=off,sqlx=error".into());
            let colour = std::io::stderr().is_terminal();
            tracing_subscriber::fmt()
                .with_env_filter(filter)
                .with_ansi(colour)
                .with_writer(std::io::stderr)
                .init();
            // The site outlives the runtime, so every connection is closed before a private server stops.
            let mut site = Site::from_environment()?;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(commands::run(*command, &mut site))
        }
    }
}

fn main() -> ExitCode {
    let Err(error) = run(Cli::parse().command) else { return ExitCode::SUCCESS };
    if output::is_closed_pipe(&error) {
        return ExitCode::SUCCESS;
    }
    eprintln!("phasemill: {}", output::printable(&format!("{error:#}")));
    if error.is::<Interrupted>() { ExitCode::from(130) } else { ExitCode::FAILURE }
}
