//! What can be measured of a state, and the values measured.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

use crate::id::CodeId;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    VariantArray,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Observation {
    IrCount,
    TextSize,
    Executed,
    EstCycles,
    Runtime,
    Autophase,
    Instcount,
    Profile,
    FunctionProfile,
    FunctionCycles,
    Probe,
    Ir,
    Guards,
}

impl Observation {
    /// Whether it is one number whose fall can be a reward. Costs are measured after the finish.
    pub fn is_cost(self) -> bool {
        matches!(self, Self::IrCount | Self::TextSize | Self::Executed | Self::EstCycles | Self::Runtime)
    }

    pub fn runs_program(self) -> bool {
        matches!(
            self,
            Self::Executed
                | Self::EstCycles
                | Self::Runtime
                | Self::Profile
                | Self::FunctionProfile
                | Self::FunctionCycles
                | Self::Guards
        )
    }
}

/// Bytes in an object file, without the padding between functions and without unwind tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub text: u64,
    pub data: u64,
    pub bss: u64,
}

/// How often a run reached a guard of the speculative actions, and how often it then left the optimistic version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guards {
    pub executed: u64,
    pub failed: u64,
}

/// The counters of a profile that are not zero, by rising index. [`crate::features`] names them.
pub type Profile = Vec<(u16, u64)>;

/// How long some machine code ran, in turn with the program's start state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    pub code: CodeId,
    /// Its time as a multiple of the start state's.
    pub relative: f64,
    pub start_nanoseconds: u64,
    /// Its own runs, in nanoseconds on `host`.
    pub samples: Vec<u64>,
    /// Half the width of the 95% interval of `relative`, as a share of it.
    pub spread: f64,
    pub host: String,
}

impl Timing {
    pub fn nanoseconds(&self) -> u64 {
        (self.relative * self.start_nanoseconds as f64).round() as u64
    }
}

/// The actions that would change a state, by number, each with the instructions that it would add. One
/// that would fail has no such figure.
pub type Probe = Vec<(u16, Option<i64>)>;

/// A state's observations. Those that were not asked for are `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measurements {
    pub ir_count: u64,
    pub size: Option<Size>,
    pub executed: Option<u64>,
    pub est_cycles: Option<u64>,
    pub runtime: Option<Timing>,
    pub autophase: Option<Vec<u32>>,
    pub instcount: Option<Vec<u32>>,
    pub profile: Option<Profile>,
    /// The functions that ran, in the module's order.
    pub function_profile: Option<Vec<(String, Profile)>>,
    /// Their parts of `est_cycles`, and so after the finish.
    pub function_cycles: Option<BTreeMap<String, u64>>,
    pub probe: Option<Probe>,
    pub ir: Option<String>,
    pub guards: Option<Guards>,
}

impl Measurements {
    pub fn cost(&self, cost: Observation) -> Option<u64> {
        match cost {
            Observation::IrCount => Some(self.ir_count),
            Observation::TextSize => self.size.map(|size| size.text),
            Observation::Executed => self.executed,
            Observation::EstCycles => self.est_cycles,
            Observation::Runtime => self.runtime.as_ref().map(Timing::nanoseconds),
            _ => None,
        }
    }
}
