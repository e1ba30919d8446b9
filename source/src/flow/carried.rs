//! Whether some statements may read a variable before they set it. If not, it carries nothing into them.

use crate::tree::Stmt;

/// After this many statements the answer is taken to be yes, which is always safe.
const PATIENCE: usize = 400;

struct Search {
    variable: usize,
    patience: usize,
    /// Whether it is set at every `break` so far of the innermost loop or switch.
    is_set_at_breaks: bool,
}

pub fn is_carried_into(stmts: &[Stmt], variable: usize) -> bool {
    Search { variable, patience: PATIENCE, is_set_at_breaks: true }.block(stmts).is_none()
}

impl Search {
    /// Whether it is set wherever control runs off the end, or `None` if it may be read first.
    fn block(&mut self, stmts: &[Stmt]) -> Option<bool> {
        for stmt in stmts {
            self.patience = self.patience.checked_sub(1)?;
            if self.stmt(stmt)? {
                return Some(true);
            }
        }
        Some(false)
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<bool> {
        let variable = self.variable;
        if let Some((_, value)) = stmt.assignment().filter(|(set, _)| *set == variable) {
            return (!value.mentions(variable)).then_some(true);
        }
        let is_read = stmt.exprs().iter().any(|expr| expr.mentions(variable));
        let outer = self.is_set_at_breaks;
        let is_set_at_end = match stmt {
            Stmt::Loop(it) if it.tests_last => {
                self.is_set_at_breaks = true;
                Some(self.block(&it.body)?).filter(|is_set| *is_set || !is_read)?
            }
            _ if is_read => return None,
            Stmt::If(_, then, otherwise) => return Some(self.block(then)? & self.block(otherwise)?),
            Stmt::Loop(it) => {
                self.is_set_at_breaks = true;
                self.block(&it.body)?;
                it.test.is_none()
            }
            Stmt::Switch(_, cases) => {
                self.is_set_at_breaks = true;
                let last = cases.iter().try_fold(false, |_, case| self.block(&case.body))?;
                last && cases.iter().any(|case| case.labels.is_empty())
            }
            _ => {
                self.is_set_at_breaks &= *stmt != Stmt::Break;
                return Some(stmt.is_jump());
            }
        };
        Some(std::mem::replace(&mut self.is_set_at_breaks, outer) && is_set_at_end)
    }
}
