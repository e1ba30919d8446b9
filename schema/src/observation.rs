//! What can be measured of a state, and the values measured.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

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
    Autophase,
    Instcount,
    Profile,
    FunctionProfile,
}

impl Observation {
    /// Whether it is one number whose fall can be a reward. Costs are measured after the finish.
    pub fn is_cost(self) -> bool {
        matches!(self, Self::IrCount | Self::TextSize | Self::Executed | Self::EstCycles)
    }

    pub fn runs_program(self) -> bool {
        matches!(self, Self::Executed | Self::EstCycles | Self::Profile | Self::FunctionProfile)
    }
}

/// Bytes in an object file, without the padding between functions and without unwind tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub text: u64,
    pub data: u64,
    pub bss: u64,
}

/// The counters of a profile that are not zero, by rising index. [`crate::features`] names them.
pub type Profile = Vec<(u16, u64)>;

/// A state's observations. Those that were not asked for are `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measurements {
    pub ir_count: u64,
    pub size: Option<Size>,
    pub executed: Option<u64>,
    pub est_cycles: Option<u64>,
    pub autophase: Option<Vec<u32>>,
    pub instcount: Option<Vec<u32>>,
    pub profile: Option<Profile>,
    /// The functions that ran, in the module's order.
    pub function_profile: Option<Vec<(String, Profile)>>,
}

impl Measurements {
    pub fn cost(&self, cost: Observation) -> Option<u64> {
        match cost {
            Observation::IrCount => Some(self.ir_count),
            Observation::TextSize => self.size.map(|size| size.text),
            Observation::Executed => self.executed,
            Observation::EstCycles => self.est_cycles,
            _ => None,
        }
    }
}
