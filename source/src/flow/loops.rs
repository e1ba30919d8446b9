//! Finds the nest of loops, and gives each loop a single entry.
//!
//! A loop is a strongly connected component, and the loops in it are the components that remain without its
//! header. One with several entries keeps the entry that is cheapest to keep, and the others get a copy of all
//! that they reach before it. Such splitting can grow exponentially, so it draws on an allowance. When that is
//! spent, or a barrier would be copied, a new header dispatches on a variable.

use std::collections::BTreeSet;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Graph, Node, Test};
use crate::tree::{Expr, Stmt, Type, Variable, declare};

/// How many entries are tried as the header.
const CANDIDATES: usize = 8;

#[derive(Default)]
pub struct Loops {
    /// The header of the innermost loop that a node is in. A header is in its own.
    innermost: FxHashMap<usize, usize>,
    /// The header of the loop around a header's.
    outer: FxHashMap<usize, usize>,
}

impl Loops {
    /// The headers of the loops that `node` is in, innermost first.
    pub fn around(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.innermost.get(&node).copied(), |header| self.outer.get(header).copied())
    }
}

impl Graph {
    /// The components of `region` that have a cycle.
    fn cycles(&self, region: &[usize]) -> Vec<Vec<usize>> {
        let mut part = DiGraph::<usize, ()>::new();
        let places: FxHashMap<_, _> = region.iter().map(|&node| (node, part.add_node(node))).collect();
        for node in region {
            for to in self.nodes[*node].targets.iter().filter_map(|to| places.get(to)) {
                part.add_edge(places[node], *to, ());
            }
        }
        let cycles = kosaraju_scc(&part).into_iter();
        let cycles = cycles.filter(|nodes| nodes.len() > 1 || part.contains_edge(nodes[0], nodes[0]));
        cycles.map(|nodes| nodes.into_iter().map(|node| part[node]).collect()).collect()
    }

    /// What the other entries reach within `members` before they come to `header`.
    fn before(&self, header: usize, entries: &[usize], members: &FxHashSet<usize>) -> Vec<usize> {
        let mut seen: FxHashSet<_> = entries.iter().copied().collect();
        let mut found = Vec::from_iter(entries.iter().copied().filter(|entry| *entry != header));
        let mut next = 0;
        while let Some(&node) = found.get(next) {
            found.extend(
                self.nodes[node].targets.iter().filter(|to| members.contains(to) && seen.insert(**to)),
            );
            next += 1;
        }
        found
    }

    /// Copies `part`, and sends the `edges` that lead into it to the copies.
    fn split(&mut self, part: &[usize], edges: &[(usize, usize)]) {
        let copies = Vec::from_iter(part.iter().map(|node| self.add(self.nodes[*node].clone())));
        let copy_of: FxHashMap<_, _> = part.iter().copied().zip(copies.iter().copied()).collect();
        for copy in &copies {
            self.nodes[*copy].targets.iter_mut().for_each(|to| *to = *copy_of.get(to).unwrap_or(to));
        }
        for &(from, to) in edges {
            self.redirect(from, to, *copy_of.get(&to).unwrap_or(&to));
        }
    }

    /// Sends all `edges` through one new node, which goes on to the entry that each was for.
    fn dispatch(&mut self, entries: &[usize], edges: &[(usize, usize)], variables: &mut Vec<Variable>) {
        let choice = declare(variables, Variable::new("entry", Type::INT));
        let test = match entries.len() {
            2 => Test::Branch(choice.clone().compare("==", Expr::int(0))),
            count => Test::Switch(choice.clone(), (0..count as u128 - 1).map(|label| vec![label]).collect()),
        };
        let header = self.add(Node { test, targets: entries.to_vec(), ..Node::default() });
        let numbers: FxHashMap<_, _> = entries.iter().zip(0..).collect();
        for (from, to) in edges {
            let setter =
                self.add(Node::jump(vec![Stmt::Assign(choice.clone(), Expr::int(numbers[to]))], header));
            self.redirect(*from, *to, setter);
        }
    }

    pub(super) fn find_loops(&mut self, variables: &mut Vec<Variable>, allowance: &mut usize) -> Loops {
        let mut loops = Loops::default();
        let mut predecessors = self.predecessors();
        let mut work = vec![(self.order(), None)];
        while let Some((region, outer)) = work.pop() {
            loops.innermost.extend(region.iter().filter_map(|node| Some((*node, outer?))));
            for mut cycle in self.cycles(&region) {
                let members: FxHashSet<_> = cycle.iter().copied().collect();
                let is_entry = |node: &usize| predecessors[*node].iter().any(|from| !members.contains(from));
                let entries = Vec::from_iter(cycle.iter().copied().filter(is_entry));
                if let [header] = entries[..] {
                    loops.innermost.insert(header, header);
                    loops.outer.extend(outer.map(|outer| (header, outer)));
                    cycle.retain(|node| *node != header);
                    work.push((cycle, Some(header)));
                    continue;
                }
                let mut edges = Vec::from_iter(
                    entries.iter().flat_map(|&to| predecessors[to].iter().map(move |&from| (from, to))),
                );
                let parts =
                    entries.iter().take(CANDIDATES).map(|header| self.before(*header, &entries, &members));
                let parts = parts.filter(|part| part.iter().all(|node| !self.nodes[*node].unique));
                let costed =
                    parts.map(|part| (part.iter().map(|node| self.nodes[*node].weight() + 1).sum(), part));
                let count = self.nodes.len();
                match costed.min().filter(|(cost, _): &(usize, _)| cost <= allowance) {
                    Some((cost, part)) => {
                        *allowance -= cost;
                        edges.retain(|(from, _)| !members.contains(from));
                        self.split(&part, &edges);
                    }
                    None => self.dispatch(&entries, &edges, variables),
                }
                predecessors.resize(self.nodes.len(), Vec::new());
                entries
                    .iter()
                    .for_each(|to| predecessors[*to].retain(|from| self.nodes[*from].targets.contains(to)));
                let changed =
                    BTreeSet::from_iter(edges.iter().map(|(from, _)| *from).chain(count..self.nodes.len()));
                for from in changed {
                    let new = self.nodes[from].targets.iter().filter(|to| from >= count || **to >= count);
                    new.for_each(|to| predecessors[*to].push(from));
                }
                cycle.extend(count..self.nodes.len());
                work.push((cycle, outer));
            }
        }
        loops
    }
}
