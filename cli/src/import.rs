//! Gets the programs that a command line names into the database, several at a time.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use phasemill_corpus::{BUILTIN, Prepared, Source};
use phasemill_schema::config::Limits;
use phasemill_services::store::{ImportNumber, Member, Provenance, Store};
use phasemill_worker::{Engine, Refusal};

use crate::output::printable;
use crate::progress::Bar;
use crate::workforce::Engines;

/// Splits `corpus/program`, or takes the whole as a corpus.
fn corpus_and_program(argument: &Path) -> Option<(&str, Option<&str>)> {
    let text = argument.to_str()?;
    Some(text.split_once('/').map_or((text, None), |(corpus, program)| (corpus, Some(program))))
}

/// The programs in a file, a folder or the bundled corpus. There are none if it is none of those.
pub fn sources(argument: &Path) -> anyhow::Result<Option<Vec<Source>>> {
    match corpus_and_program(argument) {
        Some((BUILTIN, None)) => phasemill_corpus::builtin(None).map(Some),
        _ if argument.exists() => phasemill_corpus::find(argument).map(Some),
        Some((BUILTIN, program)) => phasemill_corpus::builtin(program).map(Some),
        _ => Ok(None),
    }
}

pub struct Importer<'a> {
    pub store: &'a Store,
    pub flags: Vec<String>,
    pub limits: Limits,
    /// Whether a program that has run before may be spared its trial.
    pub reuse: bool,
    /// Whether to wait for programs that run long. A run that never executes them need not.
    pub patient: bool,
    /// The corpus that the programs join, and the licence of those that state none.
    pub corpus: Option<&'a str>,
    pub license: Option<&'a str>,
}

pub struct Imported {
    pub programs: Vec<Member>,
    /// How many could not be imported. Each has been reported.
    pub skipped: usize,
}

impl Importer<'_> {
    /// The inner error is the program's own fault.
    async fn import_one(
        &self,
        engine: &mut Engine,
        source: &Source,
        import: ImportNumber,
    ) -> anyhow::Result<anyhow::Result<Member>> {
        let Prepared { mut draft, license } = match source.prepare(&self.flags).await {
            Ok(prepared) => prepared,
            Err(error) => return Ok(Err(error)),
        };
        let mut program = match engine.load(&mut draft, self.store.toolchain(), &self.limits).await {
            Err(error) if error.is::<Refusal>() => return Ok(Err(error)),
            loaded => loaded?,
        };
        let provenance = Provenance { marks: source.marks()?, expected: draft.expected.clone(), import };
        let settled =
            self.store.is_runnable(program.id).await?.is_some_and(|runnable| runnable || !self.patient);
        if !(settled && self.reuse) {
            engine.trial(&mut program, draft, self.limits, self.patient).await?;
            self.store.add_program(&program).await?;
        }
        self.store.mark_program(&source.name, program.id, &provenance).await?;
        let (ir_count, not_runnable) = (program.module.ir_count, program.standing.obstacle().cloned());
        let corpus = self.corpus.or(source.is_builtin().then_some(BUILTIN));
        self.store
            .name_program(&source.name, program.id, license.as_deref().or(self.license), corpus)
            .await?;
        Ok(Ok(Member { name: source.name.clone(), id: program.id, ir_count, not_runnable }))
    }

    async fn stored(&self, argument: &Path) -> anyhow::Result<Vec<Member>> {
        let missing = || format!("there is no file, folder or corpus called {}", argument.display());
        let (corpus, program) = corpus_and_program(argument).with_context(missing)?;
        let members = self.store.corpus(corpus, program).await?;
        ensure!(!members.is_empty(), missing());
        for member in members.iter().filter(|_| self.corpus.is_some()) {
            self.store.name_program(&member.name, member.id, None, self.corpus).await?;
        }
        Ok(members)
    }

    /// A bad file does not stop the rest.
    pub async fn import(&self, arguments: &[PathBuf], engines: &mut Engines) -> anyhow::Result<Imported> {
        let (mut programs, mut found) = (Vec::new(), Vec::new());
        for argument in arguments {
            match sources(argument)? {
                Some(sources) => found.extend(sources),
                None => programs.extend(self.stored(argument).await?),
            }
        }
        phasemill_corpus::make_names_distinct(&mut found);
        let import = self.store.next_import().await?;

        let (bar, queue) =
            (Bar::new("importing", "programs", found.len() as u64), RefCell::new(found.iter()));
        let lanes = engines.0.iter_mut().map(|engine| async {
            let mut results = Vec::new();
            while let Some(source) = { queue.borrow_mut().next() } {
                let result = self.import_one(engine, source, import).await.with_context(|| source.place())?;
                if let Err(error) = &result {
                    bar.note(&printable(&format!("cannot import {}: {error:#}", source.place())));
                }
                results.push(result.ok());
                bar.advance(1);
            }
            anyhow::Ok(results)
        });
        let results: Vec<_> = futures::future::try_join_all(lanes).await?.into_iter().flatten().collect();
        let skipped = results.iter().filter(|result| result.is_none()).count();
        programs.extend(results.into_iter().flatten());
        ensure!(!programs.is_empty(), "no program could be imported");

        programs.sort_by(|one, other| (&one.name, one.id).cmp(&(&other.name, other.id)));
        programs.dedup_by(|one, other| (&one.name, one.id) == (&other.name, other.id));
        let mut names = HashSet::new();
        if let Some(twin) = programs.iter().find(|program| !names.insert(&program.name)) {
            bail!("two different programs are called `{}`; rename one, or run them apart", twin.name);
        }
        Ok(Imported { programs, skipped })
    }
}
