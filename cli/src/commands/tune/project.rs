//! Hands a tuning's winners to the user's build: the recipe, and the check that gates it.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use phasemill_schema::action::Action;
use phasemill_schema::config::RunConfig;
use phasemill_schema::pipeline;
use phasemill_services::store::{Progress, Store};

use super::report::{Verdicts, each_winner};
use super::{Args, check};
use crate::output::printable;
use crate::recipe::{self, Entry, Level, Recipe};
use crate::{import, stock};

pub struct Project {
    /// Where the recipe goes, with no link among its folders.
    recipe: Option<PathBuf>,
    check: Option<String>,
    level: Level,
    /// Each program's source files.
    sources: HashMap<String, Vec<PathBuf>>,
}

/// A program's winner, for each of its source files.
pub struct Candidate {
    pub program: String,
    pub files: Vec<PathBuf>,
    pub entry: Entry,
}

impl Project {
    /// There is none unless a recipe or a check was asked for.
    pub fn find(args: &Args, level: Level, config: &RunConfig) -> anyhow::Result<Option<Self>> {
        if args.recipe.is_none() && args.check.is_none() {
            return Ok(None);
        }
        stock::require(stock::OPT)?;
        let (setup, finish) = (&config.measure.setup, &config.measure.finish);
        ensure!(
            setup.opening().is_empty() && finish.is_empty() && setup.level == level.of_code_generator(),
            "a recipe holds no config, so --recipe and --check need a plain one; add --config 0, and choose a \
             processor with --cflags=-march=NAME"
        );
        let (collection, corpora) = import::collect(&args.programs)?;
        if let Some(corpus) = corpora.first() {
            anyhow::bail!("a recipe names source files, and {} is not one", corpus.display());
        }
        let mut sources = HashMap::new();
        for source in collection.sources().1 {
            ensure!(!source.is_builtin(), "a recipe names source files, and {} has none", source.place);
            // One that cannot be read is reported when it is imported.
            sources.insert(source.name.clone(), source.compiled_files().unwrap_or_default());
        }
        ensure!(
            sources.values().any(|files| !files.is_empty()),
            "a recipe names C and C++ files, and these programs have none"
        );
        let recipe = args.recipe.as_deref().map(recipe::place).transpose()?;
        let project = Self { recipe, check: args.check.clone(), level, sources };
        project.earlier().context("--recipe names a file that is there, and is not a recipe")?;
        Ok(Some(project))
    }

    /// The recipe that is there already, if any.
    fn earlier(&self) -> anyhow::Result<Recipe> {
        self.recipe
            .as_deref()
            .filter(|path| path.exists())
            .map_or_else(|| Ok(Recipe::default()), Recipe::read)
    }

    /// Runs the check with the baseline, so that no search is spent on one that cannot pass.
    pub async fn rehearse(&self) -> anyhow::Result<()> {
        let Some(command) = &self.check else { return Ok(()) };
        let files = self.sources.values().flatten().cloned().collect();
        let all =
            Candidate { program: String::new(), files, entry: Entry { level: self.level, passes: None } };
        check::gate(command, &self.earlier()?, &mut [all]).await.map(drop)
    }

    async fn candidates(&self, store: &Store, run: &Progress) -> anyhow::Result<Vec<Candidate>> {
        let (space, mut candidates, mut owners) = (&run.config.space, Vec::new(), BTreeMap::new());
        each_winner(store, run, |winner| {
            let gains = winner.best_cost.zip(winner.baseline_cost).is_some_and(|(best, base)| best < base);
            let mut passes = Vec::new();
            // The baseline's attributes are the one step that stock LLVM lacks, and clang sets those itself.
            for name in winner.passes.iter().filter(|_| gains) {
                match space.number(name).map(usize::from) {
                    Some(place) => {
                        passes.extend(stock::passes(&space.actions[place..=place]).map(pipeline::print))
                    }
                    None => passes.extend(space.pipeline(name)?.iter().map(Action::portable)),
                }
            }
            let mut files = self.sources.get(&winner.program).cloned().unwrap_or_default();
            files.retain(|file| match owners.insert(file.clone(), winner.program.clone()) {
                None => true,
                Some(other) => {
                    let note = format!("{} is also part of {other}, whose winner it gets", file.display());
                    eprintln!("{}", printable(&note));
                    owners.insert(file.clone(), other);
                    false
                }
            });
            // A program that the baseline breaks is left to the build's own flags.
            if winner.baseline_cost.is_some() && !files.is_empty() {
                let entry = Entry { level: self.level, passes: gains.then(|| pipeline::print(passes)) };
                candidates.push(Candidate { program: winner.program, files, entry });
            }
            Ok(())
        })
        .await?;
        Ok(candidates)
    }

    /// Runs the check, and writes the recipe. Files of an earlier recipe that were not tuned keep their entries.
    pub async fn conclude(&self, store: &Store, run: &Progress) -> anyhow::Result<Verdicts> {
        let mut candidates = self.candidates(store, run).await?;
        let mut recipe = self.earlier()?;
        let verdicts = match &self.check {
            Some(command) => check::gate(command, &recipe, &mut candidates).await?,
            None => Verdicts::new(),
        };
        for Candidate { files, entry, .. } in candidates {
            recipe.files.extend(files.into_iter().map(|file| (file, entry.clone())));
        }
        self.recipe.iter().try_for_each(|path| recipe.write(path))?;
        Ok(verdicts)
    }

    pub fn advise(self) {
        let Some(path) = self.recipe else { return };
        let is_found = |file: &PathBuf| recipe::above(file).as_deref() == Some(Path::new(&path));
        let setting = match self.sources.values().flatten().all(is_found) {
            true => String::new(),
            false => format!("{}={} ", recipe::VARIABLE, stock::quote(&path.to_string_lossy())),
        };
        let advice = format!(
            "Wrote {}. Build with: {setting}make CC='phasemill cc' CXX='phasemill c++'",
            path.display()
        );
        eprintln!("{}", printable(&advice));
    }
}
