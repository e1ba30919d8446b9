//! `corpus add` and `corpus list`.

use std::path::Path;

use anyhow::{Context, ensure};
use phasemill_corpus::BUILTIN;

use crate::args::{CorpusCommand, cores};
use crate::import::Importer;
use crate::output::{Table, print_line, printable, sql_string};
use crate::site::Site;
use crate::workforce::Engines;

/// A folder's name, or a file's without its extension. A `program.toml` goes by its folder.
fn default_name(path: &Path) -> Option<String> {
    let path = path.canonicalize().unwrap_or(path.to_owned());
    let named = if path.ends_with("program.toml") { path.parent()? } else { &path };
    Some(if named.is_dir() { named.file_name() } else { named.file_stem() }?.to_str()?.to_owned())
}

pub async fn run(command: CorpusCommand, site: &mut Site) -> anyhow::Result<()> {
    let store = site.store().await?;
    let mut engines = Engines::new(cores());
    match command {
        CorpusCommand::Add { programs, name, license, build } => {
            let name = name.or_else(|| default_name(&programs[0])).context("give the corpus a --name")?;
            ensure!(
                !name.contains('/'),
                "a corpus's name cannot have a /, since `{name}` would mean one program of it"
            );
            ensure!(
                name != BUILTIN || programs == [Path::new(BUILTIN)],
                "`{BUILTIN}` is the bundled corpus; choose another --name"
            );
            let (corpus, license) = (Some(&*name), license.as_deref());
            let importer = Importer {
                store: &store,
                flags: build.flags()?,
                limits: build.limits(),
                reuse: true,
                patient: true,
                corpus,
                license,
            };
            let imported = importer.import(&programs, &mut engines).await?;
            engines.stop().await;
            let mut runnable = imported.programs.len();
            for (program, reason) in imported
                .programs
                .iter()
                .filter_map(|program| Some((&program.name, program.not_runnable.as_ref()?)))
            {
                eprintln!("{}", printable(&format!("{program} is not runnable: {reason}")));
                runnable -= 1;
            }
            let (added, skipped) = (imported.programs.len(), imported.skipped);
            print_line(&format!(
                "Corpus {name}: {added} added, {runnable} of them runnable, {skipped} could not be imported"
            ))
        }
        CorpusCommand::List { name: None } => {
            // The bundled corpus is there before any of it has been imported.
            let bundled = phasemill_corpus::builtin(None)?.len();
            let query = format!(
                "SELECT '{BUILTIN}' AS corpus, {bundled} AS programs, {bundled} AS runnable UNION ALL \
                 (SELECT corpus, count(*), count(*) FILTER (WHERE runnable) FROM programs, unnest(corpora) AS corpus \
                 WHERE corpus <> '{BUILTIN}' GROUP BY 1 ORDER BY 1)"
            );
            Table::print_query(&store, &query, false).await
        }
        CorpusCommand::List { name: Some(name) } => {
            if name == BUILTIN {
                let importer = Importer {
                    store: &store,
                    flags: Vec::new(),
                    limits: Default::default(),
                    reuse: true,
                    patient: true,
                    corpus: None,
                    license: None,
                };
                importer.import(&[BUILTIN.into()], &mut engines).await?;
                engines.stop().await;
            }
            ensure!(store.has_corpus(&name).await?, "there is no corpus called `{name}`");
            let query = format!(
                "SELECT name, id, runnable, ir_count, license, reason FROM programs WHERE {} = ANY (corpora) ORDER BY name",
                sql_string(&name)
            );
            Table::print_query(&store, &query, false).await
        }
    }
}
