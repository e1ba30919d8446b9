//! What an engine is doing, kept in a small shared file so that its supervisor can time it and, after a
//! crash, tell which step was at fault.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use strum::FromRepr;

use crate::id::StateId;

/// The file's name in the engine's working folder.
pub const ACTIVITY_FILE: &str = "activity";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, FromRepr)]
#[repr(u32)]
pub enum Stage {
    /// Between steps. A death here is no step's fault.
    Other,
    Pass,
    Finish,
    Build,
}

/// One piece of work that can fail. The per-function path knows no state, and leaves it zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Attempt {
    pub stage: Stage,
    pub state: StateId,
    /// The action's number, for [`Stage::Pass`] and [`Stage::Finish`].
    pub action: u16,
}

/// The content of the file.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Activity {
    state: u128,
    /// Rises with every attempt, so one that stands still shows an attempt that is still going.
    pub sequence: u64,
    stage: u32,
    action: u32,
}

impl Activity {
    pub fn begin(&mut self, Attempt { stage, state, action }: Attempt) {
        *self =
            Self { state: state.0, sequence: self.sequence + 1, stage: stage as u32, action: action.into() };
    }

    pub fn attempt(&self) -> Attempt {
        let stage = Stage::from_repr(self.stage).unwrap_or(Stage::Other);
        Attempt { stage, state: StateId(self.state), action: self.action as u16 }
    }
}
