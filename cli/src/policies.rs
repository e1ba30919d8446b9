//! The options of the policies, and what they make of a run's config.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::{Args, ValueEnum, value_parser};
use phasemill_schema::action::{Action, Space};
use phasemill_schema::config::{MAX_EPISODES, Policy, RunConfig};
use phasemill_schema::search::{MAX_EVALUATIONS, Search};
use phasemill_worker::Engine;

use crate::pipelines::{self, MAX_ACTIONS};

/// A list is part of the config, which every job reads.
const MAX_LISTED_STEPS: usize = 100_000;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Keep {
    All,
    Winners,
}

/// The options that `tune` shares with the policies that search.
#[derive(Args)]
pub struct Searching {
    /// Let a search pick these, though they may change what a program does
    #[arg(long, help_heading = "Search", value_delimiter = ',', value_name = "A,B")]
    allow: Vec<String>,
    /// Which of a search's evaluations are stored; those that failed always are [default: all]
    #[arg(long, help_heading = "Search")]
    keep: Option<Keep>,
}

#[derive(Args)]
pub struct Policies {
    /// For list: a file with one pipeline on each line
    #[arg(long, help_heading = "Search", value_name = "FILE")]
    sequences: Option<PathBuf>,
    /// For epsilon-greedy: the chance that a step picks any action, and not the best [default: 0.1]
    #[arg(long, help_heading = "Search", value_parser = chance)]
    epsilon: Option<f64>,
    /// For beam: the states that are kept at each depth [default: 8]
    #[arg(long, help_heading = "Search", value_parser = value_parser!(u16).range(1..))]
    width: Option<u16>,
    /// For genetic: the sequences in a generation [default: 32]
    #[arg(long, help_heading = "Search", value_parser = value_parser!(u16).range(2..))]
    population: Option<u16>,
    /// For genetic [default: 20]
    #[arg(long, help_heading = "Search", value_parser = value_parser!(u16).range(1..))]
    generations: Option<u16>,
    #[command(flatten)]
    searching: Searching,
}

fn chance(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|chance| (0.0..=1.0).contains(chance)).ok_or("expected a number from 0 to 1")
}

pub fn names(given: &[String]) -> BTreeSet<String> {
    given.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect()
}

/// The number of `action`, which joins the space if it is not there. The space then has another name.
pub fn number(space: &mut Space, action: &Action) -> anyhow::Result<u16> {
    if let Some(known) = space.actions.iter().position(|known| known.name == action.name) {
        return Ok(known as u16);
    }
    ensure!(space.actions.len() < MAX_ACTIONS, "a space has at most {MAX_ACTIONS} actions");
    space.name = format!("{}+", space.name.trim_end_matches('+'));
    space.actions.push(action.clone());
    Ok(space.actions.len() as u16 - 1)
}

async fn read_list(path: &Path, space: &mut Space, engine: &mut Engine) -> anyhow::Result<Vec<Vec<u16>>> {
    let (text, mut list, mut steps) = (phasemill_corpus::read_text(path)?, Vec::new(), 0);
    for (line, text) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        let actions = pipelines::read(space, text, engine).await.with_context(|| format!("line {line}"))?;
        steps += actions.len();
        ensure!(steps <= MAX_LISTED_STEPS, "it has more than {MAX_LISTED_STEPS} steps in all");
        if !actions.is_empty() {
            list.push(actions.iter().map(|action| number(space, action)).collect::<Result<_, _>>()?);
        }
    }
    ensure!(!list.is_empty(), "it has no pipeline");
    Ok(list)
}

impl Searching {
    pub fn allows(&self, action: &Action) -> bool {
        self.allow.iter().any(|name| name.trim() == action.name)
    }

    /// Leaves out what a search must not pick unasked. If it has to be `repeatable`, that is also whatever can give
    /// two results.
    pub fn apply(&self, config: &mut RunConfig, repeatable: bool) -> anyhow::Result<()> {
        for name in names(&self.allow) {
            let action = &config.space.actions[usize::from(config.space.index(&name)?)];
            ensure!(
                action.deterministic || !repeatable,
                "`{name}` is not deterministic, so a winner that had it could not be repeated"
            );
        }
        let is_out = |action: &&Action| {
            !(action.preserves_behaviour || self.allows(action)) || repeatable && !action.deterministic
        };
        config.without.extend(config.space.actions.iter().filter(is_out).map(|action| action.name.clone()));
        config.winners_only = self.keep == Some(Keep::Winners);
        Ok(())
    }
}

impl Policies {
    fn refuse_strays(&self, policy: Policy, has_episodes: bool) -> anyhow::Result<()> {
        use Policy::*;
        let options: [(_, _, &[_]); _] = [
            ("episodes", has_episodes, &[Random, NoRepeat, Agent, EpsilonGreedy, Genetic]),
            ("sequences", self.sequences.is_some(), &[List]),
            ("epsilon", self.epsilon.is_some(), &[EpsilonGreedy]),
            ("width", self.width.is_some(), &[Beam]),
            ("population", self.population.is_some(), &[Genetic]),
            ("generations", self.generations.is_some(), &[Genetic]),
            ("keep", self.searching.keep.is_some(), &[Greedy, EpsilonGreedy, Beam, Genetic]),
            ("allow", !self.searching.allow.is_empty(), &[Exhaustive, Greedy, EpsilonGreedy, Beam, Genetic]),
        ];
        match options.iter().find(|(_, given, takers)| *given && !takers.contains(&policy)) {
            Some((option, ..)) => bail!("--policy {policy} takes no --{option}"),
            None => Ok(()),
        }
    }

    /// Gives `config` its search and its number of episodes.
    pub async fn apply(
        &self,
        config: &mut RunConfig,
        episodes: Option<u32>,
        engine: &mut Engine,
    ) -> anyhow::Result<()> {
        self.refuse_strays(config.policy, episodes.is_some())?;
        let (search, usual) = match config.policy {
            Policy::Tune => bail!("`phasemill tune` starts a run with that policy"),
            Policy::Agent => return Ok(()),
            Policy::Random | Policy::NoRepeat => (None, 100),
            Policy::List => {
                let path = self.sequences.as_ref().context("--policy list needs --sequences FILE")?;
                ensure!(config.without.is_empty(), "--policy list takes no --without");
                let list = read_list(path, &mut config.space, engine).await;
                let list = list.with_context(|| format!("cannot use the sequences in {}", path.display()))?;
                config.length = list.iter().map(Vec::len).max().unwrap_or(1) as u16;
                let count = list.len() as u32;
                (Some(Search::List(list)), count)
            }
            Policy::Exhaustive => {
                self.searching.apply(config, false)?;
                let (actions, length) = (config.choices().len() as u32, config.length);
                let count = actions.checked_pow(length.into()).filter(|count| *count <= MAX_EPISODES);
                let too_many = || {
                    format!(
                        "{actions} actions make more than {MAX_EPISODES} sequences of {length}; lower --length"
                    )
                };
                (None, count.with_context(too_many)?)
            }
            Policy::Greedy => (Some(Search::Greedy { epsilon: None }), 1),
            Policy::EpsilonGreedy => (Some(Search::Greedy { epsilon: self.epsilon.or(Some(0.1)) }), 100),
            Policy::Beam => (Some(Search::Beam { width: self.width.unwrap_or(8) }), 1),
            Policy::Genetic => {
                let (population, generations) =
                    (self.population.unwrap_or(32), self.generations.unwrap_or(20));
                (Some(Search::Genetic { population, generations }), 1)
            }
        };
        (config.search, config.episodes) = (search, episodes.unwrap_or(usual));
        if config.searching().is_some() {
            self.searching.apply(config, true)?;
            let most = config.evaluations();
            ensure!(
                most <= MAX_EVALUATIONS.into(),
                "one search may make {MAX_EVALUATIONS} evaluations, and this could make {most}"
            );
        }
        Ok(())
    }
}
