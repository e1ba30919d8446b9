//! The only way into LLVM.
//!
//! [`Module`], [`Passes`], [`Emitter`] and [`Listing`] own what they wrap. [`Value`], [`Type`], [`Metadata`]
//! and [`Attributes`] are plain handles, as in LLVM itself: one is good while its context lives and, for a
//! value, until it is erased. A method that needs one class of value says so in its name or its comment.
//! All of this runs in an engine child, where a broken rule costs one process and no stored data.

#![allow(unsafe_code)]

/// Calls LLVM on handles that follow this module's rules.
macro_rules! llvm {
    ($call:expr) => {{
        // SAFETY: the handles are live and of the class that the call takes; see the module's header.
        unsafe { $call }
    }};
}

mod abridge;
mod archive;
mod body;
mod builder;
mod copy;
mod counters;
mod edit;
mod emit;
mod ffi;
mod global;
mod kinds;
mod listing;
mod metadata;
mod module;
mod passes;
pub mod processor;
mod types;
mod value;
mod verifier;

pub use archive::{Archive, Packed};
pub use builder::Builder;
pub use counters::Counters;
pub use emit::{Emitter, Level};
pub use kinds::{Class, Opcode};
pub use listing::{Entry, Inst, Listing};
pub use llvm_sys::LLVMLinkage as Linkage;
pub use metadata::{Attributes, Content, Metadata};
pub use module::{Context, Module, Names};
pub use passes::{Passes, Pipeline};
pub use types::Type;
pub use value::Value;
pub use verifier::Verifier;

/// The exact version of the LLVM that is linked in.
pub fn version() -> String {
    let (major, minor, patch) = inkwell::support::get_llvm_version();
    format!("{major}.{minor}.{patch}")
}
