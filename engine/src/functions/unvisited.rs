//! Follows the blocks that the start state never enters through the passes, so that they need no code.
//!
//! Much of a typical function is never run, and compiling it would cost more than the passes do. This is only
//! a guess: such a block becomes a trap, and an episode that runs into one is left to the reference path.

use rustc_hash::FxHashMap;

use crate::llvm::{Listing, Value};

/// Whether each block is unvisited, in a body that a pass is about to change, by numbers that LLVM does not reuse.
pub struct Unvisited(FxHashMap<u32, bool>);

impl Unvisited {
    /// `unvisited` has a flag for each block, or is empty.
    pub fn before(function: Value, unvisited: &[bool]) -> Self {
        Self(function.blocks().map(Value::block_number).zip(unvisited.iter().copied()).collect())
    }

    /// The flags for the body that the pass has left: the same blocks, and those that only they lead to.
    pub fn after(&self, listing: &Listing) -> Box<[bool]> {
        if self.0.is_empty() {
            return Box::default();
        }
        let known: Vec<_> =
            listing.block_values().iter().map(|block| self.0.get(&block.block_number()).copied()).collect();
        // A new block is like those that it leads to.
        let leads_nowhere =
            |block| listing.successors(block).map(|next| known[next] == Some(true)).min() == Some(true);
        let avoided = |block: usize| known[block].unwrap_or_else(|| leads_nowhere(block));
        let mut unvisited = vec![true; known.len()];
        let mut pending = vec![0];
        while let Some(block) = pending.pop() {
            if std::mem::replace(&mut unvisited[block], false) {
                // adce sends a branch that does not matter down either side, so one may be the only way on.
                let forced = listing.successors(block).all(avoided);
                pending.extend(listing.successors(block).filter(|next| forced || !avoided(*next)));
            }
        }
        unvisited.into()
    }
}
