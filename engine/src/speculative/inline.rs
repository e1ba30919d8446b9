//! Inlining by a budget, where LLVM's inliner goes by a model of costs.

use std::cmp::Reverse;
use std::collections::VecDeque;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;
use rustc_hash::{FxHashMap, FxHashSet};

use super::flow::Flow;
use super::guards::Guards;
use super::{LARGEST, is_plain};
use crate::llvm::{Class, Listing, Module, Opcode, Passes, Value};

/// A larger frame, once in a recursive caller, could overflow a stack that was enough before.
const LARGEST_FRAME: u64 = 1024;

#[derive(Clone, Copy)]
pub struct Budget {
    /// At 1, calls that inlining has brought in stay calls.
    pub depth: usize,
    /// For each caller.
    pub sites: usize,
    /// The most instructions of a callee.
    pub size: usize,
}

fn callee(call: Value) -> Option<Value> {
    let callee = call.operands().last().filter(|_| call.opcode() == Some(Opcode::Call))?;
    (callee.class() == Class::Function && !callee.is_declaration()).then_some(callee)
}

/// The number of instructions of a function that may be inlined.
fn size(module: &Module, function: Value) -> Option<usize> {
    let listing = Listing::of(function);
    let bytes = |slot: Value| {
        Some(module.size_of(slot.allocated_type()).saturating_mul(slot.operand(0).as_integer()?))
    };
    let mut slots = listing.insts().iter().filter(|inst| inst.opcode == Opcode::Alloca);
    let frame = slots.try_fold(0u64, |sum, slot| Some(sum.saturating_add(bytes(slot.value)?)))?;
    (is_plain(function, &listing) && frame <= LARGEST_FRAME).then(|| listing.insts().len())
}

/// Callers come before their callees, so that a body is inlined as the action found it.
fn callers_first(module: &Module) -> Vec<Value> {
    let mut graph = DiGraph::<Value, ()>::new();
    let nodes: FxHashMap<_, _> =
        module.definitions().map(|function| (function, graph.add_node(function))).collect();
    for caller in module.definitions() {
        for callee in caller.blocks().flat_map(Value::instructions).filter_map(callee) {
            graph.add_edge(nodes[&caller], nodes[&callee], ());
        }
    }
    kosaraju_scc(&graph).into_iter().rev().flatten().map(|node| graph[node]).collect()
}

pub fn run(passes: &Passes, module: &Module, callers: impl Iterator<Item = Value>, budget: Budget) {
    let (callers, mut sizes) = (FxHashSet::from_iter(callers), FxHashMap::default());
    for caller in callers_first(module).into_iter().filter(|caller| callers.contains(caller)) {
        let listing = Listing::of(caller);
        let (flow, optimistic) = (Flow::of(&listing), Guards::of(&listing).optimistic());
        let mut blocks: Vec<_> = (0..optimistic.len()).filter(|block| optimistic[*block]).collect();
        blocks.sort_by_key(|block| Reverse(flow.loops[*block].len()));
        let insts = blocks.into_iter().flat_map(|block| &listing.insts()[listing.blocks()[block].clone()]);
        let mut calls: VecDeque<_> =
            insts.filter(|inst| inst.opcode == Opcode::Call).map(|inst| (inst.value, 1)).collect();
        let (mut sites, mut grown) = (0, listing.insts().len());
        while sites < budget.sites
            && let Some((call, depth)) = calls.pop_front()
        {
            let Some(callee) = callee(call).filter(|callee| *callee != caller && call.fits(*callee)) else {
                continue;
            };
            let Some(size) = *sizes.entry(callee).or_insert_with(|| size(module, callee)) else { continue };
            if depth <= budget.depth
                && size <= budget.size
                && grown + size <= LARGEST
                && passes.may_inline(call, callee)
            {
                calls.extend(call.inline().into_iter().map(|call| (call, depth + 1)));
                (sites, grown) = (sites + 1, grown + size);
            }
        }
        sizes.remove(&caller);
    }
}
