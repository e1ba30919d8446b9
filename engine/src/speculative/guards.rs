//! Finds a function's guards, and so tells its optimistic version from its fallbacks.
//!
//! The way out of a guard passes a mark: a call of `llvm.sideeffect`, which yields no machine code and which
//! LLVM's passes keep, unlike metadata. A guard is any branch with such a way out and another way on.

use super::Body;
use crate::llvm::{Inst, Listing, Module, Opcode, Value};

const MARK: &str = "llvm.sideeffect";
const NOTE: &str = "phasemill-guard";

#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Movable,
    /// Its guard is never hoisted.
    Pinned,
}

pub struct Guards<'a> {
    listing: &'a Listing,
    /// For each block, whether it has a mark or only jumps towards one.
    exits: Vec<Option<Exit>>,
    /// For each block, whether it ends in a guard.
    guards: Vec<bool>,
}

fn mark(listing: &Listing, inst: &Inst) -> Option<Exit> {
    listing.callee(inst).filter(|callee| callee.name() == MARK.as_bytes())?;
    inst.value.call_note(NOTE).map(|note| if note == b"pinned" { Exit::Pinned } else { Exit::Movable })
}

/// The block to which `block` jumps, if it has no choice.
fn jump(listing: &Listing, block: usize) -> Option<usize> {
    let last = listing.terminator(block);
    listing.successors(block).next().filter(|_| last.opcode == Opcode::Br && last.operands().len() == 1)
}

/// Adds a way out that leads to `fallback`.
pub fn add_exit(module: &Module, function: Value, exit: Exit, fallback: Value) -> Value {
    let block = function.append_block();
    block.set_name(b"deoptimise");
    let builder = module.builder();
    let call = builder.at_end(block).call(module.intrinsic(MARK, &[]), &[]);
    call.mark_cold_call(NOTE, if exit == Exit::Pinned { "pinned" } else { "movable" });
    builder.jump(fallback);
    block
}

impl<'a> Guards<'a> {
    pub fn of(listing: &'a Listing) -> Self {
        let marks = |insts: &[Inst]| insts.iter().find_map(|inst| mark(listing, inst));
        let mut exits: Vec<_> =
            listing.blocks().iter().map(|block| marks(&listing.insts()[block.clone()])).collect();
        let mut settled: Vec<_> = exits.iter().map(Option::is_some).collect();
        if !settled.contains(&true) {
            return Self { listing, exits, guards: settled };
        }
        for first in 0..exits.len() {
            let (mut chain, mut block) = (Vec::new(), Some(first));
            while let Some(next) = block.filter(|block| !std::mem::replace(&mut settled[*block], true)) {
                chain.push(next);
                block = jump(listing, next);
            }
            let exit = block.and_then(|block| exits[block]);
            chain.into_iter().for_each(|block| exits[block] = exit);
        }
        let is_guard = |block| {
            let leaves = || listing.successors(block).map(|to| exits[to].is_some());
            leaves().any(|leaves| leaves) && !leaves().all(|leaves| leaves)
        };
        Self { listing, guards: (0..exits.len()).map(is_guard).collect(), exits }
    }

    pub fn exit(&self, block: usize) -> Option<Exit> {
        self.exits[block]
    }

    pub fn is_guard(&self, block: usize) -> bool {
        self.guards[block]
    }

    /// For each block, whether one of `starts` leads to it while no guard fails.
    pub fn reach(&self, starts: impl IntoIterator<Item = usize>) -> Vec<bool> {
        let (mut reached, mut pending) = (vec![false; self.exits.len()], Vec::from_iter(starts));
        while let Some(block) = pending.pop() {
            if !std::mem::replace(&mut reached[block], true) {
                let is_guard = self.is_guard(block);
                pending.extend(
                    self.listing.successors(block).filter(|to| !is_guard || self.exits[*to].is_none()),
                );
            }
        }
        reached
    }

    /// For each block, whether it is of the optimistic version.
    pub fn optimistic(&self) -> Vec<bool> {
        self.reach([0])
    }
}

/// Removes the code that nothing reaches, and the marks of guards that have been decided.
pub fn drop_unguarded(body: &Body) {
    body.function.erase_unreachable_blocks();
    let listing = Listing::of(body.function);
    let (guards, blocks) = (Guards::of(&listing), 0..listing.blocks().len());
    let mut guarded = vec![false; blocks.len()];
    for to in blocks.filter(|from| guards.is_guard(*from)).flat_map(|from| listing.successors(from)) {
        let mut block = Some(to).filter(|to| guards.exit(*to).is_some());
        while let Some(next) = block.filter(|block| !std::mem::replace(&mut guarded[*block], true)) {
            let insts = &listing.insts()[listing.blocks()[next].clone()];
            block = jump(&listing, next).filter(|_| insts.iter().all(|inst| mark(&listing, inst).is_none()));
        }
    }
    let unguarded = listing.blocks().iter().zip(guarded).filter(|(_, guarded)| !guarded);
    let insts = unguarded.flat_map(|(block, _)| &listing.insts()[block.clone()]);
    let stale: Vec<_> = insts.filter(|inst| mark(&listing, inst).is_some()).map(|inst| inst.value).collect();
    stale.into_iter().for_each(Value::erase_instruction);
}
