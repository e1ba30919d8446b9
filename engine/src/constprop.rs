//! Constant propagation: replaces each instruction whose operands are all constant by its value, until
//! none is left. It leaves the control flow alone, and removes only what it has folded.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::llvm::{Class, Listing, Passes, Value};

/// `listing` shows `function` as it is now.
pub fn run(passes: &Passes, function: Value, listing: &Listing) {
    let constant = listing
        .insts()
        .iter()
        .filter(|inst| !listing.operands(inst).iter().any(|entry| entry.class().is_local()));
    let mut pending: IndexSet<_, FxBuildHasher> = constant.map(|inst| inst.value).rev().collect();
    passes.with_library(function, |library| {
        while let Some(inst) = pending.pop() {
            let Some(constant) = inst.users().next().and_then(|_| library.fold(inst)) else { continue };
            pending.extend(
                inst.users().filter(|user| *user != inst && matches!(user.class(), Class::Instruction(_))),
            );
            inst.replace_uses_with(constant);
            if library.is_dead(inst) {
                inst.erase_instruction();
            }
        }
    });
}
