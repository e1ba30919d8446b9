//! Decides where each node of a reducible graph stands in the text.
//!
//! A node with one way in stands where the jump to it would. A node with several follows the code of its
//! immediate dominator, or follows the loop that it leaves. Followers keep reverse postorder, so every jump but a
//! loop's own goes forward, to a follower of something around it.

use petgraph::algo::dominators::simple_fast;
use petgraph::graph::NodeIndex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::loops::Loops;
use super::{Graph, Test};
use crate::tree::Stmt;

/// Code above this weight is not nested in a loop that it leaves, or in a case that falls into it.
const HEAVY: usize = 12;

/// This many checks that all give up to one place are put in a block that they break out of, and do not nest.
const MANY_CHECKS: usize = 6;

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Inline,
    Follower,
    /// A case that another falls into.
    Case,
    /// The steps of the `for` loop with this header.
    Steps(usize),
}

pub struct Layout {
    loops: Loops,
    pub rank: Vec<usize>,
    pub places: Vec<Place>,
    /// The followers of each node's own code, and of the loop that it heads.
    pub after_code: Vec<Vec<usize>>,
    pub after_loop: Vec<Vec<usize>>,
    /// The case that a case falls into.
    pub falls_into: FxHashMap<usize, usize>,
    /// The node that has a header's steps.
    pub steps: FxHashMap<usize, usize>,
    /// The nodes whose test, with all their followers but the last, is in a block that `break` leaves.
    pub breakable: FxHashSet<usize>,
}

/// What is known of all that a node dominates.
#[derive(Clone, Default)]
struct Subtree {
    parent: usize,
    depth: usize,
    weight: usize,
    /// The least depth of a node whose subtree holds the targets of all edges from this one.
    reach: usize,
    unique: bool,
}

impl Subtree {
    /// Whether control leaves it only by returning.
    fn is_closed(&self) -> bool {
        self.reach >= self.depth
    }
}

fn subtrees(graph: &Graph, order: &[usize], rank: &[usize]) -> Vec<Subtree> {
    let dominators = simple_fast(&graph.shape(), NodeIndex::new(0));
    let mut trees = vec![Subtree { reach: usize::MAX, ..Subtree::default() }; graph.nodes.len()];
    for &node in &order[1..] {
        let parent = dominators.immediate_dominator(NodeIndex::new(node)).map_or(0, NodeIndex::index);
        (trees[node].parent, trees[node].depth) = (parent, trees[parent].depth + 1);
    }
    for &node in order[1..].iter().rev() {
        let own = &graph.nodes[node];
        let reaches = own.targets.iter().map(|&to| trees[to].depth - usize::from(rank[to] > rank[node]));
        trees[node].reach = reaches.fold(trees[node].reach, usize::min);
        trees[node].weight += own.weight();
        trees[node].unique |= own.unique;
        let Subtree { parent, weight, reach, unique, .. } = trees[node];
        trees[parent].weight += weight;
        trees[parent].reach = trees[parent].reach.min(reach);
        trees[parent].unique |= unique;
    }
    trees
}

impl Layout {
    pub fn new(graph: &Graph, loops: Loops) -> Self {
        let (order, predecessors, count) = (graph.order(), graph.predecessors(), graph.nodes.len());
        let mut rank = vec![0; count];
        order.iter().enumerate().for_each(|(place, node)| rank[*node] = place);
        let trees = subtrees(graph, &order, &rank);
        let mut layout = Self {
            loops,
            rank,
            places: vec![Place::Inline; count],
            after_code: vec![Vec::new(); count],
            after_loop: vec![Vec::new(); count],
            falls_into: FxHashMap::default(),
            steps: FxHashMap::default(),
            breakable: FxHashSet::default(),
        };
        // For each loop, the edges that leave it.
        let mut exits = vec![Vec::new(); count];
        for &node in &order[1..] {
            let (ways_in, back): (Vec<usize>, Vec<usize>) =
                predecessors[node].iter().partition(|from| layout.rank[**from] < layout.rank[node]);
            for &from in &ways_in {
                layout.left(from, node).for_each(|header| exits[header].push((from, node)));
            }
            if let [latch] = back[..]
                && predecessors[latch].len() > 1
                && layout.loops.around(latch).next() == Some(node)
                && let own = &graph.nodes[latch]
                && own.targets.len() == 1
                && own.body.len() <= 2
                && own.body.iter().all(|stmt| matches!(stmt, Stmt::Assign(..)))
                && latch != node
            {
                layout.places[latch] = Place::Steps(node);
                layout.steps.insert(node, latch);
            }
            if ways_in.len() > 1 && layout.places[node] == Place::Inline {
                layout.follow(trees[node].parent, node);
            }
        }
        for &node in &order {
            layout.place_exits(graph, &trees, node, &exits[node]);
        }
        for &node in &order {
            layout.enclose_checks(graph, &trees, &predecessors, node);
        }
        for &node in &order {
            match graph.nodes[node].test {
                Test::Branch(_) => layout.flatten(graph, &trees, node),
                Test::Switch(..) => layout.chain_cases(graph, &trees, &predecessors, node),
                Test::None => {}
            }
        }
        for followers in layout.after_code.iter_mut().chain(&mut layout.after_loop) {
            followers.sort_by_key(|node| layout.rank[*node]);
        }
        layout
    }

    pub fn is_header(&self, node: usize) -> bool {
        self.loops.around(node).next() == Some(node)
    }

    /// The loops that `from` is in and `to` is not, innermost first.
    fn left(&self, from: usize, to: usize) -> impl Iterator<Item = usize> {
        self.loops.around(from).take_while(move |header| self.loops.around(to).all(|own| own != *header))
    }

    fn follow(&mut self, dominator: usize, node: usize) {
        self.places[node] = Place::Follower;
        match self.left(dominator, node).last() {
            Some(header) => self.after_loop[header].push(node),
            None => self.after_code[dominator].push(node),
        }
    }

    /// Moves a loop's main exit behind it. The others stay where they are taken, which needs no flag.
    fn place_exits(&mut self, graph: &Graph, trees: &[Subtree], header: usize, exits: &[(usize, usize)]) {
        let is_free = |&(from, to): &(usize, usize)| {
            self.places[to] == Place::Inline && self.left(from, to).last() == Some(header)
        };
        let (free, bound): (Vec<_>, Vec<_>) = exits.iter().copied().partition(is_free);
        let goes_on = |to: usize| self.places[to] != Place::Inline || !trees[to].is_closed();
        let going_on = free.iter().chain(&bound).filter(|(_, to)| goes_on(*to)).count();
        let main = free.iter().copied().max_by_key(|&(from, to)| {
            let is_test = from == header || graph.nodes[from].targets.contains(&header);
            (goes_on(to), trees[to].weight + if is_test { HEAVY } else { 0 }, from == header)
        });
        let is_alone = main.is_some_and(|(_, to)| going_on == usize::from(goes_on(to)));
        for (from, to) in free {
            // Work-items may leave a loop at different times, and have to meet again before a barrier.
            if trees[to].unique || main == Some((from, to)) && (is_alone || trees[to].weight > HEAVY) {
                self.follow(from, to);
            }
        }
    }

    /// After an arm that returns, the other needs no `else`. That keeps a long run of checks from nesting.
    fn flatten(&mut self, graph: &Graph, trees: &[Subtree], node: usize) {
        let mut arms = [0, 1].map(|side| graph.nodes[node].targets[side]);
        arms.sort_by_key(|arm| trees[*arm].weight);
        let is_inline = |arm: &usize| self.places[*arm] == Place::Inline && self.rank[*arm] > self.rank[node];
        if arms.iter().all(is_inline)
            && trees[arms[0]].is_closed()
            && trees[arms[1]].weight > 2 * HEAVY
            && self.left(node, arms[1]).next().is_none()
        {
            self.follow(node, arms[1]);
        }
    }

    /// Finds what was a run of `if (failed) goto out;`.
    fn enclose_checks(&mut self, graph: &Graph, trees: &[Subtree], predecessors: &[Vec<usize>], node: usize) {
        let Some(&end) = self.after_code[node].iter().max_by_key(|follower| self.rank[**follower]) else {
            return;
        };
        let deepest = predecessors[end]
            .iter()
            .filter(|from| self.rank[**from] < self.rank[end])
            .max_by_key(|from| trees[**from].depth);
        if predecessors[end].len() < MANY_CHECKS || !matches!(graph.nodes[node].test, Test::Branch(_)) {
            return;
        }
        let way = std::iter::successors(deepest.copied(), |inner| Some(trees[*inner].parent))
            .take_while(|inner| *inner != node);
        let gives_up =
            |arm: usize| arm == end || self.places[arm] == Place::Inline && graph.nodes[arm].targets == [end];
        // What comes after a check. In a chain of `else if`, which reads well as it is, that is nothing but a test.
        let rests = Vec::from_iter(way.filter(|&rest| {
            let check = trees[rest].parent;
            let [a, b] = graph.nodes[check].targets[..] else { return false };
            matches!(graph.nodes[check].test, Test::Branch(_))
                && self.places[rest] == Place::Inline
                && gives_up(if a == rest { b } else { a })
                && self.loops.around(check).next() == self.loops.around(node).next()
                && !graph.nodes[rest].body.is_empty()
        }));
        if rests.len() >= MANY_CHECKS {
            self.breakable.insert(node);
            rests.into_iter().for_each(|rest| self.follow(trees[rest].parent, rest));
        }
    }

    /// Puts a case that is also reached from one other case right behind that one.
    fn chain_cases(&mut self, graph: &Graph, trees: &[Subtree], predecessors: &[Vec<usize>], node: usize) {
        let (targets, followers) = (&graph.nodes[node].targets, self.after_code[node].clone());
        for &case in followers.iter().filter(|case| targets.contains(case)) {
            let is_end = followers.last() == Some(&case)
                && (trees[case].weight > HEAVY || targets.last() == Some(&case));
            let others = predecessors[case]
                .iter()
                .filter(|from| **from != node && self.rank[**from] < self.rank[case]);
            let mut arms = others.map(|&from| {
                let mut dominators = std::iter::successors(Some(from), |inner| Some(trees[*inner].parent));
                dominators.find(|inner| trees[*inner].parent == node).expect("the switch dominates it")
            });
            if !is_end
                && let Some(arm) = arms.next()
                && arms.all(|other| other == arm)
                && matches!(self.places[arm], Place::Inline | Place::Case)
                && !self.falls_into.contains_key(&arm)
            {
                self.falls_into.insert(arm, case);
                self.places[case] = Place::Case;
                self.after_code[node].retain(|follower| *follower != case);
            }
        }
    }
}
