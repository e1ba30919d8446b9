//! Arithmetic, comparisons and conversions of single numbers.
//!
//! Nothing is computed in fewer than 32 bits, since C would not. What may wrap is computed without a sign.

use super::body::Body;
use super::plan::Fate;
use super::types::is_exact;
use crate::expr::{mask, signed};
use crate::ir::{self, Binary, Conversion, Float, Inst, Order, Relation};
use crate::tree::{Expr, Op, Type};
use crate::{Dialect, Result};

fn bits(expr: &Expr) -> u32 {
    expr.ty.integer().map_or(0, |(bits, _)| bits)
}

/// As C promotes it.
fn promoted(expr: Expr) -> Expr {
    if bits(&expr) < 32 { expr.cast(&Type::INT) } else { expr }
}

/// A value of `width` bits as a signed number.
pub fn as_signed(expr: Expr, width: u32) -> Expr {
    let room = bits(&expr).max(32);
    match expr.constant() {
        _ if is_exact(width) => expr.with_sign(true),
        Some(value) => Expr::number(signed(value as u128, width), Type::int(room, true)),
        None if width == 1 => promoted(expr).unary("-"),
        None => {
            let spare = Expr::int(room - width);
            expr.cast(&Type::int(room, false)).binary("<<", spare.clone()).with_sign(true).binary(">>", spare)
        }
    }
}

pub fn with_sign(expr: Expr, width: u32, signed: bool) -> Expr {
    if signed { as_signed(expr, width) } else { expr.with_sign(false) }
}

/// The low `width` bits of any integer, as a value of that width.
pub fn narrowed(expr: Expr, width: u32) -> Expr {
    let ty = Type::int(width.next_power_of_two().max(8), is_exact(width) && expr.ty.is_signed());
    match expr.constant() {
        Some(value) if width == 1 => Expr::truth(value & 1 == 1),
        Some(value) => Expr::number(value & mask(width) as i128, ty),
        None if is_exact(width) => expr.cast(&ty),
        None if width == 1 => {
            let low = promoted(expr).by("&", 1);
            let zero = Expr::zero(low.ty.clone());
            low.compare("!=", zero)
        }
        None => expr
            .cast(&Type::int(width.next_power_of_two().max(32), false))
            .by("&", mask(width) as i128)
            .cast(&ty),
    }
}

/// The sign that needs the fewest casts, where either will do.
fn leaning(a: &Expr, b: &Expr) -> bool {
    [a, b].iter().filter(|it| it.constant().is_none()).all(|it| it.ty.inner().is_signed())
}

pub fn symbol(binary: Binary) -> &'static str {
    match binary {
        Binary::Add => "+",
        Binary::Sub => "-",
        Binary::Mul => "*",
        Binary::Div | Binary::UnsignedDiv => "/",
        Binary::Rem | Binary::UnsignedRem => "%",
        Binary::Shl => "<<",
        Binary::LogicalShr | Binary::ArithmeticShr => ">>",
        Binary::And => "&",
        Binary::Or => "|",
        Binary::Xor => "^",
    }
}

/// The operator for a relation, and the one for its opposite.
pub fn operators(relation: Relation) -> Option<[&'static str; 2]> {
    Some(match relation {
        Relation::Equal => ["==", "!="],
        Relation::NotEqual => ["!=", "=="],
        Relation::Less => ["<", ">="],
        Relation::LessOrEqual => ["<=", ">"],
        Relation::Greater => [">", "<="],
        Relation::GreaterOrEqual => [">=", "<"],
        Relation::Any | Relation::Never => return None,
    })
}

fn shift(binary: Binary, nsw: bool, width: u32, a: Expr, count: Expr, is_certain: bool) -> Expr {
    let room = bits(&a).max(32);
    let count = match count.constant() {
        // The result is poison, so any count will do.
        Some(count) if !(0..i128::from(width)).contains(&count) => Expr::int(0),
        Some(count) if binary == Binary::Shl && nsw && a.ty.is_signed() && width >= 32 && count < 16 => {
            return a.by("*", 1 << count);
        }
        Some(count) => Expr::int(count),
        None if is_certain => promoted(count),
        None => promoted(count).by("&", i128::from(room - 1)),
    };
    let a = match binary {
        Binary::Shl => a.cast(&Type::int(room, false)),
        _ => promoted(with_sign(a, width, binary == Binary::ArithmeticShr)),
    };
    narrowed(a.binary(symbol(binary), count), width)
}

pub fn integers(binary: Binary, nsw: bool, width: u32, a: Expr, b: Expr, is_certain: bool) -> Expr {
    let (operator, room) = (symbol(binary), bits(&a).max(32));
    let result = match binary {
        Binary::And if width == 1 => return a.binary("&&", b),
        Binary::Or if width == 1 => return a.binary("||", b),
        Binary::Xor if width == 1 => {
            return if b.constant() == Some(1) { a.negated() } else { a.compare("!=", b) };
        }
        Binary::Shl | Binary::LogicalShr | Binary::ArithmeticShr => {
            return shift(binary, nsw, width, a, b, is_certain);
        }
        Binary::Div | Binary::Rem | Binary::UnsignedDiv | Binary::UnsignedRem => {
            let [a, b] =
                [a, b].map(|it| promoted(with_sign(it, width, matches!(binary, Binary::Div | Binary::Rem))));
            a.binary(operator, b)
        }
        Binary::And | Binary::Or | Binary::Xor => {
            let (is_not, sign) = (
                binary == Binary::Xor && is_exact(width) && b.constant() == Some(-1),
                is_exact(width) && leaning(&a, &b),
            );
            let [a, b] = [a, b].map(|it| promoted(it.with_sign(sign)));
            let whole = if is_not { a.unary("~") } else { a.binary(operator, b) };
            return whole.cast(&Type::int(width.next_power_of_two().max(8), sign));
        }
        Binary::Add | Binary::Sub | Binary::Mul => {
            let is_small = |it: &Expr| match (&it.op, it.constant()) {
                (Op::Cast, _) => it.ty.is_signed() && it.args[0].ty.fits(&Type::INT),
                (_, value) => value.is_some_and(|value| i32::try_from(value).is_ok()),
            };
            let cannot_overflow = width <= if binary == Binary::Mul { 8 } else { 16 }
                || width == 64 && is_small(&a) && is_small(&b);
            let ty =
                Type::int(room, cannot_overflow || nsw && is_exact(width) && width >= 32 && leaning(&a, &b));
            let step = b
                .constant()
                .map(|step| signed(step as u128, width))
                .filter(|step| (-(1 << 30)..0).contains(step));
            match (binary, step) {
                (Binary::Add, Some(step)) => a.cast(&ty).plus(step),
                (Binary::Sub, _) if a.is_zero() => b.cast(&ty).unary("-"),
                _ => a.cast(&ty).binary(operator, b.cast(&ty)),
            }
        }
    };
    narrowed(result, width)
}

fn compare_integers(relation: Relation, order: Order, width: u32, a: Expr, b: Expr) -> Expr {
    let [operator, _] = operators(relation).expect("integers are always ordered");
    let sign = match (relation, order) {
        (Relation::Equal | Relation::NotEqual, _) | (_, Order::Either) => is_exact(width) && leaning(&a, &b),
        _ => order == Order::Signed,
    };
    with_sign(a, width, sign).compare(operator, with_sign(b, width, sign))
}

/// Whether a comparison of floats has to mention its operands twice, or not at all.
pub fn is_compound(relation: Relation, order: Order) -> bool {
    matches!(
        (relation, order),
        (Relation::Any | Relation::Never, _)
            | (Relation::NotEqual, Order::Ordered)
            | (Relation::Equal, Order::Unordered)
    )
}

fn compare_floats(relation: Relation, order: Order, a: Expr, b: Expr) -> Expr {
    let is_number =
        |it: &Expr| if it.is_zero() { Expr::truth(true) } else { it.clone().compare("==", it.clone()) };
    let differ = || a.clone().compare("<", b.clone()).binary("||", a.clone().compare(">", b.clone()));
    let are_numbers = || is_number(&a).select(is_number(&b), Expr::truth(false));
    match (relation, order == Order::Ordered, operators(relation)) {
        (Relation::Any, true, _) => are_numbers(),
        (Relation::Never, false, _) => are_numbers().negated(),
        (_, is_ordered, None) => Expr::truth(!is_ordered),
        (Relation::NotEqual, true, _) => differ(),
        (Relation::Equal, false, _) => differ().negated(),
        (_, true, Some([operator, _])) => a.compare(operator, b),
        (_, false, Some([_, opposite])) => a.compare(opposite, b).negated(),
    }
}

impl Body<'_, '_> {
    /// Calls a function of the mathematics library, whose first argument is a float.
    pub fn math(&self, name: &str, result: &Type, args: Vec<Expr>) -> Expr {
        if self.unit.dialect == Dialect::OpenCl {
            return Expr::builtin(name, result.clone(), args);
        }
        let single = Type::Float(Float::Single);
        let widened = |ty: &Type| if *ty == Type::Float(Float::Half) { single.clone() } else { ty.clone() };
        let ending = match args[0].ty {
            Type::Float(Float::Half | Float::Single) => "f",
            Type::Float(Float::Double) => "",
            Type::Float(Float::Quad) if self.unit.module.triple.starts_with("x86") => "f128",
            _ => "l",
        };
        let args = Vec::from_iter(args.into_iter().map(|arg| arg.clone().cast(&widened(&arg.ty))));
        Expr::builtin(&format!("__builtin_{name}{ending}"), widened(result), args).cast(result)
    }

    pub fn floats(&self, binary: Binary, a: Expr, b: Expr) -> Expr {
        let ty = a.ty.clone();
        match (binary, &ty) {
            (Binary::Rem, _) => self.math("fmod", &ty, vec![a, b]),
            // C may keep more precision than a half has, until a cast.
            (_, Type::Float(Float::Half)) => {
                let [a, b] = [a, b].map(|it| it.cast(&Type::Float(Float::Single)));
                a.binary(symbol(binary), b).cast(&ty)
            }
            _ => a.binary(symbol(binary), b),
        }
    }

    fn convert(
        &mut self,
        conversion: Conversion,
        from: &ir::Type,
        to: &ir::Type,
        value: Expr,
    ) -> Result<Expr> {
        let (ty, address) = (self.unit.types.value(to)?, self.unit.types.address());
        let signed =
            conversion == Conversion::Signed || conversion == Conversion::Either && value.ty.is_signed();
        Ok(match (from, to) {
            _ if conversion == Conversion::Bits => return self.bitcast(from, to, value),
            (ir::Type::Int(from), ir::Type::Int(to)) if from > to => narrowed(value, *to),
            (ir::Type::Int(from), ir::Type::Int(to)) => {
                let wide = with_sign(value, *from, signed)
                    .cast(&ty.with_sign(is_exact(*to) && (signed || *from < 32 && *to == 32)));
                if signed { narrowed(wide, *to) } else { wide }
            }
            (ir::Type::Int(from), ir::Type::Float(_)) => with_sign(value, *from, signed).cast(&ty),
            (ir::Type::Int(_), _) => value.with_sign(false).cast(&address).cast(&ty),
            (ir::Type::Float(_), ir::Type::Int(width)) => {
                narrowed(value.cast(&self.unit.types.integer(*width, false)?.with_sign(signed)), *width)
            }
            (ir::Type::Pointer(_), ir::Type::Int(width)) => {
                narrowed(self.decayed(value).cast(&address), *width)
            }
            (ir::Type::Pointer(_), ir::Type::Pointer(space)) => {
                let pointer = self.decayed(value);
                let ty = pointer.ty.inner().clone().pointer(*space);
                pointer.cast(&ty)
            }
            _ => value.cast(&ty),
        })
    }

    /// Gives two values of one LLVM type one C type.
    pub fn alike(&self, a: Expr, b: Expr) -> [Expr; 2] {
        let [a, b] = [a, b].map(|it| self.decayed(it));
        let is_vague = |it: &Expr| {
            matches!(it.op, Op::Literal(_) | Op::List) || matches!(it.ty.inner(), Type::Void | Type::Char)
        };
        let ty = match (a.ty.inner(), b.ty.inner()) {
            (Type::Function(_), _) | (_, Type::Function(_)) => Type::Void.pointer(0),
            _ => if is_vague(&a) && !matches!(b.op, Op::Literal(_)) { &b } else { &a }.ty.clone(),
        };
        [a, b].map(|it| if ty.space().is_some() { it.cast(&ty) } else { self.coerce(it, &ty) })
    }

    /// Does `inst` to one lane of each operand, or to operands that are no vectors.
    pub fn scalar(&mut self, inst: &Inst, fate: &Fate, args: Vec<Expr>) -> Result<Expr> {
        let (from, mut args) = (self.type_of(&inst.args[0]), args.into_iter());
        let mut next = || args.next().expect("the module is valid");
        Ok(match (&inst.op, from.scalar()) {
            (ir::Op::Binary(binary, nsw), ir::Type::Int(width)) => integers(
                *binary,
                *nsw && !fate.is_frozen,
                *width,
                next(),
                next(),
                fate.is_consumed && !fate.is_frozen,
            ),
            (ir::Op::Binary(binary, _), _) => self.floats(*binary, next(), next()),
            (ir::Op::Negate, _) => next().unary("-"),
            (ir::Op::Compare(relation, order), ir::Type::Int(width)) => {
                compare_integers(*relation, *order, *width, next(), next())
            }
            (ir::Op::Compare(relation, Order::Signed), ir::Type::Pointer(_)) => {
                let [a, b] = [next(), next()].map(|it| self.decayed(it).cast(&self.unit.types.address()));
                compare_integers(*relation, Order::Signed, self.unit.types.pointer_bits, a, b)
            }
            (ir::Op::Compare(relation, _), ir::Type::Pointer(_)) => {
                let [a, b] = self.alike(next(), next());
                a.compare(operators(*relation).expect("pointers are always ordered")[0], b)
            }
            (ir::Op::Compare(relation, order), _) => compare_floats(*relation, *order, next(), next()),
            (ir::Op::Convert(conversion), from) => {
                self.convert(*conversion, from, inst.ty.scalar(), next())?
            }
            (ir::Op::Address { source, .. }, _) => self.lane_address(source, inst, args.collect())?,
            _ => {
                let (condition, [then, otherwise]) = (next(), self.alike(next(), next()));
                condition.select(then, otherwise)
            }
        })
    }

    /// Any instruction that acts on each lane alone.
    pub fn operation(&mut self, inst: &Inst, place: Option<usize>) -> Result<Expr> {
        let fate = place.map_or_default(|place| self.plan.fates[place].clone());
        let from = self.type_of(&inst.args[0]);
        self.unit.types.value(&inst.ty)?;
        if matches!(inst.op, ir::Op::Convert(Conversion::Bits)) {
            let value = self.calm(&inst.args[0])?;
            return self.bitcast(&from, &inst.ty, value);
        }
        if inst.ty.lanes().is_some() && !(matches!(inst.op, ir::Op::Select) && from.lanes().is_none()) {
            return self.vector_operation(inst, &fate);
        }
        let mut args = Vec::new();
        for (number, arg) in inst.args.iter().enumerate() {
            args.push(match inst.op {
                ir::Op::Compare(relation, order) if is_compound(relation, order) => self.atom(arg)?,
                ir::Op::Select => self.calm(arg)?,
                ir::Op::Binary(..) if number > 0 && from == ir::Type::Int(1) => self.calm(arg)?,
                _ => self.value(arg)?,
            });
        }
        self.scalar(inst, &fate, args)
    }
}
