//! The settings of the policies that search, and what a search yields. docs/tune.md describes them.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::action::{Action, Space};
use crate::id::StateId;
use crate::observation::Observation;
use crate::outcome::Failure;
use crate::pipeline::{Form, Pass};

/// The most evaluations in one search. A worker holds them all until it has ended.
pub const MAX_EVALUATIONS: u32 = 1_000_000;

/// RabbitMQ takes back a message that has been held for 30 minutes, and a job may wait behind another.
const MAX_SECONDS: f64 = 600.0;

/// What a policy needs beside the rest of the config.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Search {
    /// The actions of each episode.
    List(Vec<Vec<u16>>),
    /// Without an epsilon, it never explores, and ends when no action lowers the cost.
    Greedy {
        epsilon: Option<f64>,
    },
    Beam {
        width: u16,
    },
    Genetic {
        population: u16,
        generations: u16,
    },
    Tune(Tuning),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    /// For each program, over both rounds.
    pub budget: Budget,
    /// Where the search starts, and what it has to beat.
    pub baseline: Vec<u16>,
    /// How many winners a second round tries on every program. With none, there is no second round.
    pub share: u16,
    /// Whether to add random actions to the baseline and learn nothing, for comparison.
    pub random: bool,
    /// Whether a function may get an order of its own.
    #[serde(default)]
    pub by_function: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Budget {
    /// Of the engines' CPU time, with that of the programs that they run.
    Seconds(f64),
    Evaluations(u32),
}

impl FromStr for Budget {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let number = number.trim().replace('_', "");
        let time = |unit: f64| {
            let seconds = number.parse::<f64>().ok().map(|number| number * unit);
            seconds.filter(|seconds| (0.001..=MAX_SECONDS).contains(seconds)).map(Self::Seconds)
        };
        let budget = match unit {
            "ms" => time(0.001),
            "s" | "sec" | "second" | "seconds" => time(1.0),
            "m" | "min" | "minute" | "minutes" => time(60.0),
            "e" | "evals" | "evaluations" => number
                .parse()
                .ok()
                .filter(|count| (1..=MAX_EVALUATIONS).contains(count))
                .map(Self::Evaluations),
            _ => None,
        };
        budget.ok_or(
            "expected CPU time up to 10m, such as 60s or 5m, or a count up to a million, such as 2000evals",
        )
    }
}

/// What an engine needs to search for an order of each function's own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ordering {
    pub actions: Vec<Action>,
    /// Those that may be picked, and those of them to favour at first.
    pub choices: Vec<u16>,
    pub likely: Vec<u16>,
    /// `ir-count` or `text-size`.
    pub reward: Observation,
    /// The code generator's.
    pub level: u8,
    pub seed: u64,
    /// What has been found so far, for an engine that is new to the search.
    pub earlier: Vec<Order>,
}

/// Actions for one function alone, and how much they lower its cost.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub function: String,
    pub actions: Vec<u16>,
    pub gain: u64,
}

/// Where an engine's search for orders stands.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ordered {
    pub orders: Vec<Order>,
    /// The module defines just one function.
    pub is_lone: bool,
    /// Going on would find nothing more.
    pub is_spent: bool,
}

/// The pipeline of one step that applies all of `orders`, whose actions are those of `space`.
pub fn own_step(space: &Space, orders: &[Order]) -> String {
    let name = |action: &u16| {
        let name = space.actions[usize::from(*action)].name.clone();
        Form::Pass(Pass { name, parameters: None, nested: None })
    };
    let only = |Order { function, actions, .. }: &Order| Form::Only {
        function: function.clone(),
        body: actions.iter().map(name).collect(),
    };
    Form::Repeat { rounds: 1, body: orders.iter().map(only).collect() }.to_string()
}

/// What stands for such a step where there is no room for it.
pub const OWN_STEP: &str = "only(...)";

/// The name of a step, or [`OWN_STEP`].
pub fn brief(name: &str) -> &str {
    if name.starts_with("repeat(1,only(") { OWN_STEP } else { name }
}

/// A sequence that a search tried from a program's start, with only its last state measured.
#[derive(Clone, Debug, PartialEq)]
pub struct Tried {
    pub actions: Vec<u16>,
    pub observation: Observation,
    /// The state and its cost.
    pub outcome: Result<(StateId, u64), Failure>,
}

/// What the search for one episode leaves beside that episode.
#[derive(Debug, Default)]
pub struct Searched {
    pub episode: u32,
    /// With which each step's action was chosen, where that is known.
    pub probabilities: Vec<Option<f64>>,
    pub tried: Vec<Tried>,
}

/// Where the tuning of one program stands after a round.
#[derive(Clone, Debug, Default)]
pub struct Tuned {
    /// There is none if the baseline fails.
    pub baseline_cost: Option<u64>,
    /// There is none if the start state fails too.
    pub best: Option<(StateId, u64)>,
    pub actions: Vec<u16>,
    /// The pipelines of the program's own steps, which are numbered on from the run's actions.
    pub own_steps: Vec<String>,
    /// Why the winner's output was not compared with the start state's.
    pub unchecked: Option<String>,
    /// What all rounds so far have used.
    pub evaluations: u64,
    pub cpu_seconds: f64,
    /// The cost after each shared sequence that was tried and did not fail.
    pub shared_costs: Vec<Option<u64>>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_has_a_unit() {
        for (text, seconds) in [("60s", 60.0), (" 1.5 Min", 90.0), ("500ms", 0.5)] {
            assert_eq!(text.parse(), Ok(Budget::Seconds(seconds)));
        }
        assert_eq!("2_000 evals".parse(), Ok(Budget::Evaluations(2000)));
        for text in ["", "60", "s", "0s", "-1s", "11m", "0evals", "1.5evals", "1000001evals", "nans", "1,5s"]
        {
            assert!(text.parse::<Budget>().is_err(), "{text}");
        }
    }
}
