//! Makes one variable of two, where one is copied to the other and their lives do not overlap. That removes most
//! of the copies that stand for phis.
//!
//! Each statement and each test has two points in time: it reads at the first, and writes at the second.

use std::collections::BTreeMap;
use std::mem::take;

use petgraph::unionfind::UnionFind;

use super::Graph;
use crate::tree::{Expr, Op, Stmt, Variable};

/// Spans of points, as their ends by their starts. Both count, and no two spans overlap.
type Life = BTreeMap<usize, usize>;

/// The node and the point of a read or a write.
type Mention = (usize, usize);

fn overlap(small: &Life, large: &Life) -> bool {
    small.iter().any(|(start, end)| large.range(..=end).next_back().is_some_and(|(_, other)| other >= start))
}

fn joined(mut spans: Vec<(usize, usize)>) -> Life {
    spans.sort_unstable();
    spans.dedup_by(|next, kept| {
        let touches = next.0 <= kept.1 + 1;
        kept.1 = if touches { kept.1.max(next.1) } else { kept.1 };
        touches
    });
    spans.into_iter().collect()
}

impl Graph {
    /// The lives of the variables that are `wanted`.
    fn lives(&self, wanted: &[bool], params: usize) -> Vec<Life> {
        let (mut reads, mut writes) =
            (vec![Vec::<Mention>::new(); wanted.len()], vec![Vec::new(); wanted.len()]);
        let (mut starts, mut point) = (Vec::new(), 0);
        writes[..params].iter_mut().for_each(|own| own.push(0));
        for (place, node) in self.nodes.iter().enumerate() {
            starts.push(point);
            point += 1;
            let mut read = |part: &Expr, point: usize| {
                part.variable()
                    .filter(|it| wanted[*it])
                    .into_iter()
                    .for_each(|it| reads[it].push((place, point)))
            };
            for stmt in &node.body {
                match stmt.assignment() {
                    Some((variable, value)) => {
                        value.walk(&mut |part| read(part, point));
                        writes[variable].push(point + 1);
                    }
                    None => stmt.walk(&mut |part| read(part, point)),
                }
                point += 2;
            }
            node.test.expr().into_iter().for_each(|test| test.walk(&mut |part| read(part, point)));
            point += 2;
        }
        starts.push(point);
        let (predecessors, mut seen) = (self.predecessors(), vec![usize::MAX; self.nodes.len()]);
        let life = |(variable, (mut work, writes)): (usize, (Vec<Mention>, Vec<usize>))| {
            let mut spans =
                Vec::from_iter(writes.iter().filter(|_| wanted[variable]).map(|point| (*point, *point)));
            while let Some((node, point)) = work.pop() {
                let written = writes[..writes.partition_point(|write| *write <= point)].last();
                let written = written.filter(|write| **write >= starts[node]);
                spans.push((written.copied().unwrap_or(starts[node]), point));
                for &from in predecessors[node].iter().filter(|_| written.is_none()) {
                    if std::mem::replace(&mut seen[from], variable) != variable {
                        work.push((from, starts[from + 1] - 1));
                    }
                }
            }
            joined(spans)
        };
        reads.into_iter().zip(writes).enumerate().map(life).collect()
    }

    /// Variables that the programmer named differently stay apart, and so do the first `params`.
    pub fn coalesce(&mut self, variables: &mut [Variable], params: usize) {
        let copy = |stmt: &Stmt| stmt.assignment().and_then(|(to, from)| Some([to, from.variable()?]));
        let mut copies = Vec::from_iter(self.nodes.iter().flat_map(|node| &node.body).filter_map(copy));
        copies.retain(|pair| pair.iter().all(|variable| !variables[*variable].in_memory));
        // A loop's own copies come last in the text, and matter most.
        copies.reverse();
        let mut wanted = vec![false; variables.len()];
        copies.iter().flatten().for_each(|variable| wanted[*variable] = true);
        let (mut lives, mut classes) =
            (self.lives(&wanted, params), UnionFind::<usize>::new(variables.len()));
        // The variable that stands for each class is its earliest, so that parameters stay.
        let mut firsts = Vec::from_iter(0..variables.len());
        for pair in copies {
            let mut pair = pair.map(|variable| firsts[classes.find_mut(variable)]);
            pair.sort_unstable();
            let [kept, gone] = pair;
            let are_distinct = pair.iter().all(|own| variables[*own].is_named)
                && variables[kept].name != variables[gone].name;
            let [small, large] = if lives[kept].len() < lives[gone].len() { pair } else { [gone, kept] };
            if kept == gone || gone < params || are_distinct || overlap(&lives[small], &lives[large]) {
                continue;
            }
            let (small, mut life) = (take(&mut lives[small]), take(&mut lives[large]));
            life.extend(small);
            lives[kept] = life;
            if variables[gone].is_named || variables[kept].name.is_empty() {
                (variables[kept].name, variables[kept].is_named) =
                    (take(&mut variables[gone].name), variables[gone].is_named);
            }
            classes.union(kept, gone);
            firsts[classes.find_mut(kept)] = kept;
        }
        let mut rename = |expr: &mut Expr| {
            if let Op::Variable(variable) = &mut expr.op {
                *variable = firsts[classes.find_mut(*variable)];
            }
        };
        for node in &mut self.nodes {
            let exprs = node.body.iter_mut().flat_map(Stmt::exprs_mut).chain(node.test.expr_mut());
            exprs.for_each(|expr| expr.walk_mut(&mut rename));
            node.body.retain(|stmt| copy(stmt).is_none_or(|[to, from]| to != from));
        }
    }
}
