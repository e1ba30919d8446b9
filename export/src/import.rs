//! Stores an export that carries its programs, trusting nothing in it that can be checked without evaluating.
//!
//! Programs are loaded and tried like any others, so their ids and reference output are this installation's
//! own. Every row has to be the one that an export would make of what was read. Whether the measurements are
//! true is left to `phasemill verify`.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use phasemill_schema::Toolchain;
use phasemill_schema::action::{Action, Space};
use phasemill_schema::config::{Limits, MAX_LENGTH, Measure, RunConfig};
use phasemill_schema::id::ProgramId;
use phasemill_schema::observation::Observation;
use phasemill_schema::program::StartModule;
use phasemill_services::store::{Arrival, ImportNumber, Provenance, RunProgram, Store};
use phasemill_worker::Engine;

use crate::ir::as_program;
use crate::manifest::{Format, Manifest, Options, checksum, shard_path};
use crate::observed::{self, BATCH_STEPS, CACHE_MIB, Observed};
use crate::parse;
use crate::record::{Record, Records};
use crate::split::Split;
use crate::tables::{Rows, Table};

const BATCH_STATES: usize = 256;

/// An export whose files are whole.
pub struct Import<'a> {
    folder: &'a Path,
    manifest: Manifest,
    config: RunConfig,
}

#[derive(Default)]
pub struct Imported {
    pub run: String,
    pub programs: usize,
    /// The programs whose ids could not be checked, and that have others here.
    pub renumbered: usize,
}

fn check_config(config: &RunConfig) -> anyhow::Result<()> {
    config.check()?;
    let Limits { pass_seconds, run_seconds, pass_memory_mib, run_memory_mib, output_mib, .. } =
        config.measure.limits;
    let is_sound = [pass_seconds, run_seconds].iter().all(|seconds| (0.001..=1e6).contains(seconds))
        && [pass_memory_mib, run_memory_mib, output_mib].iter().all(|mib| (1..=1 << 20).contains(mib));
    ensure!(
        is_sound && config.measure.setup.level <= 3 && config.length <= MAX_LENGTH,
        "a limit is out of range"
    );
    ensure!(config.measure.wants(config.reward), "its reward is not observed");
    if let Ok(ours) = Space::named(&config.space.name) {
        let meaning = |action: &Action| (action.name.clone(), action.pipeline.clone());
        let differs = ours.version == config.space.version
            && ours.actions.iter().map(meaning).ne(config.space.actions.iter().map(meaning));
        ensure!(!differs, "its actions are not those of the space {}", ours.name);
    }
    Ok(())
}

fn check_files(folder: &Path, manifest: &Manifest) -> anyhow::Result<()> {
    for (table, split) in Table::ALL.into_iter().flat_map(|table| Split::ALL.map(|split| (table, split))) {
        for (number, shard) in manifest.shards(table, split).enumerate() {
            let name = shard_path(table, split, number, Format::Parquet);
            ensure!(shard.path == name, "it lists `{}` where {name} should be", shard.path);
            let path = folder.join(&name);
            ensure!(path.is_file(), "{name} is missing");
            let sum = checksum(&path).with_context(|| format!("cannot read {name}"))?;
            ensure!(sum == shard.xxh128, "{name} is damaged: its checksum is wrong");
        }
    }
    Ok(())
}

/// One import under way.
struct Loader<'a> {
    import: &'a Import<'a>,
    store: &'a Store,
    engine: &'a mut Engine,
    arrival: Arrival,
    number: ImportNumber,
}

impl Loader<'_> {
    /// Gives `placed` the id that its content has.
    async fn program(&mut self, record: &Record, placed: &mut RunProgram) -> anyhow::Result<()> {
        let measure = &self.import.config.measure;
        let mut draft = parse::draft(record)?;
        let (toolchain, bitcode) = (self.store.toolchain(), draft.modules[0].1.clone());
        // Loading verifies the module, but also tidies it, so the state is read from the bitcode as it came.
        let mut program = self.engine.load(&mut draft, toolchain, &measure.limits).await?;
        let claimed = as_program(StartModule { bitcode, state: placed.start_state, ir_count: 0 });
        let read = self.engine.replay(&claimed, Vec::new(), Measure::plain([], measure.limits), None);
        program.module = read.await??.module;
        ensure!(program.module.state == placed.start_state, "its bitcode is not its start state");

        let id_with = |state| ProgramId::of(toolchain, state, &program.inputs, &draft.expected);
        program.id = match placed.source_state {
            Some(source) => id_with(source).derived(placed.start_state),
            None => id_with(placed.start_state),
        };
        let is_checkable: bool = record.get("expected_output_known")?;
        ensure!(program.id == placed.id || !is_checkable, "its bitcode and inputs do not have its id");
        (placed.id, placed.ir_count) = (program.id, program.module.ir_count as i64);

        let provenance = Provenance {
            marks: parse::marks(record)?,
            expected: draft.expected.clone(),
            import: self.number,
        };
        if (placed.runnable || measure.runs_program())
            && self.store.is_runnable(program.id).await? != Some(true)
        {
            draft.obstacle = None;
            self.engine.trial(&mut program, draft, measure.limits, true).await?;
            if let Some(reason) = program
                .standing
                .obstacle()
                .filter(|_| measure.runs_program() || self.import.config.profiles())
            {
                bail!("it does not run here: {reason}");
            }
        }
        self.arrival.add_program(placed, &program, &provenance).await
    }

    async fn states(&mut self, rows: Rows<'_>, records: &mut Records) -> anyhow::Result<Observed> {
        let mut observed =
            Observed::new(&rows.options.observation, rows.config.reward, usize::from(CACHE_MIB) << 20);
        loop {
            let mut batch = Vec::new();
            while batch.len() < BATCH_STATES
                && let Some(record) = records.next_of(&rows.program.name)?
            {
                let id: String = record.get("id")?;
                let state = parse::state(&record, rows.config, rows.program)
                    .and_then(|state| record.check(&rows.state(&state)).map(|()| state))
                    .with_context(|| format!("state {id}"))?;
                observed.offer(&state);
                batch.push(state);
            }
            if batch.is_empty() {
                return Ok(observed);
            }
            self.arrival.add_states(&batch).await?;
        }
    }

    /// Unless costs are exact, two measurements of one state may differ.
    async fn episodes(
        &mut self,
        rows: Rows<'_>,
        mut observed: Observed,
        [episodes, steps]: [&mut Records; 2],
        is_exact: bool,
        advance: impl Fn(u64),
    ) -> anyhow::Result<()> {
        let (Rows { config, program, .. }, mut last) = (rows, None);
        let mut lowest = program.start_cost;
        loop {
            let (mut batch, mut records, mut size) = (Vec::new(), Vec::new(), 0);
            while size < BATCH_STEPS
                && let Some(record) = episodes.next_of(&program.name)?
            {
                let number: u32 = record.get("episode")?;
                ensure!(last.replace(number) < Some(number), "episode {number} is out of order");
                let (episode, steps) =
                    parse::episode(&record, config, program, || steps.next_of(&program.name))
                        .and_then(|parsed| record.check(&rows.episode(&parsed.0)).map(|()| parsed))
                        .with_context(|| format!("episode {number}"))?;
                size += steps.len().max(1);
                lowest = episode.costs.iter().copied().chain(lowest).min();
                batch.push(episode);
                records.push(steps);
            }
            if batch.is_empty() {
                ensure!(program.best_cost == lowest, "its best_cost is not the lowest of its costs");
                return Ok(());
            }
            observed.prepare(&mut self.arrival.reader, program, &batch).await?;
            for (episode, records) in batch.iter().zip(records) {
                let place = format!("episode {}", episode.episode.number);
                let steps = rows.steps(episode, &observed, &[]).with_context(|| place.clone())?;
                for (step, record) in steps.iter().zip(records) {
                    let place = || format!("{place}, step {}", step.number);
                    record.check(&rows.step(episode, step)).with_context(place)?;
                    for stop in step.after.iter().chain([&step.before]).filter(|_| is_exact) {
                        let cost = stop.seen.and_then(|seen| seen.cost);
                        ensure!(stop.cost == cost, "{}: its cost is not that of its state", place());
                    }
                }
                advance(steps.len() as u64);
            }
            self.arrival.add_episodes(&batch).await?;
        }
    }
}

impl<'a> Import<'a> {
    /// Needs no database.
    pub fn open(folder: &'a Path, toolchain: &Toolchain) -> anyhow::Result<Self> {
        let manifest = Manifest::read(folder)?;
        let options = &manifest.options;
        ensure!(
            options.programs && options.format == Format::Parquet,
            "it does not carry its programs; export the run with --format parquet --programs"
        );
        let theirs = &manifest.toolchain;
        ensure!(*theirs == toolchain.to_string(), "it was made with {theirs}, and this is {toolchain}");
        let config = serde_json::from_value(manifest.config.clone()).map_err(anyhow::Error::from);
        let config = config
            .and_then(|config| check_config(&config).map(|()| config))
            .context("its config is not valid")?;
        observed::choose(&options.observation, &config, options.format)?;
        check_files(folder, &manifest)?;
        Ok(Self { folder, manifest, config })
    }

    pub fn steps(&self) -> u64 {
        let shards = self.manifest.files.iter().filter(|shard| shard.table == Table::Steps);
        shards.fold(0, |sum, shard| sum.saturating_add(shard.rows))
    }

    /// `advance` is told of steps as they are read.
    pub async fn store(
        &self,
        store: &Store,
        name: Option<&str>,
        engine: &mut Engine,
        advance: impl Fn(u64),
    ) -> anyhow::Result<Imported> {
        let Self { folder, manifest, config } = self;
        let run = name.unwrap_or(&manifest.run);
        ensure!(!run.is_empty(), "its run has no name; give a --name");
        let times = (&*manifest.created_at, manifest.finished_at.as_deref());
        let arrival = store.begin_arrival(run, (config, &manifest.config), times).await?;
        let mut loader = Loader { import: self, store, engine, arrival, number: store.next_import().await? };
        // A state's text is not stored, so it is neither read nor checked.
        let options = Options { ir: false, source: false, ..manifest.options.clone() };
        let (mut names, mut renumbered) = (HashSet::new(), 0);
        for split in Split::ALL {
            let [mut steps, mut states, mut episodes, mut programs] =
                Table::ALL.map(|table| Records::new(folder, manifest, table, split));
            while let Some(record) = programs.next()? {
                let (position, name): (_, String) = (names.len() as i32, record.get("program")?);
                ensure!(names.insert(name.clone()), "two programs are called `{name}`");
                let loaded = async {
                    let mut program = parse::program(&record, config, position)?;
                    let claimed = program.id;
                    loader.program(&record, &mut program).await?;
                    renumbered += usize::from(program.id != claimed);
                    let rows = Rows::new(config, &options, &program);
                    let observed = loader.states(rows, &mut states).await?;
                    let is_exact = config.reward != Observation::Runtime && !record.get::<bool>("noisy")?;
                    loader.episodes(rows, observed, [&mut episodes, &mut steps], is_exact, &advance).await
                };
                loaded.await.with_context(|| format!("program {name}"))?;
            }
            [steps, states, episodes].into_iter().try_for_each(Records::finish)?;
        }
        ensure!(!names.is_empty(), "it has no program");
        loader.arrival.commit().await?;
        Ok(Imported { run: run.to_owned(), programs: names.len(), renumbered })
    }
}
