//! Shrinks a graph: skips empty nodes, joins chains, and finds `&&`, `||` and `?:`.

use std::mem::take;

use rustc_hash::FxHashMap;

use super::{Graph, Node, Test};
use crate::tree::{Expr, Op, Stmt, Type, Variable};

/// The most parts in a condition, and in each arm of a `?:`.
const CONDITION_SIZE: usize = 200;
const ARM_SIZE: usize = 8;

struct Simplifier<'a> {
    nodes: &'a mut [Node],
    variables: &'a [Variable],
    /// How many edges lead to each node.
    entries: Vec<usize>,
    rank: Vec<usize>,
    /// How often each variable is read, or more.
    reads: Vec<usize>,
}

impl Graph {
    /// How often each variable is read.
    pub(super) fn reads(&self, variables: usize) -> Vec<usize> {
        let mut reads = vec![0; variables];
        for node in self.order().into_iter().map(|node| &self.nodes[node]) {
            let mut count = |expr: &Expr| expr.variable().into_iter().for_each(|read| reads[read] += 1);
            node.test.expr().into_iter().for_each(|test| test.walk(&mut count));
            for stmt in &node.body {
                match stmt.assignment() {
                    Some((_, value)) => value.walk(&mut count),
                    None => stmt.walk(&mut count),
                }
            }
        }
        reads
    }

    pub(super) fn simplify(&mut self, variables: &[Variable]) {
        let mut reads = self.reads(variables.len());
        loop {
            let order = self.order();
            let (mut entries, mut rank) = (vec![0; self.nodes.len()], vec![0; self.nodes.len()]);
            entries[0] = 1;
            for (place, &node) in order.iter().enumerate() {
                rank[node] = place;
                self.nodes[node].targets.iter().for_each(|to| entries[*to] += 1);
            }
            let mut it = Simplifier { nodes: &mut self.nodes, variables, entries, rank, reads };
            let mut changed = false;
            for node in order {
                while it.entries[node] > 0
                    && (it.skip_empty(node)
                        || it.merge_targets(node)
                        || it.join(node)
                        || it.short_circuit(node)
                        || it.choose(node))
                {
                    changed = true;
                }
            }
            if !changed {
                return;
            }
            reads = it.reads;
        }
    }
}

/// Puts `value` in the place of `variable`, if `expr` is only that variable, converted or negated.
fn substitute(expr: &Expr, variable: usize, value: &Expr) -> Option<Expr> {
    match expr.op {
        Op::Variable(own) if own == variable => Some(value.clone()),
        Op::Cast => Some(substitute(&expr.args[0], variable, value)?.cast(&expr.ty)),
        Op::Unary("!") => Some(substitute(&expr.args[0], variable, value)?.negated()),
        _ => None,
    }
}

impl Simplifier<'_> {
    /// Where a node leads, if it does nothing else.
    fn forwards(&self, node: usize) -> Option<usize> {
        let Node { body, targets, .. } = &self.nodes[node];
        (body.is_empty() && targets.len() == 1).then(|| targets[0])
    }

    fn skip_empty(&mut self, node: usize) -> bool {
        let mut changed = false;
        for place in 0..self.nodes[node].targets.len() {
            let empty = self.nodes[node].targets[place];
            // A cycle of empty nodes has no end to skip to.
            let leads_on = |to: &usize| self.rank[*to] > self.rank[empty] || self.forwards(*to).is_none();
            let Some(to) = self.forwards(empty).filter(leads_on) else { continue };
            self.nodes[node].targets[place] = to;
            self.entries[empty] -= 1;
            self.entries[to] += usize::from(self.entries[empty] > 0);
            changed = true;
        }
        changed
    }

    /// Leaves one edge to each target, and a test only where there is a choice.
    fn merge_targets(&mut self, node: usize) -> bool {
        let Node { body, test, targets, .. } = &mut self.nodes[node];
        let before = targets.len();
        match test {
            Test::None => return false,
            Test::Branch(condition) => match condition.constant() {
                None if targets[0] != targets[1] => return false,
                known => self.entries[targets.remove(usize::from(known == Some(1)))] -= 1,
            },
            Test::Switch(_, labels) => {
                let default = targets[before - 1];
                let mut places = FxHashMap::default();
                for (own, to) in take(labels).into_iter().zip(take(targets)) {
                    if to == default || places.contains_key(&to) {
                        self.entries[to] -= 1;
                        places.get(&to).into_iter().for_each(|place: &usize| labels[*place].extend(&own));
                    } else {
                        places.insert(to, labels.len());
                        labels.push(own);
                        targets.push(to);
                    }
                }
                targets.push(default);
            }
        }
        match (take(test), targets.len()) {
            (Test::Branch(value) | Test::Switch(value, _), 1) => {
                body.extend(value.has_effects().then_some(Stmt::Eval(value)))
            }
            (Test::Switch(value, labels), 2) if labels[0].len() == 1 => {
                let label = Expr::leaf(Op::Literal(labels[0][0]), value.ty.clone());
                *test = Test::Branch(value.compare("==", label));
            }
            (kept, count) => {
                *test = kept;
                return count < before;
            }
        }
        true
    }

    /// Whether `from` is the only way to `node`.
    fn owns(&self, from: usize, node: usize) -> bool {
        node != from && self.entries[node] == 1
    }

    fn absorb(&mut self, node: usize, other: usize) -> Node {
        self.entries[other] = 0;
        self.nodes[node].unique |= self.nodes[other].unique;
        take(&mut self.nodes[other])
    }

    fn join(&mut self, node: usize) -> bool {
        let &[next] = &self.nodes[node].targets[..] else { return false };
        if !self.owns(node, next) {
            return false;
        }
        let mut next = self.absorb(node, next);
        let own = &mut self.nodes[node];
        // A variable that only carried a value across the edge is not needed.
        if let Some((variable, value)) = own.body.last().and_then(Stmt::assignment)
            && !self.variables[variable].in_memory
        {
            let is_read_once = self.reads[variable] == 1;
            let reader = match next.body.first_mut() {
                Some(Stmt::Return(result)) => result.as_mut(),
                Some(Stmt::Assign(target, read)) if is_read_once && target.variable().is_some() => Some(read),
                None if is_read_once => next.test.expr_mut(),
                _ => None,
            };
            if let Some(reader) = reader
                && let Some(direct) = substitute(reader, variable, value)
            {
                *reader = direct;
                own.body.pop();
            }
        }
        own.body.append(&mut next.body);
        (own.test, own.targets) = (next.test, next.targets);
        true
    }

    fn short_circuit(&mut self, node: usize) -> bool {
        let Node { test: Test::Branch(first), targets, .. } = &self.nodes[node] else { return false };
        let found = [0, 1].into_iter().find_map(|side| {
            let (next, shared) = (targets[side], targets[1 - side]);
            let Node { body, test: Test::Branch(second), targets, .. } = &self.nodes[next] else {
                return None;
            };
            let fits =
                self.owns(node, next) && body.is_empty() && first.size() + second.size() <= CONDITION_SIZE;
            let shared_side = targets.iter().position(|to| *to == shared).filter(|_| fits)?;
            let second = if shared_side == side { second.clone().negated() } else { second.clone() };
            Some((side, first.clone().binary(["&&", "||"][side], second), targets[1 - shared_side]))
        });
        let Some((side, both, beyond)) = found else { return false };
        self.absorb(node, self.nodes[node].targets[side]);
        let own = &mut self.nodes[node];
        self.entries[own.targets[1 - side]] -= 1;
        (own.test, own.targets[side]) = (Test::Branch(both), beyond);
        true
    }

    /// Two arms that only set one variable become one assignment.
    fn choose(&mut self, node: usize) -> bool {
        let Node { test: Test::Branch(condition), targets, .. } = &self.nodes[node] else { return false };
        let arm =
            |side: usize| match (&self.nodes[targets[side]].body[..], &self.nodes[targets[side]].targets[..])
            {
                ([Stmt::Assign(target, value)], &[next]) if self.owns(node, targets[side]) => {
                    let fits = match value.ty {
                        Type::Bool => condition.size() + value.size() <= CONDITION_SIZE,
                        _ => value.size() <= ARM_SIZE && !value.any(&|part| part.op == Op::Select),
                    };
                    (fits && target.variable().is_some()).then_some(((target, next), value.clone()))
                }
                _ => None,
            };
        let (Some((end, then)), Some((other_end, otherwise))) = (arm(0), arm(1)) else { return false };
        if end != other_end {
            return false;
        }
        let (choice, next) = (Stmt::Assign(end.0.clone(), condition.clone().select(then, otherwise)), end.1);
        for arm in std::mem::replace(&mut self.nodes[node].targets, vec![next]) {
            self.absorb(node, arm);
        }
        self.entries[next] -= 1;
        self.nodes[node].body.push(choice);
        self.nodes[node].test = Test::None;
        true
    }
}
