//! `config`, and the settings of one run or evaluation: a version of the default, with edits of its own.

use std::cell::RefCell;
use std::sync::Arc;

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use phasemill_schema::action::Space;
use phasemill_schema::config::Measure;
use phasemill_schema::edit::{Edit, Settings};
use phasemill_schema::engine::ReplayStep;
use phasemill_schema::outcome::Failure;
use phasemill_schema::program::{Program, StartModule};
use phasemill_services::store::Store;
use phasemill_worker::Engine;
use serde_json::{Map, json};

use crate::import::Imported;
use crate::output::{Table, print_line, printable};
use crate::pipelines;
use crate::progress::Bar;
use crate::site::Site;
use crate::workforce::Engines;

const EDITS: &str = "level=0..3, cpu=NAME, features=+A,-B, preset=jit|plain, or for `before` and `finish`: \
                     +=PIPELINE to append, -=PIPELINE to remove, =PIPELINE to replace, and = to clear";

const HISTORY: &str = "SELECT version, date_trunc('second', edited_at) AS edited_at, edited_by, \
                       array_to_string(edits, ' ') AS edits, level, cpu, array_to_string(features, ',') AS features, \
                       array_to_string(before, ',') AS before, array_to_string(finish, ',') AS finish \
                       FROM configs ORDER BY 1";

#[derive(Subcommand)]
pub enum ConfigCommand {
    /// Print the default that new runs start from
    Show {
        /// An earlier version
        version: Option<i32>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Change the default; all the edits make one new version
    Edit {
        #[arg(required = true, value_name = "EDIT", help = EDITS)]
        edits: Vec<String>,
        /// The space whose actions the edits name
        #[arg(long, default_value = "optclang")]
        space: String,
    },
    /// List the versions of the default
    History,
}

/// A version of the default config.
#[derive(Clone, Copy)]
pub enum Version {
    Current,
    Number(i32),
}

#[derive(Args)]
pub struct Editing {
    /// The version to start from: a number, or `current` [default: current for a run, and 0 for eval]
    #[arg(long, help_heading = "Config", value_name = "VERSION", value_parser = version)]
    config: Option<Version>,
    /// Short for a first `--edit preset=NAME`
    #[arg(long, help_heading = "Config", value_name = "NAME")]
    preset: Option<String>,
    #[arg(long, help_heading = "Config", value_name = "EDIT", help = format!("Change this command's copy of the config: {EDITS}"))]
    edit: Vec<String>,
    /// Passes applied to a copy of each state before its costs are measured, such as 'default<O3>'
    #[arg(long, help_heading = "Config", allow_hyphen_values = true, value_name = "PIPELINE")]
    finish: Option<String>,
}

fn version(text: &str) -> Result<Version, &'static str> {
    match text {
        "current" => Ok(Version::Current),
        number => number.parse().map(Version::Number).map_err(|_| "expected a number or `current`"),
    }
}

/// Reads edits, and has LLVM check all the names in them.
async fn read(texts: &[String], space: &Space, engine: &mut Engine) -> anyhow::Result<Vec<Edit>> {
    let mut all = Vec::new();
    for text in texts {
        let place = || format!("in `{text:.200}`");
        let edits = Edit::read(text, space).with_context(place)?;
        let named: Vec<_> = edits.iter().flat_map(Edit::actions).cloned().collect();
        pipelines::check(space, &named, engine).await.with_context(place)?;
        if let Some(target) = Settings::default().edited(&edits)?.setup.target() {
            engine.check(&target).await.with_context(place)?;
        }
        all.extend(edits);
    }
    Ok(all)
}

impl Editing {
    /// Without `--config`, it starts from `usual`. Version 0 needs no server.
    pub async fn settings(
        &self,
        usual: Version,
        space: &Space,
        site: &mut Site,
        engine: &mut Engine,
    ) -> anyhow::Result<Settings> {
        let texts = self.preset.iter().map(|name| format!("preset={name}")).chain(self.edit.iter().cloned());
        let texts: Vec<_> = texts.chain(self.finish.iter().map(|text| format!("finish={text}"))).collect();
        let edits = read(&texts, space, engine).await?;
        let base = match self.config.unwrap_or(usual) {
            Version::Number(0) => Settings::default(),
            Version::Number(number) => site.store().await?.settings(Some(number)).await?.1,
            Version::Current => site.store().await?.settings(None).await?.1,
        };
        Ok(base.edited(&edits)?)
    }
}

/// The module that `program` starts from once the target is set and the passes before the first step have run.
pub async fn start(
    program: &Arc<Program>,
    measure: &Measure,
    engine: &mut Engine,
) -> anyhow::Result<Result<StartModule, Failure>> {
    let steps = measure.setup.opening().into_iter().map(ReplayStep::Apply).collect();
    let replayed = engine.replay(program, steps, Measure::plain([], measure.limits), None).await?;
    Ok(replayed.map(|replayed| replayed.module))
}

/// Replaces each program by the one that [`start`] derives from it. One on which a pass fails is left out.
pub async fn derive(
    store: &Store,
    measure: &Measure,
    imported: Imported,
    engines: &mut Engines,
) -> anyhow::Result<Imported> {
    if measure.setup.opening().is_empty() {
        return Ok(imported);
    }
    let sources = &imported.programs;
    let (bar, queue) =
        (Bar::new("preparing", "programs", sources.len() as u64), RefCell::new(sources.iter()));
    let lanes = engines.0.iter_mut().map(|engine| async {
        let mut derived = Vec::new();
        while let Some(source) = { queue.borrow_mut().next() } {
            match start(&Arc::new(store.program(source.id).await?), measure, engine).await? {
                Ok(module) => derived.push(store.derive(source, &module).await?),
                Err(failure) => {
                    bar.note(&printable(&format!("`before` fails on {}: {failure}", source.name)))
                }
            }
            bar.advance(1);
        }
        anyhow::Ok(derived)
    });
    let mut programs = futures::future::try_join_all(lanes).await?.concat();
    ensure!(!programs.is_empty(), "the passes before the first step fail on every program");
    programs.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(Imported { skipped: imported.skipped + sources.len() - programs.len(), programs })
}

fn print((version, settings): (i32, Settings), as_json: bool) -> anyhow::Result<()> {
    let values = [("version", version.to_string())].into_iter().chain(settings.values());
    if as_json {
        let mut fields: Map<_, _> = values.map(|(key, value)| (key.to_owned(), json!(value))).collect();
        (fields["version"], fields["level"]) = (json!(version), json!(settings.setup.level));
        return print_line(&json!(fields).to_string());
    }
    print_line(
        &Vec::from_iter(values.map(|(key, value)| format!("{key}: {value}").trim_end().to_owned()))
            .join("\n"),
    )
}

pub async fn run(command: ConfigCommand, site: &mut Site) -> anyhow::Result<()> {
    match command {
        ConfigCommand::Show { version, json } => print(site.store().await?.settings(version).await?, json),
        ConfigCommand::History => Table::print_query(&site.store().await?, HISTORY, false).await,
        ConfigCommand::Edit { edits: texts, space } => {
            let mut engine = Engine::default();
            let space = pipelines::space(&space, &mut engine).await?;
            let edits = read(&texts, &space, &mut engine).await?;
            engine.stop().await;
            print(site.store().await?.edit_settings(&edits, &texts).await?, false)
        }
    }
}
