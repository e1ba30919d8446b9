//! Writes a laid-out graph as statements.
//!
//! A jump forward leaves the loops and switches in its way by `break`, and otherwise just falls to the end of
//! each block. A follower that some jump falls past is guarded by a flag, which the jumps to it set. A flag also
//! carries a jump on from one `break` to the next. Which flags are needed shows only on the way, so there is a
//! rehearsal first.

use std::collections::BTreeSet;
use std::mem::take;

use rustc_hash::{FxHashMap, FxHashSet};

use super::layout::{Layout, Place};
use super::{Graph, Test};
use crate::Result;
use crate::names;
use crate::tree::{Case, Expr, Loop, Stmt, Type, Variable, declare};

/// Compilers refuse much deeper nesting, and each level takes some of our own stack.
const DEEPEST: usize = 2000;

/// The header of a `do { } while (false)`, to which nothing jumps.
const ONCE: usize = usize::MAX;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Target {
    Follower(usize),
    /// The next round of the loop with this header.
    Again(usize),
}

#[derive(Default)]
pub struct Needs {
    guarded: FxHashSet<usize>,
    flagged: BTreeSet<Target>,
}

impl Needs {
    pub fn is_guarded(&self, node: usize) -> bool {
        self.guarded.contains(&node)
    }
}

/// A loop or a switch that is being written.
struct Scope {
    header: Option<usize>,
    /// How many followers were waiting when it began.
    height: usize,
    /// Where the `break`s in it are going.
    breaks: BTreeSet<Target>,
}

pub struct Emitter<'a> {
    graph: &'a Graph,
    layout: &'a Layout,
    /// The statements of each node. A rehearsal has none, and no flags.
    bodies: Vec<Vec<Stmt>>,
    flags: FxHashMap<Target, Expr>,
    needs: Needs,
    /// The followers that are still to be written, the next one last, and the place of each in that list.
    waiting: Vec<usize>,
    slots: Vec<usize>,
    scopes: Vec<Scope>,
    depth: usize,
}

impl<'a> Emitter<'a> {
    fn new(graph: &'a Graph, layout: &'a Layout) -> Self {
        Self {
            graph,
            layout,
            bodies: vec![Vec::new(); graph.nodes.len()],
            flags: FxHashMap::default(),
            needs: Needs::default(),
            waiting: Vec::new(),
            slots: vec![0; graph.nodes.len()],
            scopes: Vec::new(),
            depth: 0,
        }
    }

    pub fn rehearse(graph: &'a Graph, layout: &'a Layout) -> Result<Needs> {
        let mut emitter = Self::new(graph, layout);
        emitter.block(0)?;
        Ok(emitter.needs)
    }

    pub fn write(
        graph: &'a mut Graph,
        layout: &'a Layout,
        needs: Needs,
        variables: &mut Vec<Variable>,
    ) -> Result<Vec<Stmt>> {
        let bodies = graph.nodes.iter_mut().map(|node| take(&mut node.body)).collect();
        let flags = needs.flagged.iter().map(|&target| {
            let name = match target {
                Target::Again(_) => "again".to_owned(),
                Target::Follower(node) => match names::whole(&graph.nodes[node].name) {
                    name if name.is_empty() => "reached".to_owned(),
                    name => format!(
                        "to_{}",
                        Vec::from_iter(name.split('_').take(2).map(names::unnumbered)).join("_")
                    ),
                },
            };
            (target, declare(variables, Variable::new(name.trim_end_matches('_'), Type::Bool)))
        });
        Self { bodies, flags: flags.collect(), needs, ..Self::new(graph, layout) }.block(0)
    }

    fn set(&self, target: Target, value: bool, out: &mut Vec<Stmt>) {
        out.extend(self.flags.get(&target).map(|flag| Stmt::Assign(flag.clone(), Expr::truth(value))));
    }

    fn flag(&mut self, target: Target) -> Expr {
        self.needs.flagged.insert(target);
        self.flags.get(&target).cloned().unwrap_or(Expr::truth(true))
    }

    fn wait_for(&mut self, node: usize) {
        self.slots[node] = self.waiting.len();
        self.waiting.push(node);
    }

    fn announce(&mut self, followers: &[usize], out: &mut Vec<Stmt>) {
        followers.iter().for_each(|node| self.set(Target::Follower(*node), false, out));
        followers.iter().rev().for_each(|node| self.wait_for(*node));
    }

    /// A node with all its followers.
    fn block(&mut self, node: usize) -> Result<Vec<Stmt>> {
        self.depth += 1;
        if self.depth > DEEPEST {
            return Err(format!("control flow that nests more than {DEEPEST} deep"));
        }
        let (height, mut out) = (self.waiting.len(), Vec::new());
        self.node(node, &mut out)?;
        self.followers(height, &mut out)?;
        self.depth -= 1;
        Ok(out)
    }

    fn followers(&mut self, height: usize, out: &mut Vec<Stmt>) -> Result<()> {
        while self.waiting.len() > height
            && let Some(node) = self.waiting.pop()
        {
            if self.needs.is_guarded(node) {
                out.push(Stmt::If(self.flag(Target::Follower(node)), self.block(node)?, Vec::new()));
            } else {
                self.node(node, out)?;
            }
        }
        Ok(())
    }

    fn node(&mut self, node: usize, out: &mut Vec<Stmt>) -> Result<()> {
        if !self.layout.is_header(node) {
            return self.code(node, out);
        }
        self.announce(&self.layout.after_loop[node], out);
        let (height, mut body) = (self.waiting.len(), Vec::new());
        self.scopes.push(Scope { header: Some(node), height, breaks: BTreeSet::new() });
        self.set(Target::Again(node), false, &mut body);
        self.code(node, &mut body)?;
        self.followers(height, &mut body)?;
        let steps = self.layout.steps.get(&node).map_or_default(|latch| take(&mut self.bodies[*latch]));
        out.push(Stmt::Loop(Box::new(Loop { steps, body, ..Loop::default() })));
        self.close_scope(out);
        Ok(())
    }

    fn code(&mut self, node: usize, out: &mut Vec<Stmt>) -> Result<()> {
        out.append(&mut self.bodies[node]);
        let followers = &self.layout.after_code[node];
        if !self.layout.breakable.contains(&node) {
            return self.test(node, followers, out);
        }
        let (inside, end) = followers.split_at(followers.len() - 1);
        self.announce(end, out);
        let (height, mut body) = (self.waiting.len(), Vec::new());
        self.scopes.push(Scope { header: Some(ONCE), height, breaks: BTreeSet::new() });
        self.test(node, inside, &mut body)?;
        self.followers(height, &mut body)?;
        let once = Loop { test: Some(Expr::truth(false)), tests_last: true, body, ..Loop::default() };
        out.push(Stmt::Loop(Box::new(once)));
        self.close_scope(out);
        Ok(())
    }

    fn test(&mut self, node: usize, followers: &[usize], out: &mut Vec<Stmt>) -> Result<()> {
        let own = &self.graph.nodes[node];
        self.announce(followers, out);
        match (&own.test, &own.targets[..]) {
            (Test::Branch(condition), &[then, otherwise]) => {
                out.push(Stmt::If(condition.clone(), self.jump(node, then)?, self.jump(node, otherwise)?))
            }
            (Test::Switch(value, labels), _) => self.switch(node, value, labels, out)?,
            (_, &[next]) if self.target(node, next).is_none() => self.wait_for(next),
            (_, &[next]) => out.append(&mut self.jump(node, next)?),
            _ => {}
        }
        Ok(())
    }

    fn switch(&mut self, node: usize, value: &Expr, labels: &[Vec<u128>], out: &mut Vec<Stmt>) -> Result<()> {
        let (layout, targets) = (self.layout, &self.graph.nodes[node].targets);
        let labels: FxHashMap<_, _> = targets.iter().zip(labels).collect();
        let is_own = |to: usize| layout.rank[to] > layout.rank[node];
        let next_case = |to: &usize| {
            layout
                .falls_into
                .get(to)
                .copied()
                .filter(|_| is_own(*to) && matches!(layout.places[*to], Place::Inline | Place::Case))
        };
        // A case of a switch around this one is only somewhere to jump to.
        let mut chained = FxHashSet::default();
        for first in targets.iter().filter(|to| layout.places[**to] == Place::Inline) {
            chained.extend(std::iter::successors(next_case(first), next_case));
        }
        self.scopes.push(Scope { header: None, height: self.waiting.len(), breaks: BTreeSet::new() });
        let mut cases = Vec::new();
        for &first in targets.iter().filter(|to| !chained.contains(to)) {
            let mut case = Some(first);
            while let Some(to) = case {
                let is_here = chained.contains(&to) || self.target(node, to).is_none();
                case = next_case(&to).filter(|_| is_here);
                self.announce(case.as_slice(), out);
                let body = if is_here { self.block(to)? } else { self.jump(node, to)? };
                self.waiting.truncate(self.waiting.len() - usize::from(case.is_some()));
                cases.push(Case { labels: labels.get(&to).map_or_default(|own| own.to_vec()), body });
            }
        }
        out.push(Stmt::Switch(value.clone(), cases));
        self.close_scope(out);
        Ok(())
    }

    /// What an edge jumps to, unless its node stands in the jump's place.
    fn target(&self, from: usize, to: usize) -> Option<Target> {
        match self.layout.places[to] {
            _ if self.layout.rank[to] <= self.layout.rank[from] => Some(Target::Again(to)),
            Place::Steps(header) => Some(Target::Again(header)),
            Place::Follower | Place::Case => Some(Target::Follower(to)),
            Place::Inline => None,
        }
    }

    fn jump(&mut self, from: usize, to: usize) -> Result<Vec<Stmt>> {
        let Some(target) = self.target(from, to) else { return self.block(to) };
        let (way, mut out) = (self.go(target), Vec::new());
        if way != Some(Stmt::Continue) {
            self.set(target, true, &mut out);
        }
        out.extend(way);
        Ok(out)
    }

    /// Heads for `target`, and gives the statement that does so. With none, falling through gets there.
    fn go(&mut self, target: Target) -> Option<Stmt> {
        match target {
            Target::Again(header)
                if self.scopes.iter().rev().find_map(|scope| scope.header) == Some(header) =>
            {
                Some(Stmt::Continue)
            }
            Target::Follower(node)
                if self.scopes.last().is_none_or(|scope| scope.height <= self.slots[node]) =>
            {
                self.needs.guarded.extend(&self.waiting[self.slots[node] + 1..]);
                None
            }
            _ => {
                self.scopes.last_mut().expect("the target is outside a scope").breaks.insert(target);
                Some(Stmt::Break)
            }
        }
    }

    /// Sends each `break` of the loop or switch that has just ended on its way.
    fn close_scope(&mut self, out: &mut Vec<Stmt>) {
        let breaks = self.scopes.pop().map_or_default(|scope| scope.breaks);
        let mut ways = Vec::from_iter(breaks.into_iter().map(|target| (target, self.go(target))));
        for way in [Stmt::Continue, Stmt::Break] {
            let targets = Vec::from_iter(ways.extract_if(.., |(_, own)| own.as_ref() == Some(&way)));
            if ways.is_empty() {
                return out.extend(targets.first().map(|_| way));
            }
            let taken =
                targets.into_iter().map(|(target, _)| self.flag(target)).reduce(|a, b| a.binary("||", b));
            out.extend(taken.map(|taken| Stmt::If(taken, vec![way], Vec::new())));
        }
    }
}
