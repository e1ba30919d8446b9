//! What Phasemill's processes agree on: ids, actions, config and messages. Nothing here does I/O.

pub mod action;
pub mod activity;
pub mod architecture;
pub mod config;
pub mod dice;
pub mod edit;
pub mod engine;
pub mod features;
pub mod id;
pub mod job;
pub mod observation;
pub mod origin;
pub mod outcome;
pub mod pipeline;
pub mod program;
pub mod search;
pub mod wire;

/// Raised whenever a change to state ids, our own actions, an observation, the cost model or the sandbox
/// can change a stored value. With the LLVM version, it decides which workers may serve a run.
pub const ENGINE_VERSION: u32 = 1;

/// The target that programs run on.
pub const TARGET: &str = "x86_64-pc-linux-gnu";

/// The processor assumed for functions that name none.
pub const TARGET_CPU: &str = "x86-64";

/// What besides program, config and actions decides a result. Work goes only to workers that have the same.
#[derive(Clone, Debug, PartialEq)]
pub struct Toolchain {
    pub llvm_version: String,
}

impl std::fmt::Display for Toolchain {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "llvm-{}.engine-{ENGINE_VERSION}.{TARGET}", self.llvm_version)
    }
}
