//! Sends the jumps that leave a scope straight to where they are going.
//!
//! clang routes them all through the end of the scope's lifetimes, and notes each one's goal in a variable. The
//! source has nothing to do at that place, so only the detour would be left of it.

use super::{Graph, Test};
use crate::tree::{Expr, Op, Variable};

/// The name that clang's variable ends up with.
const GOAL: &str = "cleanup";

impl Graph {
    /// Where an empty node leads while `variable` is `value`, and whether that depends on it.
    fn decided(&self, node: usize, variable: usize, value: u128) -> Option<(usize, bool)> {
        let node = Some(&self.nodes[node]).filter(|node| node.body.is_empty())?;
        let is_it = |expr: &Expr| expr.variable() == Some(variable);
        let place = match &node.test {
            Test::None => return node.targets.first().map(|to| (*to, false)),
            Test::Switch(tested, labels) if is_it(tested) => {
                labels.iter().position(|own| own.contains(&value)).unwrap_or(labels.len())
            }
            Test::Branch(Expr { op: Op::Binary(operator @ ("==" | "!=")), args, .. }) if is_it(&args[0]) => {
                let Op::Literal(other) = args[1].op else { return None };
                usize::from((other == value) != (*operator == "=="))
            }
            _ => return None,
        };
        Some((node.targets[place], true))
    }

    pub(super) fn thread(&mut self, variables: &[Variable]) {
        let is_goal = |variable: usize| variables[variable].name == GOAL && !variables[variable].in_memory;
        for node in 0..self.nodes.len() {
            let mut sets = self.nodes[node].body.iter().rev().filter_map(|stmt| stmt.assignment());
            if let Some((variable, &Expr { op: Op::Literal(value), .. })) =
                sets.find(|(set, _)| is_goal(*set))
                && let [first] = self.nodes[node].targets[..]
            {
                let way =
                    std::iter::successors(Some((first, true)), |(at, _)| self.decided(*at, variable, value));
                let last = way.take(64).filter(|(_, depends)| *depends).last();
                self.nodes[node].targets[0] = last.map_or(first, |(to, _)| to);
            }
        }
        self.drop_unread(variables, GOAL);
    }

    /// Removes what is left of a variable of the compiler's, once nothing reads it.
    pub(super) fn drop_unread(&mut self, variables: &[Variable], name: &str) {
        let reads = self.reads(variables.len());
        let is_idle = |(set, value): (usize, &Expr)| {
            variables[set].name == name
                && !variables[set].in_memory
                && reads[set] == 0
                && !value.has_effects()
        };
        self.nodes
            .iter_mut()
            .for_each(|node| node.body.retain(|stmt| !stmt.assignment().is_some_and(is_idle)));
    }
}
