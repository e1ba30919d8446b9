//! `corpus add`, and what `corpus generate` shares with it.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::builder::NonEmptyStringValueParser;
use phasemill_corpus::{BUILTIN, Collection, Options, Pattern};
use phasemill_schema::program::{NO_MAIN, ONE_FUNCTION};

use crate::args::{Build, Workers};
use crate::import::{self, Adding, Importer};
use crate::output::{print_line, printable};
use crate::selection::language;
use crate::site::Site;
use crate::workforce::Engines;

/// After so many, programs that have no `main` are no longer named one by one.
const MOST_NAMED: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// Files, folders, archives, compile_commands.json, Cargo packages, Parquet files or corpora
    #[arg(required = true, value_name = "PROGRAM")]
    programs: Vec<PathBuf>,
    /// Make one program of all the sources and IR files
    #[arg(long)]
    link: bool,
    /// Leave out the files and folders whose name or path matches, such as 'test*'
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<Pattern>,
    /// The arguments of programs that have no program.toml, split as a shell would
    #[arg(long, alias = "args", allow_hyphen_values = true, value_name = "WORDS")]
    arguments: Option<String>,
    /// Their standard input
    #[arg(long, value_name = "FILE")]
    stdin: Option<PathBuf>,
    /// Files or folders that they find under the same paths
    #[arg(long, value_name = "PATH")]
    data_files: Vec<PathBuf>,
    /// The language of IR files
    #[arg(long, value_parser = language)]
    language: Option<String>,
    #[command(flatten)]
    joining: Joining,
}

#[derive(clap::Args)]
pub struct Joining {
    /// The corpus [default: the name of the first file or folder, or of the generator]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Tags for the programs
    #[arg(long, value_delimiter = ',', value_name = "A,B", value_parser = super::tag)]
    tag: Vec<String>,
    /// The licence of programs that state none
    #[arg(long)]
    license: Option<String>,
    /// Make a program of each function
    #[arg(long)]
    per_function: bool,
    /// Keep a program that the corpus already has under another name
    #[arg(long)]
    keep_duplicates: bool,
    #[command(flatten)]
    pub build: Build,
    #[command(flatten)]
    workers: Workers,
}

impl Joining {
    /// Its corpus is `usual` unless the user names one.
    pub fn adding(&self, usual: Option<String>) -> anyhow::Result<Adding> {
        let corpus = self.name.clone().or(usual).context("give the corpus a --name")?;
        ensure!(
            !corpus.contains('/'),
            "a corpus's name cannot have a /, since `{corpus}` would mean one program of it"
        );
        let (mut tags, license, per_function) = (self.tag.clone(), self.license.clone(), self.per_function);
        tags.sort();
        tags.dedup();
        Ok(Adding { corpus, tags, license, language: None, per_function, only_runnable: false })
    }

    pub async fn import(
        &self,
        (collection, corpora): (Collection, Vec<&Path>),
        options: Options,
        adding: Adding,
        site: &mut Site,
    ) -> anyhow::Result<()> {
        let (store, mut engines, corpus) =
            (site.store().await?, Engines::new(self.workers.count()), adding.corpus.clone());
        let (limits, adding) = (self.build.limits(), Some(adding));
        let importer = Importer { store: &store, options, limits, reuse: true, patient: true, adding };
        importer.members(&corpora).await?;
        let mut plain = 0;
        let tally = importer.import_each(&collection, &mut engines, |member| {
            let Some(reason) = member.not_runnable else { return };
            let is_plain = [NO_MAIN, ONE_FUNCTION].contains(&&*reason)
                || member.target.is_some_and(|target| target != "x86-64");
            plain += usize::from(is_plain);
            if !is_plain || plain <= MOST_NAMED {
                eprintln!("{}", printable(&format!("{} is not runnable: {reason}", member.name)));
            }
        });
        let tally = tally.await?;
        engines.stop().await;
        let settled = store.settle(&corpus, !self.keep_duplicates).await?;
        let mut line = format!(
            "Corpus {corpus}: {} added, {} of them runnable, {} could not be imported",
            settled.added,
            settled.runnable,
            tally.failed.get()
        );
        for (count, what) in [
            (settled.copies.len(), "left out as duplicates"),
            (tally.not_runnable.get(), "left out as they do not finish"),
            (tally.done_before.get(), "done before an interruption"),
        ] {
            line += &if count == 0 { String::new() } else { format!(", {count} {what}") };
        }
        ensure!(settled.added > 0 || !settled.copies.is_empty(), "no program could be imported. {line}");
        print_line(&line)
    }

    pub fn refuse_builtin(&self) -> anyhow::Result<()> {
        ensure!(
            self.name.as_deref() != Some(BUILTIN),
            "`{BUILTIN}` is the bundled corpus; choose another --name"
        );
        Ok(())
    }
}

impl Args {
    pub async fn run(self, site: &mut Site) -> anyhow::Result<()> {
        let adding = Adding {
            language: self.language,
            ..self.joining.adding(phasemill_corpus::default_name(&self.programs[0]))?
        };
        let is_plain = self.programs == [Path::new(BUILTIN)] && !self.link && !adding.per_function;
        ensure!(
            adding.corpus != BUILTIN || is_plain,
            "`{BUILTIN}` is the bundled corpus; choose another --name"
        );
        let words = shlex::split(&self.arguments.unwrap_or_default())
            .context("a quote in --arguments is not closed")?;
        let inputs = phasemill_corpus::given_inputs(words, self.stdin, self.data_files)?;
        let (mut collection, corpora) = import::collect(&self.programs)?;
        if let Some(corpus) =
            corpora.first().filter(|_| self.link || adding.per_function || !self.exclude.is_empty())
        {
            anyhow::bail!(
                "--link, --exclude and --per-function take files, and there is none called {}",
                corpus.display()
            );
        }
        collection.exclude(self.exclude);
        if self.link {
            collection.link(&adding.corpus)?;
        }
        self.joining
            .import((collection, corpora), Options { inputs, ..self.joining.build.options()? }, adding, site)
            .await
    }
}
