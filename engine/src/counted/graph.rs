//! A function's flow graph, and the fewest counters from which every edge's count follows.
//!
//! A node is a stretch of a block that always runs to its end, so blocks are cut after calls: the callee may
//! exit, throw or `longjmp`. One more node stands for all that is outside the function. Flow is then
//! conserved at every node, so only the edges outside a spanning tree need counting (Knuth's method).

use std::cmp::Reverse;
use std::ops::Range;

use petgraph::unionfind::UnionFind;

use crate::llvm::{Counters, Inst, Listing, Opcode, Value};

pub const OUTSIDE: usize = 0;

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    /// From one block to another. Parallel edges are one.
    Jump { from: usize, to: usize },
    /// Into the function, out of it by a terminator, or on after a call.
    Plain,
    /// A call that did not return. There is nowhere to put a counter.
    Escape,
}

pub struct Edge {
    pub from: usize,
    pub to: usize,
    pub way: Way,
}

pub struct Graph {
    /// Each node's instructions. The outside has none.
    pub nodes: Vec<Range<usize>>,
    /// For each node, whether it is compiled as a trap. A run that ends well has not taken its edges.
    pub unvisited: Vec<bool>,
    pub edges: Vec<Edge>,
    /// For each block, where its jumps are among the edges. They are sorted by target.
    jumps: Vec<Range<usize>>,
}

/// How the edges' counts follow from the counters.
pub struct Solver {
    nodes: usize,
    ends: Vec<[u32; 2]>,
    /// The edge of each counter.
    counted: Vec<u32>,
    /// The other edges, each with the node at which it is the last unknown one.
    derived: Vec<[u32; 2]>,
}

/// How often a run took each way through a function.
pub struct Jumps {
    graph: Graph,
    counts: Vec<u64>,
}

impl Jumps {
    pub fn calls(&self) -> u64 {
        self.counts[0]
    }

    pub fn taken(&self, from: usize, to: usize) -> u64 {
        self.graph.jump(from, to).map_or(0, |edge| self.counts[edge])
    }
}

fn may_not_return(listing: &Listing, inst: &Inst) -> bool {
    let intrinsic = listing.callee(inst).is_some_and(Value::is_intrinsic);
    // Nothing may stand between a musttail call and its return.
    inst.opcode.is_call() && !intrinsic && !(inst.opcode == Opcode::Call && inst.value.is_must_tail_call())
}

impl Graph {
    /// `unvisited` has a flag for each block, or is empty.
    pub fn of(listing: &Listing, unvisited: &[bool]) -> Self {
        let mut graph = Self {
            nodes: vec![Range::default()],
            unvisited: vec![false],
            edges: Vec::new(),
            jumps: Vec::new(),
        };
        graph.edges.push(Edge { from: OUTSIDE, to: 1, way: Way::Plain });
        let mut spans = Vec::new();
        for block in listing.blocks() {
            let (first, mut start) = (graph.nodes.len(), block.start);
            for index in block.clone() {
                let (node, last) = (graph.nodes.len(), index + 1 == block.end);
                let escapes = may_not_return(listing, &listing.insts()[index]);
                if escapes {
                    graph.edges.push(Edge { from: node, to: OUTSIDE, way: Way::Escape });
                }
                if escapes && !last {
                    graph.edges.push(Edge { from: node, to: node + 1, way: Way::Plain });
                }
                if escapes || last {
                    graph.nodes.push(start..index + 1);
                    start = index + 1;
                }
            }
            graph.unvisited.resize(graph.nodes.len(), unvisited.get(spans.len()) == Some(&true));
            spans.push((first, graph.nodes.len() - 1));
        }
        let mut targets = Vec::new();
        for (from, (_, last)) in spans.iter().enumerate() {
            targets.clear();
            targets.extend(listing.successors(from));
            targets.sort_unstable();
            targets.dedup();
            if targets.is_empty() {
                graph.edges.push(Edge { from: *last, to: OUTSIDE, way: Way::Plain });
            }
            graph.jumps.push(graph.edges.len()..graph.edges.len() + targets.len());
            graph.edges.extend(targets.iter().map(|&to| Edge {
                from: *last,
                to: spans[to].0,
                way: Way::Jump { from, to },
            }));
        }
        graph
    }

    /// `counts` are those that its solver gives.
    pub fn with_counts(self, counts: Vec<u64>) -> Jumps {
        Jumps { graph: self, counts }
    }

    /// The edge from one block to another.
    pub fn jump(&self, from: usize, to: usize) -> Option<usize> {
        let jumps = self.jumps[from].clone();
        let target = |edge: &Edge| if let Way::Jump { to, .. } = edge.way { to } else { 0 };
        self.edges[jumps.clone()].binary_search_by_key(&to, target).ok().map(|place| jumps.start + place)
    }

    pub fn may_run(&self, edge: usize) -> bool {
        !self.unvisited[self.edges[edge].from] && !self.unvisited[self.edges[edge].to]
    }

    fn edges_that_may_run(&self) -> impl Iterator<Item = usize> {
        (0..self.edges.len()).filter(|edge| self.may_run(*edge))
    }

    /// For each edge, a node that runs exactly as often as the edge is taken.
    fn hosts(&self) -> Vec<Option<usize>> {
        let mut degrees = vec![(0, 0); self.nodes.len()];
        for edge in self.edges_that_may_run().map(|edge| &self.edges[edge]) {
            degrees[edge.from].1 += 1;
            degrees[edge.to].0 += 1;
        }
        let host = |edge: &Edge| {
            let candidates = [(edge.from, degrees[edge.from].1), (edge.to, degrees[edge.to].0)];
            candidates
                .into_iter()
                .find(|(node, degree)| *node != OUTSIDE && *degree == 1)
                .map(|(node, _)| node)
        };
        self.edges.iter().map(host).collect()
    }

    /// A guess at each node's depth of loops, from the jumps that go backwards in the layout.
    fn depths(&self) -> Vec<i32> {
        let mut depths = vec![0; self.nodes.len() + 1];
        for edge in self
            .edges_that_may_run()
            .map(|edge| &self.edges[edge])
            .filter(|edge| edge.to != OUTSIDE && edge.to <= edge.from)
        {
            depths[edge.to] += 1;
            depths[edge.from + 1] -= 1;
        }
        (1..depths.len()).for_each(|node| depths[node] += depths[node - 1]);
        depths
    }

    /// Chooses the counted edges: as far as possible, ones that are rarely taken and easy to count.
    pub fn solver(&self) -> Solver {
        let (hosts, depths) = (self.hosts(), self.depths());
        let mut order: Vec<_> = self.edges_that_may_run().collect();
        order.sort_by_key(|&index| {
            let edge = &self.edges[index];
            Reverse((edge.way == Way::Escape, hosts[index].is_none(), depths[edge.from].min(depths[edge.to])))
        });
        let mut joined = UnionFind::new(self.nodes.len());
        let mut counted = Vec::new();
        // For each node, how many tree edges it has left, and the XOR of their numbers.
        let mut tree = vec![(0, 0); self.nodes.len()];
        for index in order {
            let Edge { from, to, .. } = self.edges[index];
            if joined.union(from, to) {
                [from, to].into_iter().for_each(|node| tree[node] = (tree[node].0 + 1, tree[node].1 ^ index));
            } else {
                counted.push(index as u32);
            }
        }
        let mut derived = Vec::new();
        for mut leaf in 0..self.nodes.len() {
            while let (1, index) = tree[leaf] {
                let other = self.edges[index].from ^ self.edges[index].to ^ leaf;
                derived.push([index as u32, leaf as u32]);
                (tree[leaf], tree[other]) = ((0, 0), (tree[other].0 - 1, tree[other].1 ^ index));
                leaf = other;
            }
        }
        let ends = self.edges.iter().map(|edge| [edge.from as u32, edge.to as u32]).collect();
        Solver { nodes: self.nodes.len(), ends, counted, derived }
    }

    /// Adds the solver's counters, from number `first`, to the function whose local values are `locals`.
    /// The counter after them takes what need not be counted.
    pub fn instrument(
        &self,
        solver: &Solver,
        listing: &Listing,
        locals: &[Option<Value>],
        counters: &Counters,
        first: usize,
    ) {
        let block =
            |block: usize| locals[listing.first_block() + block].expect("a block that may run is copied");
        let anchor = |node: usize| {
            let is_head =
                |index: &usize| matches!(listing.insts()[*index].opcode, Opcode::Phi | Opcode::LandingPad);
            let mut rest = self.nodes[node].clone().filter(|index| !is_head(index));
            rest.find_map(|index| locals[listing.first_inst() + index])
                .expect("a node ends in a call or a terminator")
        };
        let hosts = self.hosts();
        let mut chosen = vec![first + solver.counted.len(); self.edges.len()];
        let mut merges = std::collections::BTreeMap::new();
        for (counter, &edge) in (first..).zip(&solver.counted) {
            match (hosts[edge as usize], &self.edges[edge as usize]) {
                (Some(node), _) => counters.add_before(anchor(node), counters.address(counter), None),
                (None, Edge { to: node, way: Way::Jump { to, .. }, .. }) => {
                    chosen[edge as usize] = counter;
                    merges.insert(*to, (*node, Vec::new()));
                }
                (None, _) => unreachable!("only a jump can be a critical edge"),
            }
        }
        // A critical edge is counted in its target, where a phi picks the counter. Unlike splitting the
        // edge, that also works for computed gotos and unwinding.
        for from in 0..listing.blocks().len() {
            for to in listing.successors(from) {
                if let (Some((_, incoming)), Some(edge)) =
                    (merges.get_mut(&to), self.jump(from, to).filter(|edge| self.may_run(*edge)))
                {
                    incoming.push((block(from), chosen[edge]));
                }
            }
        }
        for (to, (node, incoming)) in merges {
            let address = counters.choose_in(block(to), incoming.into_iter());
            counters.add_before(anchor(node), address, None);
        }
    }
}

impl Solver {
    /// How many counters [`Graph::instrument`] uses.
    pub fn counters(&self) -> usize {
        self.counted.len() + 1
    }

    /// The count of every edge, and then of every node. `setjmp` makes an escape negative, so sums wrap.
    pub fn solve(&self, counters: &[u64]) -> Vec<u64> {
        let mut counts = vec![0u64; self.ends.len() + self.nodes];
        let mut surplus = vec![0u64; self.nodes];
        let mut set = |edge: u32, count: u64, surplus: &mut [u64]| {
            let [from, to] = self.ends[edge as usize].map(|node| node as usize);
            counts[edge as usize] = count;
            counts[self.ends.len() + to] = counts[self.ends.len() + to].wrapping_add(count);
            surplus[from] = surplus[from].wrapping_sub(count);
            surplus[to] = surplus[to].wrapping_add(count);
        };
        self.counted.iter().zip(counters).for_each(|(edge, count)| set(*edge, *count, &mut surplus));
        for &[edge, node] in &self.derived {
            let count = surplus[node as usize];
            set(
                edge,
                if self.ends[edge as usize][0] == node { count } else { count.wrapping_neg() },
                &mut surplus,
            );
        }
        counts
    }
}
