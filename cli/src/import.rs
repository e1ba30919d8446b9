//! Gets the programs that a command line names into the database.
//!
//! Each engine takes one source at a time, and one writer stores whatever they have ready. Nothing is held for
//! longer than that, so an import of any size needs the same memory, and an interrupted one keeps what it has done.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use phasemill_corpus::{About, BUILTIN, Collection, Options, Other, Prepared, Source};
use phasemill_schema::config::Limits;
use phasemill_schema::id::digest;
use phasemill_schema::origin::Mark;
use phasemill_schema::program::{Draft, Inputs, Program};
use phasemill_schema::wire;
use phasemill_services::store::{Entry, Member, OtherInput, Store};
use phasemill_worker::{Engine, Refusal, scratch_folder};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};

use crate::output::printable;
use crate::progress::Bar;
use crate::workforce::Engines;

/// How much may wait for the writer, and the least that a program counts for.
const WAITING_KIB: u32 = 16 << 10;
const LEAST_KIB: u32 = 8;
/// The writer's pause, in which a batch gathers.
const GATHERING: Duration = Duration::from_millis(100);

/// The programs in files, folders and the bundled corpus, and the arguments that are none of those.
pub fn collect(arguments: &[PathBuf]) -> anyhow::Result<(Collection, Vec<&Path>)> {
    let (mut collection, mut rest) = (Collection::default(), Vec::new());
    for argument in arguments {
        if !collection.add(argument, scratch_folder)? {
            rest.push(&**argument);
        }
    }
    Ok((collection, rest))
}

/// The corpus that `corpus` or `corpus/program` names, and those of its programs.
pub async fn stored<'a>(store: &Store, argument: &'a str) -> anyhow::Result<Option<(&'a str, Vec<Member>)>> {
    let (corpus, program) =
        argument.split_once('/').map_or((argument, None), |(corpus, program)| (corpus, Some(program)));
    let members = store.corpus(corpus, program).await?;
    Ok((!members.is_empty()).then_some((corpus, members)))
}

/// What `corpus add` does beyond storing programs.
pub struct Adding {
    pub corpus: String,
    pub tags: Vec<String>,
    /// For the programs that state none.
    pub license: Option<String>,
    pub language: Option<String>,
    pub per_function: bool,
    pub only_runnable: bool,
}

pub struct Importer<'a> {
    pub store: &'a Store,
    pub options: Options,
    pub limits: Limits,
    /// Whether a program that has run before may be spared its trial.
    pub reuse: bool,
    /// Whether to wait for programs that run long. A run that never executes them need not.
    pub patient: bool,
    pub adding: Option<Adding>,
}

pub struct Imported {
    pub programs: Vec<Member>,
    /// How many could not be imported. Each has been reported.
    pub skipped: usize,
}

/// What became of the sources that were not stored this time.
#[derive(Default)]
pub struct Tally {
    pub failed: Cell<usize>,
    pub done_before: Cell<usize>,
    pub not_runnable: Cell<usize>,
}

/// One source's programs. They are stored together, so that its stamp speaks for them all.
struct Ready {
    entries: Vec<Entry>,
    others: Option<Vec<OtherInput>>,
}

struct Lane<'a> {
    importer: &'a Importer<'a>,
    engine: &'a mut Engine,
    bar: &'a Bar,
    tally: &'a Tally,
    /// A digest of the options, and whether an earlier import has left stamps.
    settings: u128,
    resumes: bool,
}

fn count(counter: &Cell<usize>) {
    counter.update(|count| count + 1);
}

impl Lane<'_> {
    fn report(&self, place: &str, error: impl std::fmt::Display) {
        self.bar.note(&printable(&format!("cannot import {place}: {error:#}")));
        count(&self.tally.failed);
    }

    /// Finds out what `program` does on its other inputs.
    async fn try_others(&mut self, program: &Program, others: Vec<Other>) -> anyhow::Result<Vec<OtherInput>> {
        let mut tried = Vec::new();
        for (number, Other { inputs, expected, held_out }) in (1..).zip(others) {
            let inputs = Inputs { libraries: program.inputs.libraries.clone(), ..inputs };
            let mut other = Program { inputs, ..program.clone() };
            self.engine
                .trial(&mut other, Draft { expected, ..Draft::default() }, self.importer.limits, true)
                .await?;
            if let Some(reason) = other.standing.obstacle() {
                bail!(Refusal(format!("it does not run on [[input]] {number}: {reason}")));
            }
            tried.push(OtherInput { program: Arc::new(other), held_out });
        }
        Ok(tried)
    }

    fn entry(&self, name: String, program: Program, draft: &Draft, about: &About, marks: &[Mark]) -> Entry {
        let adding = self.importer.adding.as_ref();
        let member = Member {
            name,
            id: program.id,
            ir_count: program.module.ir_count,
            not_runnable: program.standing.obstacle().cloned(),
            toolchain: self.importer.store.toolchain().to_string(),
            license: about.license.clone().or(adding.and_then(|adding| adding.license.clone())),
            language: about.language.clone().or(adding.and_then(|adding| adding.language.clone())),
            target: draft.architecture.map(|architecture| architecture.to_string()),
            tags: Vec::new(),
        };
        let content = Some((program, draft.expected.clone(), marks.to_vec()));
        Entry { member, source: about.source.clone(), corpus: None, stamp: None, content }
    }

    /// A [`Refusal`] is the program's own fault.
    async fn read(&mut self, source: &Source, marks: anyhow::Result<Vec<Mark>>) -> anyhow::Result<Ready> {
        let Importer { store, options, limits, reuse, patient, adding } = self.importer;
        let refusal = |error| Refusal(format!("{error:#}"));
        let Prepared { mut draft, about, others } = source.prepare(options).await.map_err(refusal)?;
        let marks = marks.map_err(refusal)?;
        let mut program = self.engine.load(&mut draft, store.toolchain(), limits).await?;
        let mut ready = Ready { entries: Vec::new(), others: None };
        if adding.as_ref().is_some_and(|adding| adding.per_function) {
            for (function, loaded) in self.engine.split(&program, limits).await? {
                let (mut draft, name) =
                    (Draft::default(), format!("{}/{}", source.name, printable(&function)));
                match loaded.map(|loaded| Program::new(loaded, &mut draft, store.toolchain())) {
                    Ok(program) => ready.entries.push(self.entry(name, program, &draft, &about, &marks)),
                    Err(reason) => self.report(&format!("{function} of {}", source.place), reason),
                }
            }
            return Ok(ready);
        }
        let is_settled = |runnable| runnable || !patient;
        if draft.obstacle.is_none()
            && !(*reuse && store.is_runnable(program.id).await?.is_some_and(is_settled))
        {
            self.engine.trial(&mut program, draft.clone(), *limits, *patient).await?;
        }
        if program.standing.obstacle().is_none() {
            if let Some(others) = others.filter(|_| *patient) {
                ready.others = Some(self.try_others(&program, others).await?);
            }
        } else if adding.as_ref().is_some_and(|adding| adding.only_runnable) {
            count(&self.tally.not_runnable);
            return Ok(ready);
        }
        ready.entries.push(self.entry(source.name.clone(), program, &draft, &about, &marks));
        Ok(ready)
    }

    async fn take(&mut self, source: &Source) -> anyhow::Result<Option<Ready>> {
        let (marks, corpus) = (source.marks(), self.importer.adding.as_ref().map(|adding| &*adding.corpus));
        let stamp = corpus.map(|_| source.stamp(marks.as_deref().unwrap_or_default()) ^ self.settings);
        if let Some(corpus) = corpus.filter(|_| self.resumes)
            && self.importer.store.is_added(corpus, stamp).await?
        {
            count(&self.tally.done_before);
            return Ok(None);
        }
        let mut ready = match self.read(source, marks).await {
            Err(error) if error.is::<Refusal>() => {
                self.report(&source.place, error);
                return Ok(None);
            }
            ready => ready.with_context(|| source.place.clone())?,
        };
        for entry in &mut ready.entries {
            (entry.corpus, entry.stamp) =
                (corpus.or(source.is_builtin().then_some(BUILTIN)).map(str::to_owned), stamp);
        }
        Ok(Some(ready))
    }
}

impl Ready {
    fn kib(&self) -> u32 {
        let programs = self.entries.iter().flat_map(|entry| &entry.content).map(|(program, ..)| program);
        let each = programs.chain(self.others.iter().flatten().map(|other| &*other.program)).map(|program| {
            let parts = program.inputs.files.values().chain([&program.module.bitcode, &program.inputs.stdin]);
            parts.map(|part| part.len() >> 10).sum::<usize>() + LEAST_KIB as usize
        });
        each.sum::<usize>().min(WAITING_KIB as usize) as u32
    }
}

impl Importer<'_> {
    fn tags(&self) -> &[String] {
        self.adding.as_ref().map_or(&[], |adding| &adding.tags)
    }

    async fn write(
        &self,
        mut waiting: mpsc::UnboundedReceiver<(Ready, SemaphorePermit<'_>)>,
        mut stored: impl FnMut(Member),
    ) -> anyhow::Result<()> {
        let (import, mut batch) = (self.store.next_import().await?, Vec::new());
        while waiting.recv_many(&mut batch, usize::MAX).await != 0 {
            let entries: Vec<_> = batch.iter().flat_map(|(ready, _)| &ready.entries).collect();
            self.store.add_entries(&entries, import, self.tags()).await?;
            for (Ready { entries, others }, _) in batch.drain(..) {
                if let Some(others) = others {
                    self.store.set_inputs(entries[0].member.id, &others).await?;
                }
                entries.into_iter().for_each(|entry| stored(entry.member));
            }
            for _ in 0..20 {
                if !waiting.is_closed() && waiting.len() < 256 {
                    tokio::time::sleep(GATHERING / 20).await;
                }
            }
        }
        Ok(())
    }

    /// Stores all of `collection`, and hands each program to `stored`. A bad file does not stop the rest.
    pub async fn import_each(
        &self,
        collection: &Collection,
        engines: &mut Engines,
        stored: impl FnMut(Member),
    ) -> anyhow::Result<Tally> {
        let (mut settings, mut resumes) = (0, false);
        if let Some(Adding { corpus, tags, license, language, per_function, .. }) = &self.adding {
            let Options { flags, architecture, inputs } = &self.options;
            let toolchain = self.store.toolchain().to_string();
            settings = digest([wire::encode(&(
                toolchain,
                self.limits,
                flags,
                architecture,
                inputs,
                tags,
                license,
                language,
                per_function,
            ))]);
            resumes = self.store.is_added(corpus, None).await?;
        }
        let ((total, sources), tally, room) =
            (collection.sources(), Tally::default(), Semaphore::new(WAITING_KIB as usize));
        let (bar, sources, (sender, waiting)) =
            (Bar::new("importing", "programs", total), RefCell::new(sources), mpsc::unbounded_channel());
        let lanes = engines.0.iter_mut().map(|engine| {
            let (sender, sources, room) = (sender.clone(), &sources, &room);
            let mut lane = Lane { importer: self, engine, bar: &bar, tally: &tally, settings, resumes };
            async move {
                while let Some(source) = { sources.borrow_mut().next() } {
                    if let Some(ready) = lane.take(&source).await? {
                        let permit = room.acquire_many(ready.kib()).await?;
                        sender.send((ready, permit)).map_err(|_| anyhow!("the writer has stopped"))?;
                    }
                    lane.bar.advance(1);
                }
                anyhow::Ok(())
            }
        });
        let lanes = futures::future::try_join_all(lanes);
        drop(sender);
        tokio::try_join!(self.write(waiting, stored), lanes)?;
        Ok(tally)
    }

    /// The programs that `arguments` name in corpora. They join the one that is being added to.
    pub async fn members(&self, arguments: &[&Path]) -> anyhow::Result<Vec<Member>> {
        let (ours, mut all) = (self.store.toolchain().to_string(), Vec::new());
        let wanted = self.options.architecture.map(|architecture| architecture.to_string());
        for argument in arguments {
            let missing = || format!("there is no file, folder or corpus called {}", argument.display());
            let (corpus, members) = stored(self.store, &argument.to_string_lossy())
                .await?
                .map(|(corpus, members)| (corpus.to_owned(), members))
                .with_context(missing)?;
            for Member { name, toolchain, target, .. } in &members {
                ensure!(
                    *toolchain == ours,
                    "{corpus}/{name} was imported with {toolchain}; add it again to use it with {ours}"
                );
                if let Some((target, wanted)) =
                    target.as_ref().zip(wanted.as_ref()).filter(|(one, other)| one != other)
                {
                    bail!(
                        "{corpus}/{name} was imported for {target}; add its sources again with --target {wanted}"
                    );
                }
            }
            all.extend(members);
        }
        if let Some(Adding { corpus, .. }) = &self.adding {
            let entry = |member: &Member| Entry {
                member: member.clone(),
                source: None,
                corpus: Some(corpus.clone()),
                stamp: Some(0),
                content: None,
            };
            let entries: Vec<_> = all.iter().map(entry).collect();
            self.store
                .add_entries(&Vec::from_iter(&entries), self.store.next_import().await?, self.tags())
                .await?;
        }
        Ok(all)
    }

    /// All the programs that `arguments` name, in order.
    pub async fn import(&self, arguments: &[PathBuf], engines: &mut Engines) -> anyhow::Result<Imported> {
        let (collection, rest) = collect(arguments)?;
        let mut programs = self.members(&rest).await?;
        let tally = self.import_each(&collection, engines, |member| programs.push(member)).await?;
        ensure!(!programs.is_empty(), "no program could be imported");

        programs.sort_by(|one, other| (&one.name, one.id).cmp(&(&other.name, other.id)));
        programs.dedup_by(|later, first| {
            let is_same = (&later.name, later.id) == (&first.name, first.id);
            first.tags.extend(later.tags.iter().filter(|_| is_same).cloned());
            is_same
        });
        let mut names = HashSet::new();
        if let Some(twin) = programs.iter().find(|program| !names.insert(&program.name)) {
            bail!("two different programs are called `{}`; rename one, or run them apart", twin.name);
        }
        Ok(Imported { programs, skipped: tally.failed.get() })
    }
}
