//! `import`: a run from another installation.

use std::path::PathBuf;

use anyhow::Context;
use clap::builder::NonEmptyStringValueParser;
use phasemill_export::{Import, Imported};
use phasemill_worker::Engine;

use crate::output::print_line;
use crate::progress::Bar;
use crate::site::{Site, toolchain};

#[derive(clap::Args)]
pub struct Args {
    /// What `phasemill export --programs` wrote
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The run's name [default: the one that it had]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
}

pub async fn run(Args { folder, name }: Args, site: &mut Site) -> anyhow::Result<()> {
    let cannot = || format!("cannot import {}", folder.display());
    let import = Import::open(&folder, &toolchain()).with_context(cannot)?;
    let (store, mut engine) = (site.store().await?, Engine::default());
    let bar = Bar::new("importing", "steps", import.steps());
    let imported = import.store(&store, name.as_deref(), &mut engine, |steps| bar.advance(steps)).await;
    engine.stop().await;
    drop(bar);
    let Imported { run, programs, renumbered } = imported.with_context(cannot)?;
    if renumbered > 0 {
        eprintln!("{renumbered} programs have new ids here, since the export lacks their expected output");
    }
    print_line(&format!("Run {run}: imported {} steps of {programs} programs", import.steps()))
}
