//! Everything that decides a run's rows. It is stored with the run, as JSON.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use crate::TARGET_CPU;
use crate::action::{Action, ActionError, Baselines, Space, TARGETING};
use crate::observation::Observation;
use crate::pipeline::{Form, Pass};
use crate::search::{Search, Tuning};

/// The most steps in an episode.
pub const MAX_LENGTH: u16 = 10_000;

/// The most episodes of one program in one run.
pub const MAX_EPISODES: u32 = 2_000_000_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunConfig {
    pub episodes: u32,
    pub length: u16,
    pub seed: u64,
    pub policy: Policy,
    pub space: Space,
    /// Actions that the policy never picks. The others keep their numbers.
    pub without: BTreeSet<String>,
    pub reward: Observation,
    pub measure: Measure,
    pub baselines: Baselines,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub search: Option<Search>,
    /// Whether a search stores only its winner, and the evaluations that failed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub winners_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display, EnumString, VariantNames)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Policy {
    /// Each step picks any action, uniformly.
    Random,
    /// Each step picks, uniformly, an action that the episode has not used.
    NoRepeat,
    /// Clients open episodes and choose their actions, through SQL.
    Agent,
    /// Each episode is one of the sequences that the user gave.
    List,
    /// There is an episode for every sequence of the run's length.
    Exhaustive,
    /// Each step takes the action that lowers the cost the most, until none does.
    Greedy,
    /// Each step takes the action with the lowest cost, or by some chance any action.
    EpsilonGreedy,
    Beam,
    Genetic,
    /// The search of `phasemill tune`. It stores evaluations and winners, and no episodes.
    Tune,
}

/// How states are reached and measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measure {
    /// In a run this includes the reward.
    pub observe: BTreeSet<Observation>,
    /// Applied to a copy of each state. Costs are measured after it, and features before.
    pub finish: Vec<Action>,
    pub limits: Limits,
    /// False keeps to the reference path and reads no cache.
    pub reuse: bool,
    #[serde(default)]
    pub setup: Setup,
}

/// What a program is compiled for, and what is done to it first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    /// The code generator's level, from 0 to 3, for `text-size` and `runtime`.
    pub level: u8,
    pub cpu: String,
    /// Each with its sign, as in `+avx2`.
    pub features: Vec<String>,
    /// Applied before the first step. A run's programs are stored as these and the target have left them.
    pub before: Vec<Action>,
}

impl Default for Setup {
    fn default() -> Self {
        Self { level: 2, cpu: TARGET_CPU.to_owned(), features: Vec::new(), before: Vec::new() }
    }
}

impl Setup {
    /// The action that sets the target. With the plain one, a program keeps what it was compiled with.
    pub fn target(&self) -> Option<Action> {
        let parameters = Some([std::slice::from_ref(&self.cpu), &self.features].concat().join(";"));
        let pass = Pass { name: TARGETING.to_owned(), parameters, nested: None };
        let is_plain = self.cpu == TARGET_CPU && self.features.is_empty();
        (!is_plain).then(|| Action::new(pass.to_string(), &[Form::Pass(pass)]))
    }

    /// The steps from an imported program to its start state.
    pub fn opening(&self) -> Vec<Action> {
        self.target().into_iter().chain(self.before.iter().cloned()).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// CPU seconds for one action, or for one code generation.
    pub pass_seconds: f64,
    /// Resident memory of the process that runs LLVM.
    pub pass_memory_mib: u64,
    /// CPU seconds for one run of a program. See also [`crate::program::Reference::time_limit`].
    pub run_seconds: f64,
    /// The heap of a running program.
    pub run_memory_mib: u64,
    /// A running program's standard output, and all that it writes to files.
    pub output_mib: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            pass_seconds: 120.0,
            pass_memory_mib: 4096,
            run_seconds: 10.0,
            run_memory_mib: 1024,
            output_mib: 64,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error(transparent)]
    Action(#[from] ActionError),
    #[error(
        "`{0}` is not a cost, so it cannot be the reward; use ir-count, text-size, executed, est-cycles or runtime"
    )]
    NotACost(Observation),
    #[error("--without leaves no action to pick")]
    NoActions,
    #[error("the no-repeat policy cannot fill {length} steps from {actions} actions")]
    TooFewActions { length: u16, actions: usize },
}

impl RunConfig {
    /// The numbers of the actions that the policy picks from.
    pub fn choices(&self) -> Vec<u16> {
        let numbered = (0..).zip(&self.space.actions);
        numbered.filter(|(_, action)| !self.without.contains(&action.name)).map(|(index, _)| index).collect()
    }

    /// The search that workers make for each episode, if its actions are not known beforehand.
    pub fn searching(&self) -> Option<&Search> {
        self.search.as_ref().filter(|search| !matches!(search, Search::List(_)))
    }

    /// Whether an action may need a program's profile. It has then to be known whether the program can run.
    pub fn profiles(&self) -> bool {
        self.measure.profiles(&self.space.actions)
    }

    pub fn tuning(&self) -> Option<&Tuning> {
        if let Some(Search::Tune(tuning)) = &self.search { Some(tuning) } else { None }
    }

    /// The most evaluations that finding one episode takes, where no budget decides that.
    pub fn evaluations(&self) -> u64 {
        let sweeps = || self.choices().len() as u64 * u64::from(self.length);
        match self.search {
            Some(Search::Greedy { .. }) => sweeps(),
            Some(Search::Beam { width }) => sweeps() * u64::from(width),
            Some(Search::Genetic { population, generations }) => {
                u64::from(population) * u64::from(generations)
            }
            _ => 0,
        }
    }

    pub fn check(&self) -> Result<(), ConfigError> {
        for name in &self.without {
            self.space.index(name)?;
        }
        let (length, actions) = (self.length, self.choices().len());
        if !self.reward.is_cost() {
            Err(ConfigError::NotACost(self.reward))
        } else if actions == 0 {
            Err(ConfigError::NoActions)
        } else if self.policy == Policy::NoRepeat && usize::from(length) > actions {
            Err(ConfigError::TooFewActions { length, actions })
        } else {
            Ok(())
        }
    }
}

impl Measure {
    /// Observes the state itself, with no finish.
    pub fn plain(observe: impl IntoIterator<Item = Observation>, limits: Limits) -> Self {
        Self {
            observe: observe.into_iter().collect(),
            finish: Vec::new(),
            limits,
            reuse: true,
            setup: Setup::default(),
        }
    }

    pub fn wants(&self, observation: Observation) -> bool {
        self.observe.contains(&observation)
    }

    /// Whether each state has to be put together as a module to be measured.
    pub fn needs_whole_modules(&self) -> bool {
        !self.finish.is_empty() || self.wants(Observation::Runtime) || self.wants(Observation::Ir)
    }

    /// Whether one of `actions`, or of its own, goes by a program's profile.
    pub fn profiles(&self, actions: &[Action]) -> bool {
        actions.iter().chain(&self.setup.before).chain(&self.finish).any(Action::needs_profile)
    }

    /// Whether a run's counts are needed for each function.
    pub fn is_by_function(&self) -> bool {
        self.wants(Observation::FunctionProfile) || self.wants(Observation::FunctionCycles)
    }

    pub fn runs_program(&self) -> bool {
        self.observe.iter().any(|observation| observation.runs_program())
    }
}
