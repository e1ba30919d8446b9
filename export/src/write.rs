//! Walks a run once, program by program, and hands its rows to the format.

use std::collections::BTreeMap;
use std::path::Path;
use std::pin::pin;

use anyhow::{Context, bail, ensure};
use futures::stream::{BoxStream, Peekable};
use futures::{Stream, StreamExt, TryStreamExt};
use phasemill_schema::config::RunConfig;
use phasemill_schema::id::ProgramId;
use phasemill_schema::observation::Observation;
use phasemill_schema::origin::{Mark, MarkKind};
use phasemill_services::store::{Reader, RunEpisode, RunProgram, RunState, Store, StoredRun};
use phasemill_worker::Engine;
use rustc_hash::FxHashMap;

use crate::best;
use crate::card::{self, Card};
use crate::folder::Folder;
use crate::ir::Rebuilder;
use crate::manifest::{self, Format, Manifest, Options};
use crate::minari::Minari;
use crate::observed::{self, BATCH_STEPS, Observed};
use crate::shards::Shards;
use crate::split::{self, Split};
use crate::tables::{Rows, Step, Table};
use crate::text::Guard;

/// Where and how the files are written.
pub struct Target<'a> {
    pub folder: &'a Path,
    pub overwrite: bool,
    pub shard_rows: u64,
    pub guard: Guard,
    /// The memory for one program's observations.
    pub kept_bytes: usize,
}

/// What a split holds.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub programs: u64,
    pub episodes: u64,
    pub steps: u64,
    pub failures: u64,
}

/// A run as it was at one moment, ready to be written.
pub struct Export<'a> {
    store: &'a Store,
    pub run: StoredRun,
    config: RunConfig,
    options: Options,
    readers: [Reader; 3],
}

enum Sink {
    Tables(Shards),
    Minari(Minari),
}

impl Sink {
    fn episode(
        &mut self,
        split: Split,
        rows: Rows,
        episode: &RunEpisode,
        steps: &[Step],
    ) -> anyhow::Result<()> {
        match self {
            Self::Minari(minari) => {
                minari.write(split, rows, episode, steps).context("cannot write an episode")
            }
            Self::Tables(shards) => {
                shards.write(Table::Episodes, split, &rows.episode(episode))?;
                steps.iter().try_for_each(|step| shards.write(Table::Steps, split, &rows.step(episode, step)))
            }
        }
    }
}

/// The next item, if it is an error or is `wanted`.
async fn next_if<T>(
    stream: &mut Peekable<impl Stream<Item = anyhow::Result<T>> + Unpin>,
    wanted: impl Fn(&T) -> bool,
) -> anyhow::Result<Option<T>> {
    std::pin::Pin::new(stream).next_if(|item| item.as_ref().map_or(true, &wanted)).await.transpose()
}

/// The origin of each program, and its own marks.
struct Lineage {
    origins: FxHashMap<ProgramId, u128>,
    marks: FxHashMap<ProgramId, Vec<Mark>>,
}

impl Lineage {
    async fn read(reader: &mut Reader, programs: &[RunProgram], options: &Options) -> anyhow::Result<Self> {
        let mut own = FxHashMap::<_, Vec<_>>::default();
        let mut marks = Vec::new();
        for (program, mark, import) in
            reader.marks(&Vec::from_iter(programs.iter().map(|program| program.id))).await?
        {
            own.entry(program).or_default().push(mark);
            marks.push((program, mark, Ok(import)));
        }
        // An import by an earlier version leaves no marks. These come after all that are recorded.
        let start = |program: &RunProgram| Mark { kind: MarkKind::State, digest: program.start_state.0 };
        marks.extend(programs.iter().map(|program| (program.id, start(program), Err(()))));
        Ok(Self { origins: split::origins(&marks, options.split_by), marks: own })
    }
}

/// The state of the walk between one program and the next.
struct Walk<'a> {
    store: &'a Store,
    reader: &'a mut Reader,
    states: Peekable<BoxStream<'a, anyhow::Result<RunState>>>,
    episodes: Peekable<BoxStream<'a, anyhow::Result<RunEpisode>>>,
    lineage: Lineage,
    sink: &'a mut Sink,
    kept_bytes: usize,
    tallies: [Tally; 3],
}

impl Walk<'_> {
    async fn states(&mut self, rows: Rows<'_>, split: Split) -> anyhow::Result<Observed> {
        let mut observed = Observed::new(&rows.options.observation, rows.config.reward, self.kept_bytes);
        while let Some(state) =
            next_if(&mut self.states, |state| state.position == rows.program.position).await?
        {
            observed.offer(&state);
            if let Sink::Tables(shards) = self.sink {
                shards.write(Table::States, split, &rows.state(&state))?;
            }
        }
        Ok(observed)
    }

    /// It is empty once `program` has no more episodes.
    async fn batch(&mut self, program: &RunProgram) -> anyhow::Result<Vec<RunEpisode>> {
        // Rows may be ready for a long time on end, and an interruption has to be noticed.
        tokio::task::yield_now().await;
        let (mut batch, mut steps) = (Vec::new(), 0);
        while steps < BATCH_STEPS
            && let Some(episode) =
                next_if(&mut self.episodes, |episode| episode.position == program.position).await?
        {
            steps += episode.episode.actions.len().max(1);
            batch.push(episode);
        }
        Ok(batch)
    }

    /// Writes those of `programs` that have been tuned, each rebuilt by an engine of its own.
    async fn winners(
        &mut self,
        config: &RunConfig,
        options: &Options,
        programs: &[RunProgram],
        engines: &mut [Engine],
    ) -> anyhow::Result<()> {
        let mut rebuilds = Vec::new();
        for (program, engine) in programs.iter().zip(engines) {
            let Some(tuned) = self.reader.tuned(program.position).await? else { continue };
            let (content, _) = self.reader.content(program.id).await?;
            let config = RunConfig { space: config.space.with(&tuned.own_steps)?, ..config.clone() };
            rebuilds.push(async move {
                let ir = best::before_and_after(engine, (&config, options), content, &tuned).await;
                anyhow::Ok((
                    program,
                    config,
                    tuned,
                    ir.with_context(|| format!("exporting {}", program.name))?,
                ))
            });
        }
        for (program, config, tuned, ir) in futures::future::try_join_all(rebuilds).await? {
            let origin = self.lineage.origins[&program.id];
            let split = options.split.split(origin);
            let tally = &mut self.tallies[split as usize];
            tally.programs += 1;
            tally.episodes += u64::from(tuned.best.is_some());
            tally.steps += tuned.actions.len() as u64;
            if let Sink::Tables(shards) = self.sink {
                shards.write(
                    Table::Best,
                    split,
                    &best::row((&config, options), (program, origin), &tuned, &ir),
                )?;
            }
        }
        Ok(())
    }

    async fn program(
        &mut self,
        rows: Rows<'_>,
        engines: &mut [Engine],
        advance: impl Fn(u64),
    ) -> anyhow::Result<()> {
        let (Rows { config, options, program, .. }, lanes) = (rows, engines.len());
        let origin = self.lineage.origins[&program.id];
        let split = options.split.split(origin);
        self.tallies[split as usize].programs += 1;

        let content = match options.programs || options.rebuilds() {
            true => Some(self.reader.content(program.id).await?),
            false => None,
        };
        if let Sink::Tables(shards) = self.sink {
            let mut row = rows.program(origin);
            if let Some((content, expected)) = content.as_ref().filter(|_| options.programs) {
                let marks = self.lineage.marks.get(&program.id).map_or(&[][..], Vec::as_slice);
                row.extend(rows.content(content, expected.as_ref(), marks));
            }
            shards.write(Table::Programs, split, &row)?;
        }
        let rebuilder = match content.filter(|_| options.rebuilds()) {
            Some((content, _)) => {
                Some(Rebuilder::new(self.store, (config, options), (program, content), engines).await?)
            }
            None => None,
        };

        let mut observed = self.states(rows, split).await?;
        while let batch @ [_, ..] = &self.batch(program).await?[..] {
            observed.prepare(self.reader, program, batch).await?;
            let rebuilt = futures::stream::iter(batch).map(async |episode| match &rebuilder {
                Some(rebuilder) => anyhow::Ok((episode, rebuilder.episode(episode).await?)),
                None => Ok((episode, Vec::new())),
            });
            let mut rebuilt = pin!(rebuilt.buffered(lanes));
            while let Some((episode, ir)) = rebuilt.try_next().await? {
                let steps = rows.steps(episode, &observed, &ir)?;
                self.sink.episode(split, rows, episode, &steps)?;
                let tally = &mut self.tallies[split as usize];
                tally.episodes += 1;
                tally.steps += steps.len() as u64;
                tally.failures += u64::from(episode.trace.failure.is_some());
                advance(steps.len() as u64);
            }
        }
        Ok(())
    }
}

impl<'a> Export<'a> {
    pub async fn begin(store: &'a Store, run: &str, mut options: Options) -> anyhow::Result<Self> {
        ensure!(!options.programs || options.format == Format::Parquet, "--programs needs --format parquet");
        let (run, readers) = store.snapshot(run).await?;
        ensure!(run.status != "deleting", "the run `{}` is being deleted", run.name);
        let config: RunConfig = serde_json::from_value(run.config.clone())?;
        match (options.best, config.tuning()) {
            (true, None) => bail!("--best needs a run of `phasemill tune`"),
            (false, Some(_)) => {
                bail!("a run of `phasemill tune` has no episodes; --best exports its winners")
            }
            _ => ensure!(!options.best || options.format != Format::Minari, "--best has no Minari form"),
        }
        options.observation = observed::choose(&options.observation, &config, options.format)?;
        let (theirs, ours) = (&run.toolchain, store.toolchain().to_string());
        let option = if options.best {
            "--best"
        } else if options.ir {
            "--ir"
        } else {
            "--source"
        };
        let needs_ours = options.rebuilds() || options.best;
        ensure!(!needs_ours || *theirs == ours, "{option} needs the run's {theirs}, and this is {ours}");
        Ok(Self { store, run, config, options, readers })
    }

    /// What [`Self::write`] counts its progress in, and how many there are.
    pub fn size(&self) -> (&'static str, u64) {
        if self.options.best {
            ("programs", self.run.programs as u64)
        } else {
            ("steps", self.run.steps as u64)
        }
    }

    fn manifest(&self) -> Manifest {
        let wants = |observation| self.config.measure.wants(observation);
        let profile = wants(Observation::FunctionProfile).then_some(Observation::Profile);
        let vectors =
            self.config.measure.observe.iter().copied().chain(profile).filter(|part| !part.is_cost());
        let mut features: BTreeMap<_, _> =
            vectors.filter_map(|vector| Some((vector.to_string(), observed::names(vector)?))).collect();
        let parts = self.options.observation.iter().copied().filter_map(observed::names);
        features.insert("observation".to_owned(), parts.flatten().collect());
        Manifest {
            phasemill_dataset: manifest::VERSION,
            run: self.run.name.clone(),
            status: self.run.status.clone(),
            created_at: self.run.created_at.clone(),
            finished_at: self.run.finished_at.clone(),
            llvm_version: self.run.llvm_version.clone(),
            toolchain: self.run.toolchain.clone(),
            options: self.options.clone(),
            files: Vec::new(),
            config: self.run.config.clone(),
            features,
        }
    }

    /// Returns what each split holds. `advance` is told of what has been written.
    pub async fn write(
        self,
        target: Target<'_>,
        engines: &mut [Engine],
        advance: impl Fn(u64),
    ) -> anyhow::Result<[Tally; 3]> {
        let (mut manifest, format) = (self.manifest(), self.options.format);
        let folder = Folder::claim(target.folder, format, target.overwrite)?;
        let mut sink = match format {
            Format::Minari => {
                Sink::Minari(Minari::new(folder.stage(), manifest.features["observation"].len()))
            }
            _ => Sink::Tables(Shards::new(folder.stage(), format, target.shard_rows, target.guard)),
        };
        let Self { store, run, config, options, readers: [mut reader, mut states, mut episodes] } = self;
        let programs = reader.programs().await?;
        let mut walk = Walk {
            store,
            lineage: Lineage::read(&mut reader, &programs, &options).await?,
            reader: &mut reader,
            states: states.states(&programs).peekable(),
            episodes: episodes.episodes().peekable(),
            sink: &mut sink,
            kept_bytes: target.kept_bytes,
            tallies: Default::default(),
        };
        // A test program that has lent its winner has leaked into the others' rows.
        for position in walk.reader.lenders().await? {
            let program = &programs[position as usize];
            ensure!(
                options.split.split(walk.lineage.origins[&program.id]) != Split::Test,
                "{} would be in the test split, but its winner was tried on other programs; give the --split and \
                 --split-by that the run had",
                program.name
            );
        }
        for programs in programs.chunks(engines.len()).filter(|_| options.best) {
            walk.winners(&config, &options, programs, engines).await?;
            advance(programs.len() as u64);
        }
        for program in programs.iter().filter(|_| !options.best) {
            let written = walk.program(Rows::new(&config, &options, program), engines, &advance).await;
            written.with_context(|| format!("exporting {}", program.name))?;
        }
        let tallies = { walk }.tallies;
        let (has_any, what) = match options.best {
            true => (tallies.iter().any(|tally| tally.programs > 0), "winner"),
            false => (tallies.iter().any(|tally| tally.steps > 0), "step"),
        };
        ensure!(has_any, "the run `{}` has no {what} yet", run.name);

        let mut schemas = Default::default();
        match sink {
            Sink::Tables(shards) => (manifest.files, schemas) = shards.finish()?,
            Sink::Minari(minari) => minari.finish(&manifest, config.space.actions.len())?,
        }
        let card = Card {
            manifest: &manifest,
            config: &config,
            schemas: &schemas,
            programs: &programs,
            tallies: &tallies,
        };
        let texts = [
            (card::FILE_NAME, card.to_string()),
            (manifest::FILE_NAME, serde_json::to_string_pretty(&manifest)?),
        ];
        let written =
            texts.iter().try_for_each(|(name, text)| std::fs::write(folder.stage().join(name), text));
        written
            .and_then(|()| folder.publish(format))
            .with_context(|| format!("cannot write in {}", target.folder.display()))?;
        Ok(tallies)
    }
}
