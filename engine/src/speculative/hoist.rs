//! Moves each guard to the first point at which its condition can be worked out, outside as many loops as it can be.
//!
//! The new guard falls back to a copy that still has the old one, so failing early does no harm. Its condition
//! is frozen, since the old one might never have been reached.

use super::Body;
use super::flow::Flow;
use super::fork::{Bet, fork, has_room};
use super::guards::{Exit, Guards};
use crate::llvm::{Builder, Listing, Module, Opcode, Value};

/// How many levels of a condition's operands move with it.
const DEPTH: usize = 5;

/// The rank of a block, and the place of an instruction. Of two points above one guard, the lesser comes first.
type Point = (usize, usize);

struct Hoister<'a> {
    listing: &'a Listing,
    guards: Guards<'a>,
    flow: Flow,
}

/// Whether a copy of it may run anywhere, and gives the same value.
fn is_movable(inst: Value, is_private: bool) -> bool {
    use Opcode::*;
    match inst.opcode() {
        None | Some(UDiv | SDiv | URem | SRem) => false,
        // Two freezes can disagree, which only another user could notice.
        Some(Freeze) => is_private,
        Some(opcode) => {
            opcode.is_binary()
                || opcode.is_cast()
                || matches!(opcode, ICmp | FCmp | FNeg | Select | GetElementPtr)
        }
    }
}

impl Hoister<'_> {
    /// The point just after `value`.
    fn after(&self, value: Value) -> Point {
        self.listing
            .place(value)
            .map_or((0, 0), |place| (self.flow.rank[self.flow.block_of(value)], place + 1))
    }

    /// The first point at which a copy of `value` can stand.
    fn earliest(&self, value: Value, depth: usize, is_private: bool) -> Point {
        let is_private = is_private && self.listing.place(value).is_some() && value.users().nth(1).is_none();
        if depth == 0 || !is_movable(value, is_private) {
            return self.after(value);
        }
        value
            .operands()
            .map(|operand| self.earliest(operand, depth - 1, is_private))
            .max()
            .unwrap_or_default()
    }

    /// Copies all of `value` that is not there yet at `point`.
    fn copy(&self, builder: &Builder, value: Value, point: Point) -> Value {
        if self.after(value) <= point {
            return value;
        }
        let operands: Vec<_> = value.operands().map(|operand| self.copy(builder, operand, point)).collect();
        builder.copy(value, &operands)
    }

    /// Where the guard at the end of `guard` would go, if that gets it past anything but other guards.
    fn destination(&self, guard: usize) -> Option<Point> {
        let (listing, flow) = (self.listing, &self.flow);
        let earliest = self.earliest(listing.terminator(guard).value.operand(0), DEPTH, true);
        let mut chain: Vec<_> =
            flow.dominators(guard).take_while(|block| flow.rank[*block] >= earliest.0).collect();
        while !flow.loops[guard].starts_with(&flow.loops[*chain.last()?]) {
            chain.pop();
        }
        let top = *chain.last()?;
        let start = if flow.rank[top] == earliest.0 { earliest.1 } else { 0 };
        let may_precede =
            |place: &usize| !matches!(listing.insts()[*place].opcode, Opcode::Phi | Opcode::Alloca);
        let place = listing.blocks()[top].clone().filter(|place| *place >= start).find(may_precede)?;
        let is_obstacle = |block: &usize| {
            let insts = &listing.blocks()[*block];
            let insts = &listing.insts()[if *block == top { place } else { insts.start }..insts.end - 1];
            insts.iter().any(|inst| inst.has_effects())
                || *block != top && flow.predecessors[*block].len() > 1
                || listing.successors(*block).count() > 1 && !self.guards.is_guard(*block)
        };
        chain.iter().any(is_obstacle).then_some((flow.rank[top], place))
    }

    /// The value of its condition with which a guard that may move passes.
    fn expected(&self, block: usize) -> Option<bool> {
        let last = self.listing.terminator(block);
        let exits: Vec<_> = self.listing.successors(block).map(|to| self.guards.exit(to)).collect();
        match exits[..] {
            _ if last.opcode != Opcode::Br || !self.listing.operands(last)[0].class().is_local() => None,
            [Some(Exit::Movable), None] => Some(true),
            [None, Some(Exit::Movable)] => Some(false),
            _ => None,
        }
    }
}

pub fn run(module: &Module, body: &Body) {
    let (listing, guards) = (&body.listing, Guards::of(&body.listing));
    let optimistic = guards.optimistic();
    let hoister = Hoister { listing, guards, flow: Flow::of(listing) };
    let blocks = hoister.flow.order.iter().copied().filter(|block| optimistic[*block]);
    let moves: Vec<_> = blocks
        .filter_map(|block| Some((block, hoister.expected(block)?, hoister.destination(block)?)))
        .collect();
    let starts = moves.iter().map(|(.., (rank, _))| hoister.flow.order[*rank]);
    if moves.is_empty() || !has_room(body, &hoister.guards, starts) {
        return;
    }

    // Every condition is copied before any block is split, while the places still hold.
    let builder = module.builder();
    let conditions = moves.iter().map(|&(block, expected, point)| {
        let (old, anchor) = (listing.terminator(block).value, listing.insts()[point.1].value);
        (old, expected, builder.freeze(hoister.copy(builder.before(anchor), old.operand(0), point)))
    });
    let (mut bets, mut decided) = (Vec::new(), Vec::new());
    for (old, expected, condition) in conditions.collect::<Vec<_>>() {
        let jump = condition.next_instruction().expect("it stands before its anchor").split_before();
        decided.push((old, expected, condition));
        bets.push(Bet::Check { jump, condition, expected });
    }
    fork(module, body.function, &bets, Exit::Movable);

    // Where passes have merged a fallback into the optimistic version, there is a way around the new guard.
    let flow = Flow::of(&Listing::of(body.function));
    decided.retain(|(old, expected, condition)| {
        let onward = condition.parent_block().terminator().targets().nth(usize::from(!expected));
        onward
            .and_then(|onward| flow.place(onward))
            .is_some_and(|onward| flow.dominates(onward, flow.block_of(*old)))
    });
    for (old, expected, condition) in decided {
        let unused = old.operand(0);
        old.set_operand(0, condition.ty().constant(expected.into()));
        unused.erase_if_dead();
        old.parent_block().fold_terminator();
    }
    body.function.erase_unreachable_blocks();
}
