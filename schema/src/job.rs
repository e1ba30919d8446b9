//! The message that a coordinator sends to workers.

use serde::{Deserialize, Serialize};

/// Many episodes of one program. Postgres knows the job's run and program, and whether it is still due.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: i64,
    pub episodes: Vec<Episode>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Episode {
    /// From 0, for each program of a run.
    pub number: u32,
    /// Numbers in the run's action space.
    pub actions: Vec<u16>,
}
