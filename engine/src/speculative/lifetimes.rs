//! Shortens the lives of stack slots, so that more of them can share a place in the frame.
//!
//! It touches only a slot whose every use it can see: one whose address is never stored, returned or kept by a call.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Body;
use super::flow::Flow;
use crate::llvm::{Builder, Module, Opcode, Value};

const START: &str = "llvm.lifetime.start";
const END: &str = "llvm.lifetime.end";

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Start,
    End,
    /// It works out an address within the slot.
    Address,
    /// It writes to the slot, and does nothing else.
    Write,
    /// It needs the slot in some other way.
    Need,
}

fn calls(inst: Value, prefix: &str) -> bool {
    inst.opcode() == Some(Opcode::Call)
        && inst
            .operands()
            .last()
            .is_some_and(|callee| callee.class().is_global() && callee.name().starts_with(prefix.as_bytes()))
}

pub fn is_marker(inst: &Value) -> bool {
    calls(*inst, "llvm.lifetime.")
}

/// What `user` does with the pointer in one operand, unless it lets the pointer escape.
fn classify(user: Value, operand: usize) -> Option<Use> {
    let fills = || ["llvm.memset.", "llvm.memcpy.", "llvm.memmove."].iter().any(|name| calls(user, name));
    Some(match (user.opcode()?, operand) {
        (Opcode::GetElementPtr, 0) => Use::Address,
        (Opcode::Store, 1) if !user.is_volatile() => Use::Write,
        // Two slots that are compared must not share their place.
        (Opcode::Store, 1) | (Opcode::Load | Opcode::ICmp | Opcode::Phi | Opcode::Select, _) => Use::Need,
        _ if calls(user, START) => Use::Start,
        _ if calls(user, END) => Use::End,
        (_, 0) if fills() && user.operand(3).as_integer() == Some(0) => Use::Write,
        (Opcode::Call, _) if user.only_borrows(operand) && !user.is_must_tail_call() => Use::Need,
        _ => return None,
    })
}

/// Every instruction that has the slot's address, or one that follows from it.
fn uses(slot: Value) -> Option<FxHashMap<Value, Use>> {
    let (mut uses, mut pending) = (FxHashMap::default(), vec![slot]);
    while let Some(pointer) = pending.pop() {
        for user in pointer.users() {
            for (operand, _) in user.operands().enumerate().filter(|(_, operand)| *operand == pointer) {
                let kind = classify(user, operand)?;
                let earlier = uses.insert(user, kind);
                if earlier.is_some_and(|earlier| earlier != kind) {
                    uses.insert(user, Use::Need);
                }
                let derives =
                    matches!(user.opcode(), Some(Opcode::GetElementPtr | Opcode::Phi | Opcode::Select));
                pending.extend((derives && earlier.is_none()).then_some(user));
            }
        }
    }
    Some(uses)
}

struct Lives<'a> {
    module: &'a Module,
    builder: Builder,
    body: &'a Body,
    flow: Flow,
    repeated: Vec<bool>,
}

/// For each block, a slot's uses in it, in order.
type Events = BTreeMap<usize, Vec<(Value, Use)>>;

impl Lives<'_> {
    fn mark(&self, name: &str, slot: Value, anchor: Value) -> Value {
        let anchor =
            if anchor.opcode() == Some(Opcode::Phi) { anchor.parent_block().opening() } else { anchor };
        self.builder.before(anchor).call(self.module.intrinsic(name, &[slot.ty()]), &[slot])
    }

    /// A phi or a select only passes an address on, and what uses that is among the events.
    fn events(&self, uses: &FxHashMap<Value, Use>) -> Events {
        let passes_on =
            |inst: Value| matches!(inst.opcode(), Some(Opcode::Phi | Opcode::Select | Opcode::GetElementPtr));
        let mut ordered: Vec<_> =
            uses.iter().map(|(inst, kind)| (*inst, *kind)).filter(|(inst, _)| !passes_on(*inst)).collect();
        ordered.sort_by_key(|(inst, _)| self.body.listing.place(*inst));
        let mut events = Events::new();
        for event in ordered.into_iter().filter(|(inst, _)| self.flow.is_reached(self.flow.block_of(*inst))) {
            events.entry(self.flow.block_of(event.0)).or_default().push(event);
        }
        events
    }

    /// Starts its life at the last point that comes before every use and is passed only once.
    fn add_start(&self, slot: Value, events: &mut Events) -> Option<()> {
        let mut above = self.flow.dominators(*events.keys().next()?);
        let block = above.find(|upper| {
            !self.repeated[*upper] && events.keys().all(|lower| self.flow.dominates(*upper, *lower))
        })?;
        let own = events.entry(block).or_default();
        let anchor = own.first().map_or(self.body.listing.terminator(block).value, |(inst, _)| *inst);
        own.insert(0, (self.mark(START, slot, anchor), Use::Start));
        Some(())
    }

    /// Ends its life wherever no use can follow without a new start.
    fn place_ends(&self, slot: Value, events: &Events) {
        let (listing, is_use) = (&self.body.listing, |kind: Use| !matches!(kind, Use::Start | Use::End));
        let mut pending: Vec<_> =
            events.iter().filter(|(_, own)| is_use(own[0].1)).map(|(block, _)| *block).collect();
        let (mut live_in, mut live_out) = (FxHashSet::default(), FxHashSet::<usize>::default());
        while let Some(block) = pending.pop() {
            if live_in.insert(block) {
                let predecessors = &self.flow.predecessors[block];
                live_out.extend(predecessors);
                pending.extend(predecessors.iter().filter(|from| !events.contains_key(from)));
            }
        }
        // Before its start, or after an end, it is not alive, whatever follows.
        let starts = events.iter().filter(|(_, own)| own[own.len() - 1].1 != Use::End);
        let mut pending: Vec<_> =
            starts.map(|(block, _)| *block).filter(|block| live_out.contains(block)).collect();
        let mut seen = FxHashSet::default();
        while let Some(from) = pending.pop() {
            for to in listing.successors(from).filter(|to| seen.insert(*to)) {
                if !live_in.contains(&to) {
                    self.mark(END, slot, listing.block_values()[to].opening());
                } else if !events.contains_key(&to) {
                    pending.push(to);
                }
            }
        }
        for (block, own) in events {
            let mut is_live = live_out.contains(block);
            for &(inst, kind) in own.iter().rev() {
                if kind == Use::End {
                    inst.erase_instruction();
                } else if !is_live {
                    self.mark(END, slot, inst.next_instruction().expect("a use is no terminator"));
                }
                is_live = is_use(kind);
            }
        }
    }
}

/// Erases a slot that nothing reads, with all that writes to it.
fn erase(pointer: Value) {
    while let Some(user) = pointer.users().next() {
        erase(user);
    }
    pointer.erase_instruction();
}

/// If it is `thorough`, it also gives markers to slots that have none, and erases those that nothing reads.
pub fn run(module: &Module, body: &Body, thorough: bool) {
    let flow = Flow::of(&body.listing);
    let lives = Lives { module, builder: module.builder(), body, repeated: flow.repeated(), flow };
    let mut slots: Vec<_> =
        body.listing.block_values()[0].instructions().filter(|inst| inst.is_frame_slot()).collect();
    // A copy into a dead slot may have been all that read another.
    loop {
        let count = slots.len();
        slots.retain(|slot| {
            let is_dead =
                thorough && uses(*slot).is_some_and(|uses| uses.values().all(|kind| *kind != Use::Need));
            is_dead.then(|| erase(*slot)).is_none()
        });
        if slots.len() == count {
            break;
        }
    }
    for (slot, uses) in slots.into_iter().filter_map(|slot| Some((slot, uses(slot)?))) {
        let mut events = lives.events(&uses);
        let is_started = uses.values().any(|kind| *kind == Use::Start);
        if is_started || thorough && lives.add_start(slot, &mut events).is_some() {
            lives.place_ends(slot, &events);
        }
    }
}
