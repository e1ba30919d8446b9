//! `corpus`: listing, tagging and removing the programs of corpora.

mod add;
mod generate;

use anyhow::{Context, ensure};
use clap::Subcommand;
use phasemill_corpus::BUILTIN;
use phasemill_services::store::{Member, Store};

use crate::args::cores;
use crate::import::{self, Importer};
use crate::output::{Table, print_line};
use crate::selection::Selection;
use crate::site::Site;
use crate::workforce::Engines;

#[derive(Subcommand)]
pub enum CorpusCommand {
    /// Import programs into a corpus
    Add(add::Args),
    /// Make programs, and add them to a corpus
    #[command(subcommand)]
    Generate(generate::Generator),
    /// List the corpora, or the programs of one
    List {
        name: Option<String>,
        #[command(flatten)]
        selection: Selection,
    },
    /// Give tags to programs of a corpus, or take them away
    Tag {
        #[arg(value_name = "CORPUS[/PROGRAM]")]
        name: String,
        #[arg(value_delimiter = ',', value_name = "TAG", value_parser = tag, required_unless_present = "remove")]
        add: Vec<String>,
        #[arg(long, value_delimiter = ',', value_name = "A,B", value_parser = tag)]
        remove: Vec<String>,
        #[command(flatten)]
        selection: Selection,
    },
    /// Remove a corpus, or some of its programs; runs keep theirs
    Remove {
        #[arg(value_name = "CORPUS[/PROGRAM]")]
        name: String,
        #[command(flatten)]
        selection: Selection,
    },
}

fn tag(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|tag| !tag.is_empty()).ok_or("a tag cannot be empty")
}

/// The corpus that `name` is of, and the programs that are selected.
async fn chosen<'a>(
    store: &Store,
    name: &'a str,
    selection: &Selection,
) -> anyhow::Result<(&'a str, Vec<Member>)> {
    let name = name.trim_end_matches('/');
    let found = import::stored(store, name).await?;
    let (corpus, mut members) = found.with_context(|| format!("there is no corpus called `{name}`"))?;
    selection.apply(store, &mut members).await?;
    Ok((corpus, members))
}

async fn names<'a>(
    store: &Store,
    name: &'a str,
    selection: &Selection,
) -> anyhow::Result<(&'a str, Vec<String>)> {
    ensure!(
        name.split('/').next() != Some(BUILTIN),
        "`{BUILTIN}` cannot be changed; `corpus add {BUILTIN} --name NAME` copies it"
    );
    let (corpus, members) = chosen(store, name, selection).await?;
    Ok((corpus, members.into_iter().map(|member| member.name).collect()))
}

async fn list(store: &Store, name: &str, selection: &Selection) -> anyhow::Result<()> {
    if name == BUILTIN {
        let (options, limits, mut engines) = (Default::default(), Default::default(), Engines::new(cores()));
        let importer = Importer { store, options, limits, reuse: true, patient: true, adding: None };
        importer.import(&[BUILTIN.into()], &mut engines).await?;
        engines.stop().await;
    }
    let (_, members) = chosen(store, name, selection).await?;
    let splits = selection.splits(store, &members).await?;
    let rows = members.into_iter().zip(splits).map(|(member, split)| {
        let runnable = if member.not_runnable.is_none() { "t" } else { "f" }.to_owned();
        let [license, reason, language] =
            [member.license, member.not_runnable, member.language].map(Option::unwrap_or_default);
        let (id, size) = (member.id.to_string(), member.ir_count.to_string());
        [member.name, id, runnable, size, license, reason, language, member.tags.join(","), split.to_string()]
    });
    Table::print(
        ["name", "id", "runnable", "ir_count", "license", "reason", "language", "tags", "split"],
        rows,
    )
}

pub async fn run(command: CorpusCommand, site: &mut Site) -> anyhow::Result<()> {
    match command {
        CorpusCommand::Add(args) => args.run(site).await,
        CorpusCommand::Generate(generator) => generator.run(site).await,
        CorpusCommand::List { name: Some(name), selection } => {
            list(&site.store().await?, &name, &selection).await
        }
        CorpusCommand::List { name: None, .. } => {
            // The bundled corpus is there before any of it has been imported.
            let bundled = phasemill_corpus::builtin(None)?.len();
            let query = format!(
                "SELECT '{BUILTIN}' AS corpus, {bundled} AS programs, {bundled} AS runnable UNION ALL \
                 (SELECT corpus, count(*), count(*) FILTER (WHERE runnable) FROM programs, unnest(corpora) AS corpus \
                 WHERE corpus <> '{BUILTIN}' GROUP BY 1 ORDER BY 1)"
            );
            Table::print_query(&site.store().await?, &query, false).await
        }
        CorpusCommand::Tag { name, add, remove, selection } => {
            let store = site.store().await?;
            let (corpus, names) = names(&store, &name, &selection).await?;
            store.retag(corpus, &names, &add, &remove).await?;
            print_line(&format!("Corpus {corpus}: {} retagged", names.len()))
        }
        CorpusCommand::Remove { name, selection } => {
            let store = site.store().await?;
            let (corpus, names) = names(&store, &name, &selection).await?;
            store.leave(corpus, &names).await?;
            print_line(&format!("Corpus {corpus}: {} removed", names.len()))
        }
    }
}
