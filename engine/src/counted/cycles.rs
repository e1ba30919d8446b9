//! The cost model behind `est-cycles`, in hundredths of a cycle.

use std::ops::Range;

use crate::llvm::{Listing, Opcode};

pub struct Model;

impl Model {
    /// One byte of `memcpy` and the like.
    pub const BYTE: u64 = 4;

    pub fn of(_listing: &Listing) -> Self {
        Self
    }

    pub fn stretch(&self, listing: &Listing, insts: Range<usize>) -> u64 {
        listing.insts()[insts].iter().map(|inst| if inst.opcode == Opcode::Phi { 0 } else { 30 }).sum()
    }

    pub fn jump(&self, back: bool) -> u64 {
        if back { 50 } else { 0 }
    }
}
