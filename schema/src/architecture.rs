//! The instruction sets that a program may be for. Only the first is ever run.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    VariantNames,
)]
#[strum(serialize_all = "lowercase")]
pub enum Architecture {
    #[default]
    #[strum(serialize = "x86-64")]
    X86,
    Aarch64,
    Riscv64,
    Wasm32,
    /// For OpenCL kernels. It has passes and source, and no code generator.
    Spir64,
}

impl Architecture {
    /// The one triple that its programs are stored with.
    pub fn triple(self) -> &'static str {
        match self {
            Self::X86 => crate::TARGET,
            Self::Aarch64 => "aarch64-unknown-linux-gnu",
            Self::Riscv64 => "riscv64-unknown-linux-gnu",
            Self::Wasm32 => "wasm32-unknown-wasi",
            Self::Spir64 => "spir64-unknown-unknown",
        }
    }

    /// The processor and features of functions that name none.
    pub fn baseline(self) -> (&'static str, &'static str) {
        match self {
            Self::X86 => (crate::TARGET_CPU, ""),
            Self::Aarch64 => ("generic", ""),
            Self::Riscv64 => ("generic-rv64", "+m,+a,+f,+d,+c"),
            Self::Wasm32 => ("generic", "+multivalue"),
            Self::Spir64 => ("", ""),
        }
    }

    /// There is none for a system whose calling convention or object files differ from those of [`Self::triple`].
    pub fn of(triple: &str) -> Option<Self> {
        let has = |words: &[&str]| words.iter().any(|word| triple.contains(word));
        let is_elf = !has(&["apple", "darwin", "windows", "uefi", "ilp32"]);
        match triple.split('-').next()? {
            "x86_64" if has(&["linux"]) && !triple.ends_with("x32") => Some(Self::X86),
            "aarch64" | "arm64" if is_elf => Some(Self::Aarch64),
            "riscv64" => Some(Self::Riscv64),
            "wasm32" => Some(Self::Wasm32),
            "spir64" => Some(Self::Spir64),
            _ => None,
        }
    }
}
