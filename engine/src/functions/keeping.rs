//! Which bodies keep their IR from one job to the next. Any other has to be made again if it is needed.
//!
//! In bulk, that is the popular ones. Agents' episodes come a step at a time, so for them it is also those at
//! which an episode has stopped. Nothing says that an agent has left an episode, so such a body ages out.

use super::bodies::{Body, Function};
use crate::llvm::Value;

/// The most instructions of one program to keep. A million take about 230 MiB.
const KEPT_INSTRUCTIONS: u64 = 1_000_000;
/// The most in all, with the bodies at which episodes have stopped.
const AWAITED_INSTRUCTIONS: u64 = 3_000_000;

/// For how many other episodes a body waits for one that has stopped at it.
const PATIENCE: u64 = 1024;

/// A body that has been needed this often is likely to be needed again. Stepwise, episodes cannot wait for one
/// another at a body, and the lower figure saves a tenth of the time.
const POPULAR: u32 = 8;
const POPULAR_STEPWISE: u32 = 3;

#[derive(Default)]
pub struct Usage {
    /// How many passes episodes have needed on it.
    demand: u32,
    /// How many episodes have stopped at it and not gone on, and when the last one did.
    resting: u32,
    rested_at: u64,
}

#[derive(Clone, Copy)]
pub struct Keeping {
    /// The time in episodes served, if they come a step at a time.
    now: Option<u64>,
    /// The instructions that other functions hold.
    others: u64,
}

impl Keeping {
    pub fn new(now: Option<u64>) -> Self {
        Self { now, others: 0 }
    }

    /// For one function, while the others hold so many `instructions`.
    pub fn beside(self, instructions: u64) -> Self {
        Self { others: instructions, ..self }
    }

    pub fn need(self, body: &mut Body, episodes: usize) {
        body.usage.demand = body.usage.demand.saturating_add(episodes as u32);
    }

    pub fn arrive(self, Body { usage, .. }: &mut Body) {
        if let Some(now) = self.now {
            usage.resting =
                if now - usage.rested_at < PATIENCE { usage.resting.saturating_add(1) } else { 1 };
            usage.rested_at = now;
        }
    }

    pub fn leave(self, body: &mut Body) {
        body.usage.resting = body.usage.resting.saturating_sub(1);
    }

    fn is_awaited(self, Body { usage, .. }: &Body) -> bool {
        self.now.is_some_and(|now| usage.resting > 0 && now - usage.rested_at < PATIENCE)
    }

    pub fn keeps(self, body: &Body) -> bool {
        let popular = if self.now.is_some() { POPULAR_STEPWISE } else { POPULAR };
        body.pinned || body.usage.demand >= popular || self.is_awaited(body)
    }

    /// Frees the IR that is not to be kept. A lone step must not pay for a look at every body, so this waits
    /// until a quarter more have been held.
    pub fn prune(self, function: &mut Function) {
        if function.held.len() <= function.held_bodies + function.held_bodies / 4 {
            return;
        }
        let mut held = std::mem::take(&mut function.held);
        held.sort_unstable();
        held.dedup();
        held.retain(|id| {
            let body = &mut function[*id];
            let kept = body.pinned
                || self.is_awaited(body) && self.others < AWAITED_INSTRUCTIONS
                || self.keeps(body) && self.others < KEPT_INSTRUCTIONS;
            body.holder.take_if(|_| !kept).into_iter().for_each(Value::erase_global);
            body.holder.is_some()
        });
        function.held_instructions = held.iter().map(|id| function[*id].features.ir_count()).sum();
        (function.held_bodies, function.held) = (held.len(), held);
    }
}
