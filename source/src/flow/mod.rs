//! Turns any control-flow graph into `if`, `switch`, loops, `break` and `continue`.
//!
//! The statements are no longer in SSA form, so a node can be copied freely, unless it is `unique`.
//! `coalesce` removes copies, `thread` undoes clang's cleanups,
//! `simplify` finds the conditions that were `&&`, `||` and `?:`, `loops` gives every loop one entry, `layout`
//! decides where each node stands, `emit` writes the jumps, and `tidy` and `scopes` make the result read well.

mod carried;
mod coalesce;
mod emit;
mod layout;
mod loops;
mod scopes;
mod simplify;
#[cfg(test)]
mod tests;
mod thread;
mod tidy;

use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::DfsPostOrder;

use crate::Result;
use crate::tree::{Expr, Stmt, Variable};
use emit::Emitter;
use layout::Layout;

/// Node 0 is the entry, and nothing leads to it.
pub struct Graph {
    pub nodes: Vec<Node>,
}

#[derive(Clone, Default)]
pub struct Node {
    /// Without targets, it ends in a return or is unreachable at its end.
    pub body: Vec<Stmt>,
    pub test: Test,
    pub targets: Vec<usize>,
    /// It has a barrier, which all work-items have to reach at the same place in the text.
    pub unique: bool,
    pub name: String,
}

#[derive(Clone, Default)]
pub enum Test {
    #[default]
    None,
    /// The first of two targets is taken if it holds.
    Branch(Expr),
    /// The labels of each target but the last, which is the default.
    Switch(Expr, Vec<Vec<u128>>),
}

/// A node up to this weight is copied where that saves a flag.
const SMALL: usize = 3;

impl Node {
    pub fn jump(body: Vec<Stmt>, target: usize) -> Self {
        Self { body, targets: vec![target], ..Self::default() }
    }

    /// About how many lines it takes.
    fn weight(&self) -> usize {
        self.body.len() + self.targets.len().saturating_sub(1)
    }
}

impl Test {
    pub fn expr(&self) -> Option<&Expr> {
        if let Self::Branch(expr) | Self::Switch(expr, _) = self { Some(expr) } else { None }
    }

    pub fn expr_mut(&mut self) -> Option<&mut Expr> {
        if let Self::Branch(expr) | Self::Switch(expr, _) = self { Some(expr) } else { None }
    }
}

impl Graph {
    pub fn add(&mut self, node: Node) -> usize {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn shape(&self) -> DiGraph<(), ()> {
        let mut shape = DiGraph::new();
        self.nodes.iter().for_each(|_| _ = shape.add_node(()));
        for (from, node) in self.nodes.iter().enumerate() {
            // A search then finishes the first target last, so the order follows the source's.
            for &to in node.targets.iter().rev() {
                shape.add_edge(NodeIndex::new(from), NodeIndex::new(to), ());
            }
        }
        shape
    }

    /// The nodes that can be reached, in reverse postorder.
    fn order(&self) -> Vec<usize> {
        let shape = self.shape();
        let mut search = DfsPostOrder::new(&shape, NodeIndex::new(0));
        let mut order = Vec::from_iter(std::iter::from_fn(|| search.next(&shape)).map(NodeIndex::index));
        order.reverse();
        order
    }

    /// One for each edge from a node that can be reached.
    fn predecessors(&self) -> Vec<Vec<usize>> {
        let mut predecessors = vec![Vec::new(); self.nodes.len()];
        for from in self.order() {
            self.nodes[from].targets.iter().for_each(|&to| predecessors[to].push(from));
        }
        predecessors
    }

    pub fn redirect(&mut self, from: usize, old: usize, new: usize) {
        self.nodes[from].targets.iter_mut().filter(|to| **to == old).for_each(|to| *to = new);
    }

    /// Gives each way into the chosen nodes a copy of its own, and tells whether there was any to make.
    fn unshare(&mut self, chosen: impl Fn(usize, &Node) -> bool) -> bool {
        let count = self.nodes.len();
        let predecessors = self.predecessors();
        // Copying a node adds ways into its target, so the target waits for another call.
        let picked = Vec::from_iter(
            self.nodes
                .iter()
                .enumerate()
                .map(|(place, node)| predecessors[place].len() > 1 && !node.unique && chosen(place, node)),
        );
        for node in (0..count).filter(|node| picked[*node]) {
            for &from in predecessors[node][1..].iter().filter(|from| !picked[**from]) {
                let copy = self.add(self.nodes[node].clone());
                self.redirect(from, node, copy);
            }
        }
        self.nodes.len() > count
    }

    /// The body of a function whose first `params` variables need no declaration.
    pub fn structure(mut self, variables: &mut Vec<Variable>, params: usize) -> Result<Vec<Stmt>> {
        self.thread(variables);
        self.simplify(variables);
        if self.unshare(|_, node| match &node.body[..] {
            [Stmt::Return(value)] => value.as_ref().is_none_or(|value| value.size() <= 3),
            body => body == [Stmt::Unreachable],
        }) {
            self.simplify(variables);
        }
        self.drop_unread(variables, "result");
        let mut allowance =
            16 + self.order().iter().map(|node| self.nodes[*node].weight()).sum::<usize>() / 2;
        let mut rounds = 0;
        let mut body = loop {
            let loops = self.find_loops(variables, &mut allowance);
            let layout = Layout::new(&self, loops);
            let needs = Emitter::rehearse(&self, &layout)?;
            let saves_flag = |place: usize, node: &Node| {
                needs.is_guarded(place)
                    && node.targets.len() < 2
                    && node.weight() <= SMALL
                    && !layout.is_header(place)
            };
            rounds += 1;
            if rounds > 2 || !self.unshare(saves_flag) {
                break Emitter::write(&mut self, &layout, needs, variables)?;
            }
            self.simplify(variables);
        };
        tidy::function(&mut body);
        Ok(scopes::declare(body, variables, params))
    }
}
