//! Orders the sweeps of a job so that each function sees the facets that it would in a whole-module pass.
//!
//! Callees go first, so their attributes are known when their callers' turn comes. Where that cannot hold,
//! as in mutual recursion, a function is swept again whenever something that it could see has changed. Each
//! round settles at least the earliest write that was wrong, and repeats only the passes that it affects.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::graph::DiGraph;
use rustc_hash::FxHashMap;

use super::bodies::{Function, START};
use super::origins::Leg;
use super::sweep::{Event, Kind, Sweep, Write};
use super::symbols::{Change, Symbol, Symbols};
use super::workshop::Workshop;
use crate::watch::Watch;

/// The places of the functions, callees first.
pub fn callees_first(functions: &[Function], symbols: &Symbols) -> Vec<usize> {
    let mut graph = DiGraph::<(), ()>::new();
    let nodes: FxHashMap<_, _> =
        functions.iter().map(|function| (symbols.of(function.value), graph.add_node(()))).collect();
    for function in functions {
        let callees = function[START].visible.iter().filter_map(|symbol| nodes.get(symbol));
        graph.extend_with_edges(callees.map(|callee| (nodes[&symbols.of(function.value)], *callee)));
    }
    petgraph::algo::kosaraju_scc(&graph).into_iter().flatten().map(|node| node.index()).collect()
}

/// By symbol, then by the place of the function that writes it: the episode, the step and the facet.
type Writes = FxHashMap<Symbol, BTreeMap<usize, Vec<(u32, u16, crate::identity::Facet)>>>;

fn writes_of(place: usize, events: &[Event]) -> Writes {
    let mut writes = Writes::default();
    for event in events {
        if let Kind::Change(Change::Facet { symbol, facet, .. }) = event.kind {
            writes.entry(symbol).or_default().entry(place).or_default().push((
                event.episode,
                event.step,
                facet,
            ));
        }
    }
    writes
}

/// The facets that the legs begin with, as if a function after all others had set them in the first step.
fn writes_before(legs: &[Leg]) -> Writes {
    let mut writes = Writes::default();
    for (episode, leg) in (0..).zip(legs) {
        for (symbol, facet) in leg.from.facets() {
            writes.entry(symbol).or_default().entry(usize::MAX).or_default().push((episode, 0, facet));
        }
    }
    writes
}

/// Returns the events of each function.
pub fn sweep_all(
    watch: &Watch,
    workshop: &mut Workshop,
    functions: &mut [Function],
    order: &[usize],
    legs: &[Leg],
) -> anyhow::Result<Vec<Vec<Event>>> {
    let mut events = vec![Vec::new(); functions.len()];
    let mut all_writes = writes_before(legs);
    // For each symbol, the turns of the functions swept so far that have had it in view.
    let mut readers: FxHashMap<Symbol, BTreeSet<usize>> = FxHashMap::default();
    // The turns that it lacks so far. Most passes set no facet, and then it is never needed.
    let mut unlisted: Vec<usize> = Vec::new();
    let mut due: BTreeSet<_> = (0..order.len()).collect();
    let mut next = 0;
    while let Some(&turn) = due.range(next..).next().or(due.first()) {
        due.remove(&turn);
        next = turn + 1;
        let function = &mut functions[order[turn]];
        let place = function.place;

        let mut writes = vec![Vec::new(); legs.len()];
        let visible = &function[START].visible;
        let unseen = workshop.symbols.ambient().filter(|symbol| visible.binary_search(symbol).is_err());
        let in_reach = visible.iter().copied().chain(unseen);
        for (&symbol, writers) in in_reach.filter_map(|symbol| all_writes.get_key_value(&symbol)) {
            for (&writer, list) in writers.iter().filter(|(writer, _)| **writer != place) {
                list.iter().for_each(|&(episode, step, facet)| {
                    writes[episode as usize].push(Write { time: (step, writer), symbol, facet })
                });
            }
        }
        writes.iter_mut().for_each(|writes| writes.sort_by_key(|write| write.time));

        let new = Sweep::run(watch, workshop, function, legs, writes)?;

        let (old, mut fresh) = (writes_of(place, &events[place]), writes_of(place, &new));
        let symbols: BTreeSet<_> = old.keys().chain(fresh.keys()).copied().collect();
        for symbol in symbols {
            if old.get(&symbol) != fresh.get(&symbol) {
                for earlier in unlisted.drain(..) {
                    let seen = &functions[order[earlier]].seen;
                    seen.iter().for_each(|symbol| _ = readers.entry(*symbol).or_default().insert(earlier));
                }
                let writers = all_writes.entry(symbol).or_default();
                writers.remove(&place);
                writers.extend(fresh.remove(&symbol).into_iter().flatten());
                due.extend(readers.get(&symbol).into_iter().flatten().filter(|reader| **reader != turn));
            }
        }
        unlisted.push(turn);
        events[place] = new;
    }
    Ok(events)
}
