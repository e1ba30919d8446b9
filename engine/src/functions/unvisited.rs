//! Follows the blocks that the start state never enters through the passes, so that they need no code.
//!
//! Much of a typical function is never run, and compiling it would cost more than the passes do. This is only
//! a guess: such a block becomes a trap, and an episode that runs into one is left to the reference path.

use rustc_hash::FxHashSet;

use crate::llvm::{Listing, Value};

/// The unvisited blocks of a body that a pass is about to change, by numbers that LLVM does not reuse.
#[derive(Default)]
pub struct Unvisited(FxHashSet<u32>);

impl Unvisited {
    /// `unvisited` has a flag for each block, or is empty.
    pub fn before(function: Value, unvisited: &[bool]) -> Self {
        let blocks = function.blocks().zip(unvisited);
        Self(blocks.filter(|(_, unvisited)| **unvisited).map(|(block, _)| block.block_number()).collect())
    }

    /// The flags for the body that the pass has left: the same blocks, and those that only they lead to.
    pub fn after(&self, listing: &Listing) -> Box<[bool]> {
        if self.0.is_empty() {
            return Box::default();
        }
        let mut unvisited = vec![true; listing.blocks().len()];
        let mut pending = vec![0];
        while let Some(block) = pending.pop() {
            if unvisited[block]
                && (block == 0 || !self.0.contains(&listing.block_values()[block].block_number()))
            {
                unvisited[block] = false;
                pending.extend(listing.successors(block));
            }
        }
        unvisited.into()
    }
}
