//! Builds expressions, each in the simplest form that means the same.

use crate::tree::{Expr, Op, Type};

pub fn mask(bits: u32) -> u128 {
    u128::MAX >> (128 - bits)
}

/// The low `width` bits as a signed number.
pub fn signed(bits: u128, width: u32) -> i128 {
    (bits << (128 - width)) as i128 >> (128 - width)
}

impl Expr {
    pub fn new(op: Op, ty: Type, args: impl Into<Vec<Self>>) -> Self {
        Self { op, ty, args: args.into() }
    }

    pub fn leaf(op: Op, ty: Type) -> Self {
        Self::new(op, ty, [])
    }

    /// `value` as the integer type `ty` has it.
    pub fn number(value: i128, ty: Type) -> Self {
        let bits = ty.integer().map_or(128, |(bits, _)| bits);
        Self::leaf(Op::Literal(value as u128 & mask(bits)), ty)
    }

    pub fn int(value: impl Into<i128>) -> Self {
        Self::number(value.into(), Type::INT)
    }

    pub fn truth(value: bool) -> Self {
        Self::number(value.into(), Type::Bool)
    }

    pub fn zero(ty: Type) -> Self {
        let is_whole = matches!(ty, Type::Vector(..) | Type::Array(..) | Type::Record(_));
        Self::leaf(if is_whole { Op::List } else { Op::Literal(0) }, ty)
    }

    pub fn builtin(name: &str, ty: Type, args: impl Into<Vec<Self>>) -> Self {
        Self::new(Op::Builtin(name.into()), ty, args)
    }

    pub fn word(name: &str) -> Self {
        Self::leaf(Op::Word(name.into()), Type::INT)
    }

    pub fn variable(&self) -> Option<usize> {
        if let Op::Variable(variable) = self.op { Some(variable) } else { None }
    }

    /// The value of an integer literal. One of 128 unsigned bits may come out negative.
    pub fn constant(&self) -> Option<i128> {
        let (Op::Literal(bits), Some((width, has_sign))) = (&self.op, self.ty.integer()) else { return None };
        Some(if has_sign { signed(*bits, width) } else { *bits as i128 })
    }

    pub fn is_zero(&self) -> bool {
        match &self.op {
            Op::Literal(bits) => *bits == 0,
            Op::List => self.args.iter().all(Self::is_zero),
            _ => false,
        }
    }

    pub fn walk(&self, visit: &mut impl FnMut(&Self)) {
        visit(self);
        self.args.iter().for_each(|arg| arg.walk(visit));
    }

    pub fn walk_mut(&mut self, visit: &mut impl FnMut(&mut Self)) {
        visit(self);
        self.args.iter_mut().for_each(|arg| arg.walk_mut(visit));
    }

    pub fn any(&self, holds: &impl Fn(&Self) -> bool) -> bool {
        holds(self) || self.args.iter().any(|arg| arg.any(holds))
    }

    pub fn mentions(&self, variable: usize) -> bool {
        self.any(&|expr| expr.op == Op::Variable(variable))
    }

    pub fn size(&self) -> usize {
        usize::from(!matches!(self.op, Op::Cast | Op::Decay | Op::Deref))
            + self.args.iter().map(Self::size).sum::<usize>()
    }

    pub fn has_effects(&self) -> bool {
        self.any(&|expr| match expr.op {
            Op::Call | Op::Builtin(_) => true,
            _ => matches!(expr.ty.inner(), Type::Volatile(_)),
        })
    }

    pub fn operand(mut self) -> Self {
        self.args.swap_remove(0)
    }

    /// Converts as C does, except that a vector keeps its bits.
    pub fn cast(self, ty: &Type) -> Self {
        if self.ty == *ty {
            return self;
        }
        let widths = self.ty.integer().zip(ty.integer()).filter(|_| *ty != Type::Bool);
        let are_pointers = self.ty.space().is_some() && self.ty.space() == ty.space();
        match (&self.op, widths) {
            (Op::Literal(_), Some(_)) => Self::number(self.constant().unwrap_or(0), ty.clone()),
            (Op::Literal(0), _) if are_pointers => Self::zero(ty.clone()),
            (Op::Cast, Some(((from, _), (to, _))))
                if self.args[0].ty.fits(&self.ty)
                    || to <= from && self.args[0].ty.integer().is_some() && self.ty != Type::Bool =>
            {
                self.operand().cast(ty)
            }
            (Op::Cast, _) if are_pointers && self.args[0].ty.space() == ty.space() => self.operand().cast(ty),
            (Op::Select, Some(_)) if self.args[1..].iter().all(|arm| arm.constant().is_some()) => {
                let mut args = self.args;
                let arms = args.split_off(1).into_iter().map(|arm| arm.cast(ty));
                Self::new(Op::Select, ty.clone(), Vec::from_iter(args.into_iter().chain(arms)))
            }
            (Op::List, _) if ty.is_vector() && self.ty.with_sign(true) == ty.with_sign(true) => {
                let lanes = self.args.into_iter().map(|lane| lane.cast(ty.inner()));
                Self::new(Op::List, ty.clone(), Vec::from_iter(lanes))
            }
            _ if ty.is_vector() => self.reinterpret(ty),
            _ => Self::new(Op::Cast, ty.clone(), [self]),
        }
    }

    pub fn with_sign(self, signed: bool) -> Self {
        let ty = self.ty.with_sign(signed);
        self.cast(&ty)
    }

    pub fn reinterpret(self, ty: &Type) -> Self {
        match self.op {
            _ if self.ty == *ty => self,
            Op::Reinterpret => self.operand().reinterpret(ty),
            _ => Self::new(Op::Reinterpret, ty.clone(), [self]),
        }
    }

    pub fn unary(self, operator: &'static str) -> Self {
        Self::new(Op::Unary(operator), self.ty.clone(), [self])
    }

    pub fn binary(self, operator: &'static str, other: Self) -> Self {
        Self::new(Op::Binary(operator), self.ty.clone(), [self, other])
    }

    /// With a literal of its own type on the right.
    pub fn by(self, operator: &'static str, number: i128) -> Self {
        let number = Self::number(number, self.ty.clone());
        self.binary(operator, number)
    }

    pub fn compare(self, operator: &'static str, other: Self) -> Self {
        let is_truth = self.op == Op::Cast && self.args[0].ty == Type::Bool && other.constant() == Some(0);
        match operator {
            "!=" if is_truth => self.operand(),
            "==" if is_truth => self.operand().negated(),
            _ => Self::new(Op::Binary(operator), Type::Bool, [self, other]),
        }
    }

    /// The opposite of a truth value.
    pub fn negated(mut self) -> Self {
        let is_float = self.args.first().is_some_and(|arg| matches!(arg.ty, Type::Float(_)));
        let opposite = match self.op {
            Op::Literal(bit) => return Self::truth(bit == 0),
            Op::Unary("!") => return self.operand(),
            Op::Binary(operator @ ("&&" | "||")) => {
                self.args = self.args.into_iter().map(Self::negated).collect();
                if operator == "&&" { "||" } else { "&&" }
            }
            Op::Binary("==") => "!=",
            Op::Binary("!=") => "==",
            Op::Binary("<") if !is_float => ">=",
            Op::Binary("<=") if !is_float => ">",
            Op::Binary(">") if !is_float => "<=",
            Op::Binary(">=") if !is_float => "<",
            _ => return self.unary("!"),
        };
        Self { op: Op::Binary(opposite), ..self }
    }

    /// `then` and `otherwise` have one type.
    pub fn select(self, then: Self, otherwise: Self) -> Self {
        let known = |arm: &Self| arm.constant().filter(|_| arm.ty == Type::Bool);
        match (known(&then), known(&otherwise)) {
            (Some(1), Some(0)) => self,
            (Some(0), Some(1)) => self.negated(),
            (_, Some(0)) => self.binary("&&", then),
            (Some(1), _) => self.binary("||", otherwise),
            (Some(_), _) => self.negated().binary("&&", otherwise),
            (_, Some(_)) => self.negated().binary("||", then),
            _ => Self::new(Op::Select, then.ty.clone(), [self, then, otherwise]),
        }
    }

    /// The address of a place that is in `space`.
    pub fn address(self, space: u32) -> Self {
        match self.op {
            Op::Deref if *self.args[0].ty.inner() == self.ty => self.operand(),
            _ => Self::new(Op::AddressOf, self.ty.clone().pointer(space), [self]),
        }
    }

    pub fn deref(self) -> Self {
        match self.op {
            Op::AddressOf => self.operand(),
            _ => Self::new(Op::Deref, self.ty.inner().clone(), [self]),
        }
    }

    pub fn decay(self, space: u32) -> Self {
        Self::new(Op::Decay, self.ty.inner().clone().pointer(space), [self])
    }

    /// A pointer moved by `index` elements. `op` is `Element`, `Offset` or `Advance`.
    pub fn moved(self, op: Op, index: Self) -> Self {
        if index.is_zero() { self } else { Self::new(op, self.ty.clone(), [self, index]) }
    }

    /// The element of an array that is in `space`, by a number that is within its bounds.
    pub fn element(self, space: u32, index: u64) -> Self {
        self.decay(space).moved(Op::Element, Self::index(index)).deref()
    }

    /// A number of the type that indices have.
    pub fn index(value: impl Into<i128>) -> Self {
        Self::number(value.into(), Type::int(64, true))
    }

    /// Adds a constant to an integer.
    pub fn plus(self, number: i128) -> Self {
        match self.constant() {
            Some(own) => Self::number(own.wrapping_add(number), self.ty),
            None if number == 0 => self,
            None if number < 0 => self.by("-", number.wrapping_neg()),
            None => self.by("+", number),
        }
    }

    /// These lanes of a vector, which make one of type `ty`.
    pub fn swizzle(self, picks: &[u32], ty: Type) -> Self {
        if let Op::Swizzle(lanes) = &self.op {
            let picks = Vec::from_iter(picks.iter().map(|pick| lanes[*pick as usize]));
            return self.operand().swizzle(&picks, ty);
        }
        Self::new(Op::Swizzle(picks.into()), ty, [self])
    }

    pub fn lane(mut self, index: u32) -> Self {
        let ty = self.ty.inner().clone();
        match self.op {
            Op::List if (index as usize) < self.args.len() => self.args.swap_remove(index as usize),
            Op::List => Self::zero(ty),
            Op::Swizzle(ref lanes) => {
                let index = lanes[index as usize];
                self.operand().lane(index)
            }
            _ => Self::new(Op::Lane, ty, [self, Self::int(index)]),
        }
    }
}
