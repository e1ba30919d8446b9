//! Dominators and loops of one function. Blocks are known by their places.

use petgraph::algo::{dominators, kosaraju_scc};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{DfsPostOrder, Walker};
use rustc_hash::FxHashMap;

use crate::llvm::{Listing, Value};

pub struct Flow {
    graph: DiGraph<(), ()>,
    places: FxHashMap<Value, usize>,
    /// The blocks that can be reached, each after those that dominate it.
    pub order: Vec<usize>,
    /// Each block's place in that order.
    pub rank: Vec<usize>,
    /// One for each edge from a block that can be reached.
    pub predecessors: Vec<Vec<usize>>,
    dominator: Vec<Option<usize>>,
    /// For each block, the headers of the natural loops that it is in, outermost first.
    pub loops: Vec<Vec<usize>>,
}

impl Flow {
    pub fn of(listing: &Listing) -> Self {
        let count = listing.blocks().len();
        let mut graph = DiGraph::new();
        (0..count).for_each(|_| _ = graph.add_node(()));
        let edges = |from: usize| listing.successors(from).map(move |to| (from as u32, to as u32));
        graph.extend_with_edges((0..count).flat_map(edges));
        let entry = NodeIndex::new(0);
        let mut order: Vec<_> = DfsPostOrder::new(&graph, entry).iter(&graph).map(NodeIndex::index).collect();
        order.reverse();
        let (mut rank, mut predecessors) = (vec![usize::MAX; count], vec![Vec::new(); count]);
        for (place, &block) in order.iter().enumerate() {
            rank[block] = place;
            listing.successors(block).for_each(|to| predecessors[to].push(block));
        }
        let tree = dominators::simple_fast(&graph, entry);
        let dominator =
            graph.node_indices().map(|block| tree.immediate_dominator(block).map(NodeIndex::index)).collect();
        let places = listing.block_values().iter().copied().zip(0..).collect();
        let mut flow = Self { graph, places, order, rank, predecessors, dominator, loops: Vec::new() };
        flow.loops = flow.find_loops();
        flow
    }

    fn find_loops(&self) -> Vec<Vec<usize>> {
        let mut loops = vec![Vec::new(); self.rank.len()];
        for &header in &self.order {
            let latches = self.predecessors[header].iter().copied();
            let mut pending: Vec<_> = latches.filter(|latch| self.dominates(header, *latch)).collect();
            if !pending.is_empty() {
                loops[header].push(header);
            }
            while let Some(block) = pending.pop() {
                if loops[block].last() != Some(&header) {
                    loops[block].push(header);
                    pending.extend(&self.predecessors[block]);
                }
            }
        }
        loops
    }

    /// The place of an instruction's block.
    pub fn block_of(&self, inst: Value) -> usize {
        self.places[&inst.parent_block()]
    }

    pub fn place(&self, block: Value) -> Option<usize> {
        self.places.get(&block).copied()
    }

    pub fn is_reached(&self, block: usize) -> bool {
        self.rank[block] != usize::MAX
    }

    /// `block`, and then the blocks that dominate it, the nearest first.
    pub fn dominators(&self, block: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(block), |block| self.dominator[*block])
    }

    pub fn dominates(&self, upper: usize, lower: usize) -> bool {
        self.dominators(lower).find(|block| self.rank[*block] <= self.rank[upper]) == Some(upper)
    }

    /// For each block, whether one call can run it twice. That also holds in loops with several entries.
    pub fn repeated(&self) -> Vec<bool> {
        let mut repeated = vec![false; self.rank.len()];
        for blocks in kosaraju_scc(&self.graph) {
            let cycles = blocks.len() > 1 || self.graph.contains_edge(blocks[0], blocks[0]);
            blocks.into_iter().for_each(|block| repeated[block.index()] = cycles);
        }
        repeated
    }
}
