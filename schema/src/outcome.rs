//! What evaluating episodes yields. A compiler failure is one of these results, never an error.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use strum::{Display, EnumString, IntoStaticStr};

use crate::id::StateId;
use crate::observation::Measurements;

/// Why a step failed. A step that did not has the status `ok`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    PassCrash,
    PassTimeout,
    OutOfMemory,
    InvalidIr,
    BuildFailed,
    RunCrash,
    RunTimeout,
    WrongOutput,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{status}: {detail}")]
pub struct Failure {
    pub status: Status,
    /// One line, the same wherever the failure repeats.
    pub detail: String,
}

impl Failure {
    pub fn new(status: Status, detail: impl AsRef<str>) -> Self {
        let line = detail.as_ref().trim().lines().next().unwrap_or_default();
        Self { status, detail: line.chars().filter(|c| !c.is_control()).take(300).collect() }
    }
}

/// How far one episode got, from the end of its past.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    /// The state after each step that succeeded.
    pub states: Vec<StateId>,
    /// What ended the episode at the step after those.
    pub failure: Option<Failure>,
    /// What its nondeterministic actions changed, by step (from 1).
    pub patches: Vec<(u16, Patch)>,
}

/// Code that a nondeterministic action gave.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Patch {
    /// A place among the module's definitions. With one, the bytes are edits to that function, in the
    /// engine's format. Without, they are the bitcode of the whole module.
    pub function: Option<u32>,
    pub bytes: ByteBuf,
}

impl Patch {
    pub fn of_step(patches: &[(u16, Self)], step: u16) -> Vec<Self> {
        patches.iter().filter(|(at, _)| *at == step).map(|(_, patch)| patch.clone()).collect()
    }
}

/// Episodes of one program, with all that they refer to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// By episode number.
    pub traces: BTreeMap<u32, Trace>,
    pub states: BTreeMap<StateId, Measurements>,
}

impl Report {
    pub fn absorb(&mut self, other: Self) {
        self.traces.extend(other.traces);
        self.states.extend(other.states);
    }
}
