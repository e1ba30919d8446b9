//! Makes a new version of a function: it copies the code that a failed guess would need, and adds the guards.
//!
//! Values that cross blocks go through stack slots while that is done, so the copy can be entered anywhere.
//! Every path through the result does what one path through the original did. The original blocks stay the
//! optimistic version, and all their instructions but the phis stay the same objects.

use super::guards::{self, Exit, Guards};
use super::{Body, LARGEST};
use crate::llvm::{Listing, Module, Opcode, Value};

/// The weight of each way on from a guard. Each way out has 1.
const LIKELY: u32 = 1 << 20;

pub enum Bet {
    /// That a terminator does not go to a block.
    Arm { terminator: Value, to: Value },
    /// That `condition` is `expected` at a jump. It is the last instruction before the jump, and has no use.
    Check { jump: Value, condition: Value, expected: bool },
}

impl Bet {
    fn onward(&self) -> Value {
        match self {
            Self::Arm { to, .. } => *to,
            Self::Check { jump, .. } => jump.operand(0),
        }
    }
}

/// Whether `body` may grow by a copy of what `starts` lead to. Fallbacks stay within a multiple of the code that
/// they serve.
pub fn has_room(body: &Body, guards: &Guards, starts: impl IntoIterator<Item = usize>) -> bool {
    let size = |blocks: Vec<bool>| -> usize {
        body.listing
            .blocks()
            .iter()
            .zip(blocks)
            .map(|(insts, counts)| insts.len() * usize::from(counts))
            .sum()
    };
    let grown = body.listing.insts().len() + size(guards.reach(starts));
    grown <= LARGEST.min(8 * size(guards.optimistic()) + 1000)
}

/// Returns the slots that now carry all values out of `blocks`, and into them and their successors.
fn demote(blocks: &[Value]) -> Vec<Value> {
    let is_phi = |inst: &Value| inst.opcode() == Some(Opcode::Phi);
    let leaves =
        |inst: &Value| inst.users().any(|user| is_phi(&user) || user.parent_block() != inst.parent_block());
    let insts: Vec<_> = blocks.iter().flat_map(|block| block.instructions()).collect();
    // A marker has to name its alloca, which a merge of two copies could not.
    let allocas = insts.iter().filter(|inst| inst.opcode() == Some(Opcode::Alloca));
    let markers: Vec<_> =
        allocas.flat_map(|alloca| alloca.users()).filter(super::lifetimes::is_marker).collect();
    let leaving: Vec<_> = insts.iter().copied().filter(|inst| !markers.contains(inst)).collect();
    markers.into_iter().for_each(Value::erase_instruction);
    let leaving: Vec<_> = leaving.into_iter().filter(leaves).collect();
    let mut slots: Vec<_> = leaving.into_iter().filter_map(Value::demote).collect();
    let successors: Vec<_> = blocks.iter().flat_map(|block| block.terminator().targets()).collect();
    for block in blocks.iter().chain(&successors) {
        while let Some(phi) = block.instructions().next().filter(is_phi) {
            slots.extend(phi.demote_phi());
        }
    }
    slots
}

pub fn fork(module: &Module, function: Value, bets: &[Bet], exit: Exit) {
    let listing = Listing::of(function);
    let all = listing.block_values();
    let needed = Guards::of(&listing).reach(bets.iter().filter_map(|bet| listing.place(bet.onward())));
    let blocks: Vec<_> =
        all.iter().zip(needed).filter_map(|(block, needed)| needed.then_some(*block)).collect();
    let slots = demote(&blocks);
    let copies = Value::copy_blocks(&blocks, c".fallback");
    // The versions may run different turns of a loop, and such promises hold within one turn.
    for inst in copies.iter().flat_map(|copy| copy.instructions()) {
        ["alias.scope", "noalias"].into_iter().for_each(|kind| inst.remove_metadata(kind));
    }
    let copies: rustc_hash::FxHashMap<_, _> = blocks.into_iter().zip(copies).collect();

    let builder = module.builder();
    for bet in bets {
        let (onward, fallback) = (bet.onward(), copies[&bet.onward()]);
        let way_out = guards::add_exit(module, function, exit, fallback);
        match *bet {
            Bet::Arm { terminator, .. } => {
                let arms: Vec<_> = terminator.targets().enumerate().filter(|(_, to)| *to == onward).collect();
                arms.into_iter().for_each(|(index, _)| terminator.set_target(index, way_out));
            }
            Bet::Check { jump, condition, expected } => {
                if let Some(copy) = copies.get(&jump.parent_block()) {
                    let place = jump.parent_block().instructions().position(|inst| inst == condition);
                    place
                        .and_then(|place| copy.instructions().nth(place))
                        .into_iter()
                        .for_each(Value::erase_if_dead);
                }
                let [yes, no] = if expected { [onward, way_out] } else { [way_out, onward] };
                weigh(builder.before(jump).branch(condition, yes, no), |to| to == way_out);
                jump.erase_instruction();
            }
        }
    }
    function.erase_unreachable_blocks();
    function.promote(&slots);
}

/// Tells the code generator that a terminator hardly ever goes where `is_rare` holds.
pub fn weigh(terminator: Value, is_rare: impl Fn(Value) -> bool) {
    terminator
        .set_weights(&Vec::from_iter(terminator.targets().map(|to| if is_rare(to) { 1 } else { LIKELY })));
}
