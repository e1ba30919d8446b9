//! LLVM: states, passes, observations, code generation and sandboxed runs. Nothing here uses the network.
//!
//! LLVM aborts and hangs on some inputs, so this crate's entry is [`serve`], the main function of a
//! child process that a supervisor can kill. [`apply_only`] is for a process that stands in for a compiler,
//! and [`exercise`] for a step of the build.
//!
//! `reference` defines what a step is, `modules` evaluates episodes by that definition, and `functions` gets the
//! same results faster.

mod constprop;
mod counted;
mod exercise;
mod expectation;
mod extract;
mod features;
mod functions;
mod identity;
mod import;
mod launcher;
mod linker;
mod llvm;
mod measure;
mod modules;
mod only;
mod patch;
mod reference;
mod sandbox;
mod server;
mod size;
mod source;
mod speculative;
mod target;
mod thread_locals;
mod timing;
mod transform;
mod trial;
mod wasm;
mod watch;

pub use exercise::exercise;
pub use llvm::version as llvm_version;
pub use only::apply_only;
pub use server::serve;
