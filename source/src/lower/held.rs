//! Holds each value's expression back until it is used, and gives it a variable when it can wait no longer.
//!
//! C evaluates the parts of an expression in any order. So an expression with an effect waits only while none that
//! reads memory does, and nothing waits past a statement that could change its value.

use super::body::Body;
use super::infer::Slot;
use super::plan::Home;
use crate::Result;
use crate::ir::{self, Value};
use crate::names;
use crate::tree::{Expr, Op, Stmt, Type, Variable, declare};

/// The most parts in an expression that waits, and in one that is written more than once.
const LARGEST: usize = 24;
const LARGEST_REPEATED: usize = 8;
const MOST_WAITING: usize = 48;

/// What evaluating an expression does, beyond reading variables.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Eq, Ord)]
pub enum Touch {
    #[default]
    Nothing,
    Reads,
    Acts,
}

/// A value. A pointer keeps its constant offset apart, until it is known what lies there.
#[derive(Clone)]
pub struct Held {
    pub expr: Expr,
    pub offset: i64,
    /// The offset may lead out of the object.
    pub is_loose: bool,
}

pub struct Waiting {
    inst: usize,
    uses: usize,
    touch: Touch,
}

impl From<Expr> for Held {
    fn from(expr: Expr) -> Self {
        Self { expr, offset: 0, is_loose: false }
    }
}

impl Body<'_, '_> {
    /// Uses a value once.
    pub fn take(&mut self, value: &Value) -> Result<Held> {
        let Value::Local(local) = value else { return self.constant(value) };
        let mut is_last = false;
        if let Some(place) = self.waiting.iter().position(|waiting| waiting.inst == *local) {
            self.touch = self.touch.max(self.waiting[place].touch);
            self.waiting[place].uses -= 1;
            is_last = self.waiting[place].uses == 0;
            if is_last {
                self.waiting.remove(place);
            }
        }
        let held = if is_last { self.held[*local].take() } else { self.held[*local].clone() };
        held.ok_or_else(|| "a value that is used before it is made".to_owned())
    }

    pub fn value(&mut self, value: &Value) -> Result<Expr> {
        self.take(value).map(|held| self.pointer(held))
    }

    /// For a place where it may not be evaluated at all.
    pub fn calm(&mut self, value: &Value) -> Result<Expr> {
        self.settle(|_, waiting| Some(waiting.inst) == value.local() && waiting.touch == Touch::Acts)?;
        self.value(value)
    }

    /// For a place where it is written more than once.
    pub fn atom(&mut self, value: &Value) -> Result<Expr> {
        self.settle(|expr, waiting| {
            Some(waiting.inst) == value.local() && (!expr.args.is_empty() || waiting.touch == Touch::Acts)
        })?;
        self.value(value)
    }

    /// Puts an expression that is no value of LLVM's in a variable, unless it is as simple as one.
    pub fn temporary(&mut self, expr: Expr) -> Expr {
        if expr.args.is_empty() { expr } else { self.copy("", expr) }
    }

    pub fn copy(&mut self, name: &str, expr: Expr) -> Expr {
        let variable = declare(&mut self.variables, Variable::new(name, expr.ty.clone()));
        self.out.push(Stmt::Assign(variable.clone(), expr));
        variable
    }

    /// Gives variables to the waiting values that are `chosen`.
    fn settle(&mut self, chosen: impl Fn(&Expr, &Waiting) -> bool) -> Result<()> {
        let held = &self.held;
        let is_chosen = |it: &mut Waiting| held[it.inst].as_ref().is_some_and(|held| chosen(&held.expr, it));
        for Waiting { inst, .. } in Vec::from_iter(self.waiting.extract_if(.., is_chosen)) {
            let held = self.held[inst].take().expect("it was chosen by its expression");
            self.assign(inst, held)?;
        }
        Ok(())
    }

    /// Says what the instruction in hand does. Its operands have to be taken first.
    pub fn touches(&mut self, touch: Touch) -> Result<()> {
        self.touch = self.touch.max(touch);
        let least = if touch == Touch::Acts { Touch::Reads } else { Touch::Acts };
        self.settle(|_, waiting| touch != Touch::Nothing && waiting.touch >= least)
    }

    /// Writes a statement that may change any memory.
    pub fn act(&mut self, stmt: Stmt) -> Result<()> {
        self.touches(Touch::Acts)?;
        self.out.push(stmt);
        Ok(())
    }

    /// Sets a variable that stands for an `alloca`.
    pub fn set(&mut self, target: Expr, value: Expr) -> Result<()> {
        let variable = target.variable().expect("a register is a variable");
        self.settle(|expr, waiting| expr.mentions(variable) || waiting.touch == Touch::Acts)?;
        let value = self.coerce(value, &target.ty);
        self.out.push(Stmt::Assign(target, value));
        Ok(())
    }

    /// A value with no name is called after what it was read from.
    fn suggestion(&self, expr: &Expr) -> String {
        match (&expr.op, expr.args.first().map(|arg| (arg, &arg.ty))) {
            (Op::Member(field), Some((_, Type::Record(record)))) => {
                self.unit.types.records[*record].fields[*field].name.clone()
            }
            (Op::Variable(variable), _) => self.variables[*variable].name.clone(),
            (Op::Cast, Some((arg, _))) => self.suggestion(arg),
            _ => String::new(),
        }
    }

    /// Declares the variable of an instruction's value.
    pub fn variable(&mut self, inst: usize, value: Option<&Expr>) -> Result<Expr> {
        let (own, fate) = (&self.function.insts[inst], &self.plan.fates[inst]);
        let ty = match (value, own.ty.scalar()) {
            // A mask keeps the width of the lanes that were compared.
            (Some(value), ir::Type::Int(1)) if !fate.feeds_phi => value.ty.clone(),
            _ => self.unit.value_type(Slot::Value(self.place, inst), &own.ty)?,
        };
        let (name, is_named) = names::of_value(&own.name);
        let suggested = value.filter(|_| name.is_empty()).map(|value| self.suggestion(value));
        let is_named = is_named && matches!(own.op, ir::Op::Phi(_));
        if fate.is_wild {
            self.wild.insert(self.variables.len());
        }
        Ok(declare(
            &mut self.variables,
            Variable { is_named, ..Variable::new(suggested.as_deref().unwrap_or(name), ty) },
        ))
    }

    fn assign(&mut self, inst: usize, held: Held) -> Result<()> {
        let variable = self.variable(inst, (held.offset == 0).then_some(&held.expr))?;
        let value = self.fitted(held, &variable.ty);
        self.out.push(Stmt::Assign(variable.clone(), value));
        self.held[inst] = Some(variable.into());
        Ok(())
    }

    /// Records the value of the instruction in hand.
    pub fn define(&mut self, inst: usize, held: Held) -> Result<()> {
        let (fate, touch) = (&self.plan.fates[inst], self.touch);
        let fits = match fate.uses {
            1 => held.expr.size() <= LARGEST,
            _ => held.expr.size() <= LARGEST_REPEATED && touch != Touch::Acts,
        };
        // A sampler can only be a constant or a parameter.
        let is_fixed = matches!(held.expr.ty, Type::Named(_)) && matches!(held.expr.op, Op::Literal(_));
        match fate.home {
            _ if held.expr == Expr::zero(Type::Void) => {}
            _ if fate.uses == 0 && held.expr.args.is_empty() && !held.expr.has_effects() => {}
            _ if fate.uses == 0 && (touch == Touch::Acts || held.expr.ty == Type::Void) => {
                self.out.push(Stmt::Eval(held.expr))
            }
            _ if is_fixed => self.held[inst] = Some(held),
            Home::Floating => self.held[inst] = Some(held),
            Home::Folded if fits => {
                self.waiting.push(Waiting { inst, uses: fate.uses, touch });
                self.held[inst] = Some(held);
                let oldest =
                    self.waiting.first().filter(|_| self.waiting.len() > MOST_WAITING).map(|it| it.inst);
                self.settle(|_, waiting| Some(waiting.inst) == oldest)?;
            }
            _ => self.assign(inst, held)?,
        }
        Ok(())
    }
}
