//! Rewrites statements as a person would have written them: early exits, `while`, `do` and `for`.

use std::mem::take;

use crate::tree::{Case, Expr, Loop, Op, Stmt};

pub fn function(body: &mut Vec<Stmt>) {
    block(body);
    drop_last(body, &Stmt::Return(None));
}

fn block(stmts: &mut Vec<Stmt>) {
    for mut stmt in take(stmts) {
        stmt.blocks_mut().into_iter().for_each(block);
        match stmt {
            Stmt::If(condition, then, otherwise) => branch(condition, then, otherwise, stmts),
            Stmt::Loop(it) => stmts.push(Stmt::Loop(Box::new(shaped(*it)))),
            Stmt::Switch(value, cases) => stmts.push(Stmt::Switch(value, without_idle(cases))),
            other => stmts.push(other),
        }
    }
}

fn last_jump(stmts: &[Stmt]) -> Option<&Stmt> {
    stmts.last().filter(|last| last.is_jump())
}

/// The number of statements at any depth, counted no further than `limit`.
fn length(stmts: &[Stmt], limit: usize) -> usize {
    let mut count = 0;
    for stmt in stmts.iter().take(limit) {
        count += 1;
        for inner in stmt.blocks() {
            count += length(inner, limit.saturating_sub(count));
        }
    }
    count.min(limit)
}

fn branch(mut condition: Expr, mut then: Vec<Stmt>, mut otherwise: Vec<Stmt>, out: &mut Vec<Stmt>) {
    if last_jump(&then).is_some() && then.last() == otherwise.last() {
        let shared = then.pop().and(otherwise.pop());
        branch(condition, then, otherwise, out);
        return out.extend(shared);
    }
    let swaps = match (last_jump(&then), last_jump(&otherwise)) {
        (Some(Stmt::Continue), Some(_)) => true,
        (Some(_), Some(Stmt::Continue) | None) => false,
        (Some(_), Some(_)) => length(&otherwise, 30) < length(&then, 30),
        (None, Some(_)) => true,
        // An `if` alone reads best after `else`.
        (None, None) => {
            let is_chain = |stmts: &[Stmt]| matches!(stmts, [Stmt::If(..)]);
            then.is_empty() || is_chain(&then) && !is_chain(&otherwise) && !otherwise.is_empty()
        }
    };
    if swaps {
        (condition, then, otherwise) = (condition.negated(), otherwise, then);
    }
    if then.is_empty() {
        out.extend(condition.has_effects().then_some(Stmt::Eval(condition)));
    } else if last_jump(&then).is_some() {
        out.push(Stmt::If(condition, then, Vec::new()));
        out.append(&mut otherwise);
    } else {
        out.push(Stmt::If(condition, then, otherwise));
    }
}

/// Removes `jump` wherever it is the last thing that `stmts` do, since their end does the same.
fn drop_last(stmts: &mut Vec<Stmt>, jump: &Stmt) {
    stmts.pop_if(|last| last == jump);
    match stmts.pop() {
        Some(Stmt::If(condition, mut then, mut otherwise)) => {
            drop_last(&mut then, jump);
            drop_last(&mut otherwise, jump);
            branch(condition, then, otherwise, stmts);
        }
        Some(Stmt::Switch(value, mut cases)) => {
            let ends = cases.iter_mut().filter_map(|case| case.body.last_mut());
            ends.filter(|last| *last == jump).for_each(|last| *last = Stmt::Break);
            stmts.push(Stmt::Switch(value, without_idle(cases)));
        }
        other => stmts.extend(other),
    }
}

/// Leaves out a last default that does nothing.
fn without_idle(mut cases: Vec<Case>) -> Vec<Case> {
    cases.pop_if(|last| last.labels.is_empty() && last.body == [Stmt::Break]);
    cases
}

/// Whether there is a `continue` for the loop whose body this is.
fn continues(stmts: &[Stmt]) -> bool {
    stmts.iter().any(|stmt| match stmt {
        Stmt::Loop(_) => false,
        _ => *stmt == Stmt::Continue || stmt.blocks().into_iter().any(|inner| continues(inner)),
    })
}

/// The condition for going on, if all that `stmt` does is to break otherwise.
fn test_of(stmt: Option<&Stmt>) -> Option<Expr> {
    match stmt? {
        Stmt::If(stop, then, otherwise) if *then == [Stmt::Break] && otherwise.is_empty() => {
            Some(stop.clone().negated())
        }
        _ => None,
    }
}

fn shaped(mut it: Loop) -> Loop {
    // Only a block that runs once has its test yet.
    if it.tests_last {
        drop_last(&mut it.body, &Stmt::Break);
        return it;
    }
    drop_last(&mut it.body, &Stmt::Continue);
    if let [.., Stmt::If(goes_on, then, otherwise), Stmt::Break] = &mut it.body[..]
        && *then == [Stmt::Continue]
        && otherwise.is_empty()
    {
        (*goes_on, then[0]) = (goes_on.clone().negated(), Stmt::Break);
        it.body.pop();
    }
    let is_plain = it.steps.is_empty() && !continues(&it.body);
    if let Some(test) = test_of(it.body.first()) {
        it.body.remove(0);
        let is_step = |last: &mut Stmt| {
            last.assignment().is_some_and(|(variable, value)| {
                test.mentions(variable) && value.mentions(variable) && !value.any(&|part| part.op == Op::Call)
            })
        };
        if is_plain && it.body.len() > 1 {
            it.steps.extend(it.body.pop_if(is_step));
        }
        it.test = Some(test);
    } else if let Some(test) = test_of(it.body.last()).filter(|_| is_plain) {
        it.body.pop();
        (it.test, it.tests_last) = (Some(test), true);
    }
    it
}
