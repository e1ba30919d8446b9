//! What a supervisor and its engine child say to each other, over the child's standard input and output.
//!
//! Each message is a 32-bit little-endian length and then that many bytes of [`crate::wire`]. A request is
//! answered by any number of [`Response::Partial`] and then one other response.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use strum::{Display, EnumString, VariantNames};

use crate::action::Action;
use crate::activity::Attempt;
use crate::architecture::Architecture;
use crate::config::{Limits, Measure};
use crate::job::Episode;
use crate::observation::Measurements;
use crate::outcome::{Failure, Patch, Report};
use crate::program::{Expected, Inputs, Loaded, Program, Reference, StartModule};
use crate::search::{Ordered, Ordering};

/// One of the places in which an engine keeps a program.
pub type Slot = usize;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Links and cleans modules, each given by file name and as IR text or bitcode. Answered by `Loaded`.
    Load(Vec<(String, ByteBuf)>, Option<Architecture>),
    /// Makes a module of each function that some bitcode defines. Answered by `Split`.
    Split(ByteBuf),
    /// Runs a start module twice. Unless `patient`, it gives up on one that runs long. Answered by `Tried`.
    Trial { bitcode: ByteBuf, inputs: Inputs, expected: Expected, limits: Limits, patient: bool },
    /// Parses an action's pipeline. Answered by `Done`.
    Check(Action),
    /// Puts a program in a slot, in place of all that is known of the one there. Answered by `Done`.
    Open(Slot, Arc<Program>),
    /// Answered by `Done`, after the reports.
    Evaluate(Slot, Evaluation),
    /// Answered by `Replayed`.
    Replay(Slot, Replay),
    /// Takes one turn of a search from the program's start. The first one sets it up. Answered by `Ordered`.
    Order(Slot, Ordering),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
    Loaded(Loaded),
    /// Each function's name, and its module or the reason why it has none.
    Split(Vec<(String, Result<Loaded, String>)>),
    Tried(Option<Reference>),
    Partial(Report),
    Replayed(Result<Box<Replayed>, Failure>),
    /// There is nothing if this program's functions cannot be worked on apart.
    Ordered(Option<Ordered>),
    Done,
    /// The request cannot be served, for this reason. That is never a step's result.
    Refused(String),
}

/// Attempts that have already ended two engines. They are not made again, and fail as given.
pub type Fatal = Vec<(Attempt, Failure)>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Evaluation {
    pub route: Route,
    pub actions: Vec<Action>,
    pub episodes: Vec<Episode>,
    pub measure: Measure,
    pub fatal: Fatal,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Route {
    /// The fast path. It leaves out of its report every episode that fails or that it cannot do exactly.
    Functions,
    /// The reference path. It reports every episode.
    Modules,
    /// The same, but it measures only the state at which each episode ends.
    Ends,
}

/// One sequence of steps, of which only the last state is measured.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replay {
    pub steps: Vec<ReplayStep>,
    pub measure: Measure,
    pub emit: Option<Format>,
    pub fatal: Fatal,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ReplayStep {
    Apply(Action),
    /// Stands in for a nondeterministic action with the code that it once gave.
    Restore(Vec<Patch>),
}

impl ReplayStep {
    /// Goes straight to a state that an earlier replay of the same program gave.
    pub fn to(state: &StartModule) -> Self {
        Self::Restore(vec![Patch { function: None, bytes: state.bitcode.clone() }])
    }

    /// The steps that repeat `history` exactly, given the patches of its trace.
    pub fn along(actions: &[Action], history: &[u16], patches: &[(u16, Patch)]) -> Vec<Self> {
        let steps = (1..).zip(history).map(|(step, number)| match &actions[usize::from(*number)] {
            action if action.deterministic => Self::Apply(action.clone()),
            _ => Self::Restore(Patch::of_step(patches, step)),
        });
        steps.collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replayed {
    /// The state, in a form from which other steps can start.
    pub module: StartModule,
    /// For each step, whether it led to another state.
    pub changed: Vec<bool>,
    pub measurements: Result<Measurements, Failure>,
    pub emitted: Option<ByteBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Format {
    Ll,
    Bc,
    Obj,
    C,
    OpenCl,
    /// Whichever of those two suits the program's target.
    Source,
}

impl Format {
    pub fn is_binary(self) -> bool {
        matches!(self, Self::Bc | Self::Obj)
    }
}
