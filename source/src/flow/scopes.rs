//! Declares each variable as late as it can be.
//!
//! If its first mention sets it, in a block that holds all the others, that becomes the declaration. Otherwise
//! it is declared in the innermost such block into which it carries no value from an earlier round of a loop.

use super::carried::is_carried_into;
use crate::tree::{Expr, Stmt, Variable};

/// Statements are numbered in the order of the text, and so are blocks.
#[derive(Default)]
struct Scopes {
    /// For each statement, the variables that it is the first to mention.
    firsts: Vec<Vec<usize>>,
    /// For each variable, the last statement that mentions it.
    lasts: Vec<Option<usize>>,
    /// For each block, the first statement after it.
    ends: Vec<usize>,
    /// For each variable, the depth of the block that is to declare it.
    homes: Vec<usize>,
    open: Vec<Open>,
    next_stmt: usize,
    next_block: usize,
}

struct Open {
    end: usize,
    /// The declarations to put before the statement that is under way.
    wanted: Vec<Stmt>,
}

pub fn declare(body: Vec<Stmt>, variables: &[Variable], params: usize) -> Vec<Stmt> {
    let mut scopes =
        Scopes { lasts: vec![None; variables.len()], homes: vec![0; variables.len()], ..Scopes::default() };
    scopes.survey(&body);
    let in_memory =
        (params..variables.len()).filter(|it| variables[*it].in_memory && scopes.lasts[*it].is_some());
    let mut out = Vec::from_iter(in_memory.map(|variable| Stmt::Declare(variable, None)));
    for firsts in &mut scopes.firsts {
        firsts.retain(|variable| *variable >= params && !variables[*variable].in_memory);
    }
    scopes.find_homes(&body, false, &mut Vec::new());
    (scopes.next_stmt, scopes.next_block) = (0, 0);
    out.append(&mut scopes.place(body));
    out
}

impl Scopes {
    fn survey(&mut self, stmts: &[Stmt]) {
        let block = self.ends.len();
        self.ends.push(0);
        for stmt in stmts {
            let (number, mut firsts) = (self.firsts.len(), Vec::new());
            let mut note = |expr: &Expr| {
                firsts.extend(
                    expr.variable().filter(|variable| self.lasts[*variable].replace(number).is_none()),
                )
            };
            stmt.exprs().into_iter().for_each(|expr| expr.walk(&mut note));
            self.firsts.push(firsts);
            stmt.blocks().into_iter().for_each(|inner| self.survey(inner));
        }
        self.ends[block] = self.firsts.len();
    }

    /// `around` has the blocks that hold `stmts`: the end of each, whether it is in a loop, and what is left of it.
    fn find_homes<'a>(
        &mut self,
        stmts: &'a [Stmt],
        in_loop: bool,
        around: &mut Vec<(usize, bool, &'a [Stmt])>,
    ) {
        let end = self.ends[self.next_block];
        self.next_block += 1;
        for (place, stmt) in stmts.iter().enumerate() {
            around.push((end, in_loop, &stmts[place..]));
            for &variable in &self.firsts[self.next_stmt] {
                let fits = |&(end, in_loop, rest): &(usize, bool, &[Stmt])| {
                    self.lasts[variable] < Some(end) && !(in_loop && is_carried_into(rest, variable))
                };
                self.homes[variable] = around.iter().rposition(fits).unwrap_or(0);
            }
            self.next_stmt += 1;
            let in_loop = in_loop || matches!(stmt, Stmt::Loop(_));
            stmt.blocks().into_iter().for_each(|inner| self.find_homes(inner, in_loop, around));
            around.pop();
        }
    }

    fn place(&mut self, stmts: Vec<Stmt>) -> Vec<Stmt> {
        let (own, mut out) = (self.open.len(), Vec::<Stmt>::new());
        self.open.push(Open { end: self.ends[self.next_block], wanted: Vec::new() });
        self.next_block += 1;
        for mut stmt in stmts {
            for variable in std::mem::take(&mut self.firsts[self.next_stmt]) {
                let holds_all = |open: &Open| self.lasts[variable] < Some(open.end);
                match stmt.assignment() {
                    Some((set, value))
                        if set == variable && holds_all(&self.open[own]) && !value.mentions(set) =>
                    {
                        stmt = Stmt::Declare(variable, Some(value.clone()))
                    }
                    _ => self.open[self.homes[variable]].wanted.push(Stmt::Declare(variable, None)),
                }
            }
            self.next_stmt += 1;
            for inner in stmt.blocks_mut() {
                *inner = self.place(std::mem::take(inner));
            }
            if let Stmt::Loop(it) = &mut stmt {
                let is_stepped = |variable| {
                    it.steps.iter().any(|step| step.assignment().is_some_and(|(set, _)| set == variable))
                };
                let starts = |place: &usize| {
                    let (before, after) = (&out[*place], &out[place + 1..]);
                    before.assignment().is_some_and(|(variable, value)| {
                        let is_own = !matches!(before, Stmt::Declare(..))
                            || self.lasts[variable] < Some(self.next_stmt);
                        let is_apart = |other: &Stmt| {
                            value.constant().is_some()
                                && other.assignment().is_some_and(|(set, value)| {
                                    set != variable && !value.mentions(variable) && !value.has_effects()
                                })
                        };
                        is_stepped(variable) && is_own && after.iter().all(is_apart)
                    })
                };
                let start = (0..out.len()).rev().take(4).find(starts);
                it.start = start.map(|place| out.remove(place));
            }
            out.append(&mut self.open[own].wanted);
            out.push(stmt);
        }
        self.open.pop();
        out
    }
}
