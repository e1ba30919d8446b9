//! A program: an unoptimised module and, if it can run, how.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::Toolchain;
use crate::architecture::Architecture;
use crate::config::Limits;
use crate::id::{ProgramId, StateId, digest};

/// The most bytes of a program's modules and inputs together.
pub const MAX_PROGRAM_BYTES: u64 = 256 << 20;

/// Two reasons why a program is not runnable that tell of no fault.
pub const NO_MAIN: &str = "it has no main function";
pub const ONE_FUNCTION: &str = "it is one function of a module";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    pub id: ProgramId,
    pub module: StartModule,
    pub inputs: Inputs,
    pub standing: Standing,
}

impl Program {
    /// It takes the inputs of `draft`, and leaves there what loading has shown.
    pub fn new(loaded: Loaded, draft: &mut Draft, toolchain: &Toolchain) -> Self {
        let Loaded { module, architecture, obstacle } = loaded;
        (draft.architecture, draft.obstacle) = (Some(architecture), draft.obstacle.take().or(obstacle));
        let id = ProgramId::of(toolchain, module.state, &draft.inputs, &draft.expected);
        let standing = draft.obstacle.clone().map_or(Standing::Untried, Standing::NotRunnable);
        Self { id, module, inputs: std::mem::take(&mut draft.inputs), standing }
    }
}

/// Whether a program can run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Standing {
    Runnable(Reference),
    NotRunnable(String),
    /// It runs for long, and nothing has needed to wait for it yet.
    Untried,
}

impl Standing {
    pub fn reference(&self) -> Option<&Reference> {
        if let Self::Runnable(reference) = self { Some(reference) } else { None }
    }

    pub fn obstacle(&self) -> Option<&String> {
        if let Self::NotRunnable(reason) = self { Some(reason) } else { None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StartModule {
    pub bitcode: ByteBuf,
    pub state: StateId,
    pub ir_count: u64,
}

/// A program as it was found, before an engine has looked at it.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    /// IR text or bitcode, by file name.
    pub modules: Vec<(String, ByteBuf)>,
    pub inputs: Inputs,
    pub expected: Expected,
    /// Why it cannot run, if that is already clear.
    pub obstacle: Option<String>,
    /// What it has to be for. Loading it fills this in.
    pub architecture: Option<Architecture>,
}

/// What an engine makes of a program's modules, or of one of its functions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Loaded {
    pub module: StartModule,
    pub architecture: Architecture,
    /// Why it cannot run, if that is clear without a trial.
    pub obstacle: Option<String>,
}

/// All that a running program can see.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    pub args: Vec<String>,
    pub stdin: ByteBuf,
    /// By path, relative to the program's working folder.
    pub files: BTreeMap<String, ByteBuf>,
    /// Shared libraries, by the names that the dynamic loader knows, such as `libz.so.1`.
    pub libraries: Vec<String>,
}

/// What a program's author says that it does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Expected {
    pub stdout: Option<ByteBuf>,
    pub exit_code: u8,
}

/// The code with which an expected output in the LLVM test suite's form ends, as `exit N`.
pub fn exit_code_in(expected: &str) -> Option<u8> {
    expected.trim_end().rsplit_once("exit ")?.1.parse().ok()
}

/// Whether an expected output is only an MD5 digest, as the test suite has for long outputs.
pub fn is_output_digest(expected: &str) -> bool {
    let words: Vec<_> = expected.split_whitespace().take(4).collect();
    matches!(words[..], [digest] | [digest, "exit", _] if digest.len() == 32 && u128::from_str_radix(digest, 16).is_ok())
}

/// What the start state did at import. Every other state has to behave the same.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    pub behaviour: Behaviour,
    pub executed: u64,
    /// Its two runs gave the same output from different counts.
    pub noisy: bool,
    /// What it does depends on where its stack frames lie.
    pub sees_stack: bool,
    pub cpu_seconds: f64,
    /// Functions that run long enough to repay an optimising code generator.
    pub hot_functions: Vec<String>,
}

/// The visible result of a run that ended by itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Behaviour {
    pub exit_code: u8,
    pub stdout_bytes: u64,
    /// Hexadecimal digests of standard output, and of the files that the run wrote or removed.
    pub stdout: String,
    pub files: String,
}

impl Reference {
    /// How long a state may run: no order of passes slows a correct program fiftyfold.
    pub fn time_limit(&self, limits: &Limits) -> Duration {
        Duration::from_secs_f64(limits.run_seconds.min(0.25 + 50.0 * self.cpu_seconds))
    }
}

impl ProgramId {
    /// The id of this program with `state` for its start.
    pub fn derived(self, state: StateId) -> Self {
        Self(digest([self.0, state.0].map(u128::to_le_bytes)))
    }

    pub fn of(toolchain: &Toolchain, state: StateId, inputs: &Inputs, expected: &Expected) -> Self {
        let files = inputs.files.iter().flat_map(|(path, content)| [path.as_bytes(), content]);
        let parts = [
            digest([toolchain.to_string()]),
            state.0,
            digest(&inputs.args),
            digest([&inputs.stdin]),
            digest(files),
            digest(&inputs.libraries),
            digest(&expected.stdout),
            expected.exit_code.into(),
        ];
        Self(digest(parts.map(u128::to_le_bytes)))
    }
}
