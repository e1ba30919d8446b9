//! `corpus generate`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::{Subcommand, ValueEnum, value_parser};
use phasemill_corpus::Csmith;
use phasemill_corpus::ssa::{Bounds, MOST};
use phasemill_schema::architecture::Architecture;
use phasemill_worker::scratch_folder;

use super::add::Joining;
use crate::args::range;
use crate::import::Adding;
use crate::output::{print_bytes, print_line};
use crate::site::Site;

#[derive(Subcommand)]
pub enum Generator {
    /// Random C programs; those that do not finish are left out
    // Nearly all end within milliseconds, or never.
    #[command(mut_arg("run_seconds", |limit| limit.default_value("1")))]
    Csmith {
        /// Such as 1..1000, with both ends
        #[arg(long, value_name = "RANGE", value_parser = range)]
        seeds: RangeInclusive<u64>,
        /// Options for csmith itself
        #[arg(
            long,
            allow_hyphen_values = true,
            default_value = "",
            hide_default_value = true,
            value_name = "WORDS"
        )]
        options: String,
        #[command(flatten)]
        joining: Joining,
    },
    /// Every straight-line SSA program within bounds, for wasm32 unless --target says otherwise
    Ssa {
        /// The most operations
        #[arg(long, value_name = "O", value_parser = value_parser!(u8).range(1..=i64::from(MOST)))]
        ops: u8,
        /// The most values
        #[arg(long, value_name = "D", value_parser = value_parser!(u8).range(1..=i64::from(MOST)))]
        defs: u8,
        /// The most uses in one operation
        #[arg(long, value_name = "U", value_parser = value_parser!(u8).range(..=i64::from(MOST)))]
        uses: u8,
        #[arg(long, default_value = "all")]
        filter: Filter,
        /// Only print how many programs there are, and how many of them are interesting
        #[arg(long, conflicts_with = "output")]
        count: bool,
        /// Only write the programs as one FileCheck test for llc; - is standard output
        #[arg(short, long, value_name = "FILE.ll")]
        output: Option<PathBuf>,
        #[command(flatten)]
        joining: Joining,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Filter {
    All,
    Interesting,
}

impl Generator {
    pub async fn run(self, site: &mut Site) -> anyhow::Result<()> {
        match self {
            Self::Csmith { seeds, options, joining } => {
                ensure!(*seeds.end() <= u32::MAX.into(), "--seeds needs an end, of at most {}", u32::MAX);
                joining.refuse_builtin()?;
                let words = shlex::split(&options).context("a quote in --options is not closed")?;
                let (collection, options) =
                    (Csmith::new(words, scratch_folder)?.programs(seeds), joining.build.options()?);
                let only_runnable = options.architecture.unwrap_or_default() == Architecture::X86;
                let adding = Adding { only_runnable, ..joining.adding(Some("csmith".to_owned()))? };
                joining.import((collection, Vec::new()), options, adding, site).await
            }
            Self::Ssa { ops, defs, uses, filter, count, output, joining } => {
                let (bounds, is_filtered) =
                    (Bounds { operations: ops, definitions: defs, uses }, filter == Filter::Interesting);
                let (all, mut options) = (bounds.count()?, joining.build.options()?);
                let architecture = *options.architecture.get_or_insert(Architecture::Wasm32);
                if count {
                    return print_line(&format!(
                        "{all} programs, {} interesting",
                        bounds.programs(true).count()
                    ));
                }
                let Some(path) = output else {
                    joining.refuse_builtin()?;
                    let adding = joining.adding(Some("ssa".to_owned()))?;
                    return joining
                        .import((bounds.collection(is_filtered)?, Vec::new()), options, adding, site)
                        .await;
                };
                ensure!(architecture == Architecture::Wasm32, "the FileCheck test is for wasm32");
                let mut parts = bounds.test_file(is_filtered);
                if path.as_os_str() == "-" {
                    return parts.try_for_each(|part| print_bytes(part.as_bytes()));
                }
                let mut write = || {
                    let mut file = BufWriter::new(File::create(&path)?);
                    parts.try_for_each(|part| file.write_all(part.as_bytes())).and_then(|()| file.flush())
                };
                write().with_context(|| format!("cannot write {}", path.display()))
            }
        }
    }
}
