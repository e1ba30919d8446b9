//! Replaces arms of branches by guards: the first arm that there is, or those that the program hardly takes.

use super::Body;
use super::fork::{Bet, fork, has_room, weigh};
use super::guards::{Exit, Guards};
use crate::counted::{Jumps, Runner};
use crate::llvm::{Module, Opcode};

/// An arm is rare if it is taken at most once in this many turns, and once in this many calls. A failed guard
/// costs the rest of its call, so the exit of a long loop is not rare.
const RARE: u64 = 100;

pub fn first(module: &Module, body: &Body, arm: bool, pinned: bool) {
    let (listing, guards) = (&body.listing, Guards::of(&body.listing));
    let optimistic = guards.optimistic();
    let open = (0..optimistic.len()).filter(|block| optimistic[*block]).find_map(|block| {
        let last = listing.terminator(block);
        let [no, yes] = listing.successors(block).collect::<Vec<_>>()[..] else { return None };
        let is_open = last.opcode == Opcode::Br
            && no != yes
            && listing.operands(last)[0].class().is_local()
            && [no, yes].iter().all(|to| guards.exit(*to).is_none());
        is_open.then_some((last.value, if arm { [yes, no] } else { [no, yes] }))
    });
    if let Some((terminator, arms)) = open.filter(|(_, [to, _])| has_room(body, &guards, [*to])) {
        let [to, kept] = arms.map(|block| listing.block_values()[block]);
        let exit = if pinned { Exit::Pinned } else { Exit::Movable };
        fork(module, body.function, &[Bet::Arm { terminator, to }], exit);
        weigh(terminator, |target| target != kept);
    }
}

fn guard_rare_arms(module: &Module, body: &Body, jumps: &Jumps) {
    let (listing, guards) = (&body.listing, Guards::of(&body.listing));
    let (optimistic, blocks) = (guards.optimistic(), listing.block_values());
    let (mut rare, mut branches) = (Vec::new(), Vec::new());
    for from in (0..blocks.len()).filter(|block| optimistic[*block]) {
        let mut arms: Vec<_> = listing.successors(from).map(|to| (to, jumps.taken(from, to))).collect();
        arms.sort_unstable();
        arms.dedup();
        let turns = arms.iter().fold(0, |sum, (_, taken)| taken.saturating_add(sum));
        let is_rare = |taken: u64| taken <= turns.min(jumps.calls()) / RARE;
        if arms.len() > 1 && arms.iter().any(|(to, taken)| !is_rare(*taken) && guards.exit(*to).is_none()) {
            let open = arms.iter().filter(|(to, taken)| is_rare(*taken) && guards.exit(*to).is_none());
            rare.extend(open.map(|(to, _)| (from, *to)));
            branches.push((from, turns, arms));
        }
    }
    if rare.is_empty() || !has_room(body, &guards, rare.iter().map(|(_, to)| *to)) {
        return;
    }
    for (from, turns, arms) in branches {
        let terminator = listing.terminator(from).value;
        let weight = |target| {
            let taken = arms.iter().find(|(to, _)| blocks[*to] == target).map_or(0, |(_, taken)| *taken);
            (u128::from(taken) * (1 << 20) / u128::from(turns)).max(1) as u32
        };
        terminator.set_weights(&Vec::from_iter(terminator.targets().map(weight)));
    }
    let bet =
        |(from, to): (usize, usize)| Bet::Arm { terminator: listing.terminator(from).value, to: blocks[to] };
    fork(module, body.function, &Vec::from_iter(rare.into_iter().map(bet)), Exit::Movable);
}

pub fn cold(runner: &mut Runner, module: &Module, bodies: impl Iterator<Item = Body>) -> anyhow::Result<()> {
    let Some(executor) = runner.profiler()? else { return Ok(()) };
    executor.load(Module::read(&module.bitcode())?)?;
    executor.run(false)?;
    for body in bodies {
        if let Some(jumps) = executor.jumps(body.place, &body.listing) {
            guard_rare_arms(module, &body, &jumps);
        }
    }
    Ok(())
}
