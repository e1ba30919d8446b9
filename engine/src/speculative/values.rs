//! Guards on the value that an argument, a divisor or a callee nearly always has, and uses that value after it.
//!
//! A copy of the program votes at each such site (Boyer and Moore's method): a candidate's lead rises when it
//! is seen and falls when it is not. The final lead is never more than the times that it was seen.

use rustc_hash::FxHashSet;

use super::Body;
use super::flow::Flow;
use super::fork::{Bet, fork, has_room};
use super::guards::{Exit, Guards};
use crate::counted::{COUNTERS, Executor, Runner};
use crate::llvm::{Class, Counters, Listing, Module, Opcode, Value};

/// The fewest turns of a hot site, and the least lead, in hundredths of them. A value seen 99 times in 100 has it.
const HOT: u64 = 100;
const LEAD: u64 = 98;

/// A site's counters: the candidate, its lead, and the turns.
const TALLY: usize = 3;

#[derive(Clone, Copy)]
enum Site {
    Argument(usize),
    /// By the places of an instruction and of its operand.
    Operand(usize, usize),
}

impl Site {
    /// Its value, and the instruction before which that is looked at.
    fn find(self, function: Value, listing: &Listing) -> (Value, Value) {
        match self {
            Self::Argument(place) => {
                (function.arguments().nth(place).expect("it was listed"), listing.block_values()[0].opening())
            }
            Self::Operand(place, operand) => {
                let inst = listing.insts()[place].value;
                (inst.operand(operand), inst)
            }
        }
    }
}

fn unfrozen(value: Value) -> Value {
    if value.opcode() == Some(Opcode::Freeze) { value.operand(0) } else { value }
}

/// Those in the optimistic version whose values no guard looks at yet.
fn sites(body: &Body) -> Vec<Site> {
    let (listing, guards) = (&body.listing, Guards::of(&body.listing));
    let optimistic = guards.optimistic();
    let blocks = || (0..optimistic.len()).filter(|block| optimistic[*block]);
    let conditions = blocks().filter(|block| guards.is_guard(*block));
    let conditions = conditions.map(|block| unfrozen(listing.terminator(block).value.operand(0)));
    let compared = |condition: Value| match condition.opcode() {
        Some(Opcode::ICmp) if condition.is_equality() => unfrozen(condition.operand(0)),
        _ => condition,
    };
    let checked: FxHashSet<_> = conditions.map(compared).collect();
    let is_open = |value: Value| value.class().is_local() && !checked.contains(&value);
    let is_number =
        |value: Value| is_open(value) && value.ty().integer_width().is_some_and(|width| width <= 64);

    let arguments = body.function.arguments().enumerate();
    let arguments =
        arguments.filter(|(_, argument)| is_number(*argument) && argument.users().next().is_some());
    let operands = blocks().flat_map(|block| listing.blocks()[block].clone()).filter_map(|place| {
        let inst = &listing.insts()[place];
        let last = inst.operands().len().checked_sub(1)?;
        let is_site = match inst.opcode {
            Opcode::UDiv | Opcode::SDiv | Opcode::URem | Opcode::SRem => is_number(inst.value.operand(last)),
            Opcode::Call => is_open(inst.value.operand(last)),
            _ => false,
        };
        is_site.then_some(Site::Operand(place, last))
    });
    arguments.map(|(place, _)| Site::Argument(place)).chain(operands).collect()
}

/// Runs a copy of `module`, and returns a tally for each site of each body.
fn vote(executor: &mut Executor, module: &Module, bodies: &[(Body, Vec<Site>)]) -> anyhow::Result<Vec<u64>> {
    let copy = Module::read(&module.bitcode())?;
    let (functions, mut count) = (Vec::from_iter(copy.definitions()), 0);
    let (counters, builder, word) = (Counters::new(&copy, COUNTERS), copy.builder(), copy.integer_type(64));
    for (body, sites) in bodies {
        let (function, listing) = (functions[body.place], Listing::of(functions[body.place]));
        for (value, anchor) in Vec::from_iter(sites.iter().map(|site| site.find(function, &listing))) {
            let [candidate_at, lead_at, turns_at] = [0, 1, 2].map(|part| counters.address(count + part));
            count += TALLY;
            let seen = builder.before(anchor).widen(builder.freeze(value), word);
            let lead = builder.load(word, lead_at);
            let candidate =
                builder.select(builder.equal(lead, word.zero()), seen, builder.load(word, candidate_at));
            let change =
                builder.select(builder.equal(candidate, seen), word.constant(1), word.constant(u64::MAX));
            builder.store(candidate, candidate_at);
            builder.store(builder.add(lead, change), lead_at);
            counters.add_before(anchor, turns_at, None);
        }
    }
    drop((counters, builder));
    executor.run_with_counters(copy, count)
}

/// The constant that the value at `anchor` nearly always is.
fn winner(
    executor: &Executor,
    functions: &[Value],
    site: Site,
    found: (Value, Value),
    tally: &[u64],
) -> Option<Value> {
    let (&[candidate, lead, turns], (value, anchor)) = (tally, found) else { return None };
    if turns < HOT || u128::from(lead) * 100 < u128::from(turns) * u128::from(LEAD) {
        return None;
    }
    match (value.ty().integer_width(), site) {
        (None, _) => executor
            .function_at(candidate)
            .map(|place| functions[place])
            .filter(|callee| anchor.fits(*callee)),
        // It may be an address, and those of libraries differ from one run to the next.
        (Some(64), Site::Argument(_)) if (candidate as i64).unsigned_abs() > u32::MAX.into() => None,
        _ => Some(value.ty().constant(candidate)),
    }
}

/// Puts `constant` for `value` wherever `onward` has been passed.
fn substitute(flow: &Flow, onward: usize, value: Value, constant: Value) {
    for user in Vec::from_iter(value.users().filter(|user| flow.dominates(onward, flow.block_of(*user)))) {
        let count = user.operands().count();
        // An equal pointer need not point into the same object, so only calls take it.
        let first = match constant.class() {
            Class::Function if user.opcode() == Some(Opcode::Call) && user.fits(constant) => count - 1,
            Class::Function => count,
            _ => 0,
        };
        (first..count)
            .filter(|index| user.operand(*index) == value)
            .for_each(|index| user.set_operand(index, constant));
    }
}

/// Each of `guesses` is a value, the instruction before which it is checked, and its constant.
fn guard(module: &Module, body: &Body, mut guesses: Vec<(Value, Value, Value)>) {
    let flow = Flow::of(&body.listing);
    guesses.sort_by_key(|(_, anchor, _)| flow.rank[flow.block_of(*anchor)]);
    let mut kept: Vec<(Value, Value, Value)> = Vec::new();
    for (value, anchor, constant) in guesses {
        let is_above = |other: Value| flow.dominates(flow.block_of(other), flow.block_of(anchor));
        if !kept.iter().any(|(same, other, _)| *same == value && is_above(*other)) {
            kept.push((value, anchor, constant));
        }
    }
    let starts = kept.iter().map(|(_, anchor, _)| flow.block_of(*anchor));
    if kept.is_empty() || !has_room(body, &Guards::of(&body.listing), starts) {
        return;
    }
    let (builder, mut conditions) = (module.builder(), Vec::new());
    let bets = kept.into_iter().map(|(value, anchor, constant)| {
        let condition = builder.equal(builder.before(anchor).freeze(value), constant);
        conditions.push(condition);
        Bet::Check { jump: anchor.split_before(), condition, expected: true }
    });
    fork(module, body.function, &bets.collect::<Vec<_>>(), Exit::Movable);
    let flow = Flow::of(&Listing::of(body.function));
    for condition in conditions {
        let onward =
            condition.parent_block().terminator().targets().next().and_then(|block| flow.place(block));
        let value = Some(unfrozen(condition.operand(0))).filter(|value| value.class().is_local());
        if let Some((onward, value)) = onward.zip(value) {
            substitute(&flow, onward, value, condition.operand(1));
        }
    }
}

pub fn specialize(
    runner: &mut Runner,
    module: &Module,
    bodies: impl Iterator<Item = Body>,
) -> anyhow::Result<()> {
    let bodies = bodies.map(|body| (sites(&body), body)).filter(|(sites, _)| !sites.is_empty());
    let bodies: Vec<_> = bodies.map(|(sites, body)| (body, sites)).collect();
    let Some(executor) = runner.profiler()?.filter(|_| !bodies.is_empty()) else { return Ok(()) };
    let (tallies, functions) = (vote(executor, module, &bodies)?, Vec::from_iter(module.definitions()));
    let mut tallies = tallies.chunks(TALLY);
    for (body, sites) in &bodies {
        let guesses = sites.iter().zip(&mut tallies).filter_map(|(site, tally)| {
            let (value, anchor) = site.find(body.function, &body.listing);
            Some((value, anchor, winner(executor, &functions, *site, (value, anchor), tally)?))
        });
        guard(module, body, guesses.collect());
    }
    Ok(())
}
