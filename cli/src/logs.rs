//! Logs on standard error, as text or as one JSON object a line.

use std::io::IsTerminal;

use anyhow::Context;
use clap::{Args, ValueEnum};
use tracing::Metadata;
use tracing_subscriber::filter::{FilterExt, filter_fn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

use crate::output::printable;

const FILTER: &str = "PHASEMILL_LOG";

/// The target of the event that says why the process ends. No filter hides it.
const FATAL: &str = "phasemill::fatal";

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Args)]
pub struct Logs {
    /// How logs and errors are written to standard error
    #[arg(long, global = true, env = "PHASEMILL_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    #[arg(ignore_case = true, display_order = 1000)]
    log_format: Format,
}

/// Our spans hold the run and the job, which an event of any level needs.
fn is_our_span(metadata: &Metadata) -> bool {
    metadata.is_span() && metadata.target().starts_with("phasemill")
}

/// sqlx quotes a URL's unknown parameters and the bad lines of `.pgpass`, and either may be a password.
fn keeps_secrets(metadata: &Metadata) -> bool {
    !metadata.target().starts_with("sqlx_postgres::options")
}

impl Logs {
    pub fn start(&self) -> anyhow::Result<()> {
        let usual = || EnvFilter::new("warn,lapin=off,sqlx=error");
        let wanted = std::env::var(FILTER).ok().filter(|text| !text.trim().is_empty());
        let wanted = wanted.map(|text| EnvFilter::try_new(text.trim())).transpose();
        let (filter, result) = match wanted {
            Ok(filter) => (filter.unwrap_or_else(usual), Ok(())),
            Err(error) => (usual(), Err(anyhow::anyhow!("{error}"))),
        };
        let layer = fmt::layer().with_writer(std::io::stderr);
        let layer = match self.log_format {
            Format::Text => layer.with_ansi(std::io::stderr().is_terminal()).boxed(),
            Format::Json => {
                std::panic::set_hook(Box::new(|panic| tracing::error!(target: FATAL, "{panic}")));
                layer.json().flatten_event(true).with_span_list(false).boxed()
            }
        };
        let always = filter_fn(|metadata| is_our_span(metadata) || metadata.target() == FATAL);
        let filter = filter.or(always).and(filter_fn(keeps_secrets));
        tracing_subscriber::registry().with(layer.with_filter(filter)).init();
        result.with_context(|| format!("{FILTER} is malformed"))
    }

    /// Says why the command fails.
    pub fn report(&self, error: &anyhow::Error) {
        match self.log_format {
            // A keeper inherits the format, but starts no logs.
            Format::Json if tracing::dispatcher::has_been_set() => {
                tracing::error!(target: FATAL, "{error:#}")
            }
            _ => eprintln!("phasemill: {}", printable(&format!("{error:#}"))),
        }
    }
}
