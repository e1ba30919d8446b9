//! Vectors. What the dialect cannot do to a whole vector is done lane by lane.

use super::arithmetic::{is_compound, narrowed, operators, symbol};
use super::body::Body;
use super::plan::Fate;
use super::types::is_exact;
use crate::ir::{self, Binary, Conversion, Float, Inst, Order, Relation, Value};
use crate::tree::{Expr, Op, Stmt, Type};
use crate::{Dialect, Result};

pub fn convert(vector: Expr, ty: &Type) -> Expr {
    match vector.op {
        _ if vector.ty == *ty => vector,
        Op::List if vector.ty.inner().integer().is_some() && ty.inner().integer().is_some() => Expr::new(
            Op::List,
            ty.clone(),
            Vec::from_iter(vector.args.into_iter().map(|lane| lane.cast(ty.inner()))),
        ),
        _ => Expr::new(Op::Convert, ty.clone(), [vector]),
    }
}

fn with_lane(vector: &Type, lane: Type) -> Type {
    let Type::Vector(count, _) = vector else { unreachable!("it is a vector") };
    Type::Vector(*count, lane.into())
}

/// Whether C's lanes are just LLVM's.
fn is_plain(ty: &ir::Type) -> bool {
    match ty.scalar() {
        ir::Type::Int(width) => is_exact(*width) && *width <= 64,
        lane => matches!(lane, ir::Type::Float(Float::Single | Float::Double)),
    }
}

fn is_mask(ty: &ir::Type) -> bool {
    *ty.scalar() == ir::Type::Int(1)
}

/// The number of bits in a number, or in all lanes of a vector.
pub fn width(ty: &ir::Type, pointer_bits: u32) -> u32 {
    let lane = match ty.scalar() {
        ir::Type::Int(width) => *width,
        ir::Type::Float(float) => float.bits(),
        _ => pointer_bits,
    };
    lane * ty.lanes().unwrap_or(1)
}

/// A lane as a value of its own type.
fn from_lane(lane: Expr, ty: &ir::Type) -> Expr {
    match (ty.scalar(), lane.constant()) {
        (ir::Type::Int(1), Some(value)) => Expr::truth(value != 0),
        (ir::Type::Int(1), None) => lane.clone().compare("!=", Expr::zero(lane.ty)),
        (ir::Type::Pointer(space), _) => lane.cast(&Type::Void.pointer(*space)),
        _ => lane,
    }
}

impl Body<'_, '_> {
    fn to_lane(&self, value: Expr, lane: &Type) -> Expr {
        match value.ty {
            Type::Bool => value
                .constant()
                .map_or_else(|| value.cast(&Type::INT).unary("-"), |bit| Expr::int(-bit))
                .cast(lane),
            _ => self.decayed(value).cast(lane),
        }
    }

    /// A vector of type `ty` from the values of its lanes.
    pub fn gather(&mut self, ty: &ir::Type, lanes: Vec<Expr>) -> Result<Expr> {
        let mut vector = self.unit.types.value(ty)?;
        if lanes
            .iter()
            .any(|lane| lane.constant().is_none() && matches!(lane.ty, Type::Int { signed: false, .. }))
        {
            vector = vector.with_sign(false);
        }
        let lanes = Vec::from_iter(lanes.into_iter().map(|lane| self.to_lane(lane, vector.inner())));
        Ok(Expr::new(Op::List, vector, lanes))
    }

    fn split(&mut self, vector: Expr, ty: &ir::Type, count: u32) -> Vec<Expr> {
        let is_simple = vector.op == Op::List && vector.args.iter().all(|lane| lane.args.is_empty());
        let vector = if is_simple { vector } else { self.temporary(vector) };
        let lane = |lane| {
            if ty.lanes().is_some() { from_lane(vector.clone().lane(lane), ty) } else { vector.clone() }
        };
        (0..count).map(lane).collect()
    }

    /// The values of a vector's lanes. Anything else stands for each of them.
    pub fn lanes(&mut self, value: &Value, count: u32) -> Result<Vec<Expr>> {
        let vector = self.atom(value)?;
        Ok(self.split(vector, &self.type_of(value), count))
    }

    /// The vector whose lanes `each` makes of those of the operands.
    pub fn by_lanes(
        &mut self,
        inst: &Inst,
        mut each: impl FnMut(&mut Self, Vec<Expr>) -> Result<Expr>,
    ) -> Result<Expr> {
        let count = inst.ty.lanes().ok_or("a vector inside a struct that an intrinsic returns")?;
        let operands = inst.args.iter().map(|arg| self.lanes(arg, count)).collect::<Result<Vec<_>>>()?;
        let lane = |lane: usize| each(self, operands.iter().map(|own| own[lane].clone()).collect());
        let lanes = (0..count as usize).map(lane).collect::<Result<_>>()?;
        self.gather(&inst.ty, lanes)
    }

    /// Whether the dialect has an operator that does `inst` to all lanes.
    fn is_native(&mut self, inst: &Inst) -> Result<bool> {
        let from = self.type_of(&inst.args[0]);
        let is_full = matches!(self.unit.types.value(&inst.ty)?, Type::Vector(count, _) if Some(count) == inst.ty.lanes());
        let is_float = matches!(from.scalar(), ir::Type::Float(_));
        Ok(match inst.op {
            ir::Op::Binary(Binary::And | Binary::Or | Binary::Xor, _) => is_plain(&from) || is_mask(&from),
            ir::Op::Binary(Binary::Rem, _) if is_float => false,
            // A spare lane would divide by zero.
            ir::Op::Binary(Binary::Div | Binary::Rem | Binary::UnsignedDiv | Binary::UnsignedRem, _) => {
                is_plain(&from) && (is_full || is_float)
            }
            ir::Op::Binary(..) | ir::Op::Negate => is_plain(&from),
            ir::Op::Compare(relation, order) => is_plain(&from) && !is_compound(relation, order),
            ir::Op::Convert(_) => {
                is_plain(&inst.ty)
                    && (is_plain(&from) || is_mask(&from) && !matches!(inst.ty.scalar(), ir::Type::Float(_)))
            }
            ir::Op::Select => is_plain(&inst.ty),
            _ => false,
        })
    }

    /// The mask that comparing two such vectors gives.
    fn mask_type(&self, vector: &Type) -> Type {
        with_lane(vector, Type::int(8 * self.unit.types.size(vector.inner()) as u32, true))
    }

    pub fn vector_operation(&mut self, inst: &Inst, fate: &Fate) -> Result<Expr> {
        if !self.is_native(inst)? {
            return self.by_lanes(inst, |body, lanes| body.scalar(inst, fate, lanes));
        }
        let mut args = inst.args.iter().map(|arg| self.calm(arg)).collect::<Result<Vec<_>>>()?.into_iter();
        let mut next = || args.next().expect("the module is valid");
        Ok(match inst.op {
            ir::Op::Binary(binary, nsw) => {
                let [a, b] = self.alike(next(), next());
                let sign = match binary {
                    Binary::Div | Binary::Rem | Binary::ArithmeticShr => true,
                    Binary::And | Binary::Or | Binary::Xor => a.ty.inner().is_signed(),
                    Binary::Add | Binary::Sub | Binary::Mul => {
                        nsw && !fate.is_frozen && a.ty.inner().is_signed()
                    }
                    _ => false,
                };
                a.with_sign(sign).binary(symbol(binary), b.with_sign(sign))
            }
            ir::Op::Compare(relation, order) => {
                let [a, b] = self.alike(next(), next());
                let is_free =
                    matches!(relation, Relation::Equal | Relation::NotEqual) || order == Order::Either;
                let (sign, mask) = (
                    if is_free { a.ty.inner().is_signed() } else { order == Order::Signed },
                    self.mask_type(&a.ty),
                );
                let is_opposite = order == Order::Unordered && !is_free;
                let operator = operators(relation).expect("it is not compound")[usize::from(is_opposite)];
                let compared = Expr::new(Op::Binary(operator), mask, [a.with_sign(sign), b.with_sign(sign)]);
                if is_opposite { compared.unary("~") } else { compared }
            }
            ir::Op::Convert(conversion) => {
                let (ty, signed) = (self.unit.types.value(&inst.ty)?, conversion == Conversion::Signed);
                match is_mask(&self.type_of(&inst.args[0])) {
                    true if signed => convert(next(), &ty),
                    true => convert(next(), &ty).unary("-"),
                    false => convert(next().with_sign(signed), &ty.with_sign(signed)),
                }
            }
            ir::Op::Select => {
                let (mask, [then, otherwise]) = (next(), self.alike(next(), next()));
                let ty = then.ty.clone();
                let mask = convert(mask, &self.mask_type(&ty));
                if self.unit.dialect == Dialect::OpenCl {
                    return Ok(Expr::builtin("select", ty, [otherwise, then, mask]));
                }
                let (types, body) =
                    ([ty.clone(), mask.ty.clone()], "return ($0)((a & ($1)b) | (~a & ($1)c));");
                self.unit.helper(
                    &format!("select_{}", ty.tag()),
                    &ty,
                    vec![mask, then, otherwise],
                    body,
                    &types,
                )
            }
            _ => next().unary("-"),
        })
    }

    fn shuffle(&mut self, inst: &Inst, picks: &[Option<u32>]) -> Result<Expr> {
        let from = self.type_of(&inst.args[0]);
        let count = from.lanes().expect("it shuffles vectors");
        let is_single = picks.iter().flatten().all(|pick| *pick < count);
        if is_single && is_plain(&from) {
            let (vector, _) = (self.calm(&inst.args[0])?, self.calm(&inst.args[1])?);
            let ty = self.unit.types.vector(picks.len() as u32, vector.ty.inner().clone())?;
            let Type::Vector(room, _) = ty else { unreachable!("it is a vector") };
            let first = picks.iter().flatten().next().copied().unwrap_or(0);
            let picks = Vec::from_iter(
                (0..room as usize).map(|lane| picks.get(lane).copied().flatten().unwrap_or(first)),
            );
            if vector.op == Op::List && picks.iter().all(|pick| *pick == first) {
                let lane = self.temporary(vector.lane(first));
                return Ok(Expr::new(Op::List, ty, vec![lane; picks.len()]));
            }
            let vector = if self.unit.dialect == Dialect::C { self.temporary(vector) } else { vector };
            return Ok(vector.swizzle(&picks, ty));
        }
        let both = [self.lanes(&inst.args[0], count)?, self.lanes(&inst.args[1], count)?].concat();
        let unused = Expr::zero(both[0].ty.clone());
        self.gather(
            &inst.ty,
            picks.iter().map(|pick| pick.map_or(&unused, |pick| &both[pick as usize]).clone()).collect(),
        )
    }

    /// Reads, sets or shuffles lanes.
    pub fn rearrange(&mut self, inst: &Inst) -> Result<Expr> {
        if let ir::Op::Shuffle(picks) = &inst.op {
            return self.shuffle(inst, picks);
        }
        let (from, mut vector) = (self.type_of(&inst.args[0]), self.calm(&inst.args[0])?);
        let value = inst.args.get(2).map(|_| self.calm(&inst.args[1])).transpose()?;
        let Type::Vector(room, lane) = vector.ty.clone() else { unreachable!("it is a vector") };
        // An index that is too large gives poison, and must not touch memory.
        let index = self.calm(inst.args.last().expect("it has an index"))?.cast(&Type::int(32, false));
        let known = index.constant().map(|index| index as u32 % room);
        let at = |vector: Expr| match known {
            Some(index) => vector.lane(index),
            None => Expr::new(Op::Lane, Type::clone(&lane), [vector, index.clone().by("%", room.into())]),
        };
        let Some(value) = value.map(|value| self.to_lane(value, &lane)) else {
            return Ok(from_lane(at(vector), &from));
        };
        if let (Op::List, Some(index)) = (&vector.op, known) {
            vector.args.resize(vector.args.len().max(index as usize + 1), Expr::zero(Type::clone(&lane)));
            vector.args[index as usize] = value;
            return Ok(vector);
        }
        let copy = self.copy("", vector);
        self.out.push(Stmt::Assign(at(copy.clone()), value));
        Ok(copy)
    }

    /// The same bits as another type. Unless both fill their C types, they go through one integer.
    pub fn bitcast(&mut self, from: &ir::Type, to: &ir::Type, value: Expr) -> Result<Expr> {
        let (ty, pointer_bits) = (self.unit.types.value(to)?, self.unit.types.pointer_bits);
        let total = width(from, pointer_bits);
        let fills = |ty: &Type| *ty != Type::Bool && 8 * self.unit.types.size(ty) == u64::from(total);
        match (from, to) {
            _ if from == to => Ok(value),
            _ if fills(&value.ty) && fills(&ty) || from.lanes() == to.lanes() && is_plain(from) => {
                Ok(value.reinterpret(&ty))
            }
            _ if total > 128 => Err(format!("a cast between types of {total} bits")),
            (ir::Type::Float(_), ir::Type::Int(_)) => Ok(narrowed(value.reinterpret(&ty), total)),
            (ir::Type::Int(_), ir::Type::Float(_)) => Ok(value.reinterpret(&ty)),
            (ir::Type::Vector(count, lane), ir::Type::Int(_)) => {
                let (each, wide) = (total / count, self.unit.types.integer(total.max(32), false)?);
                let mut parts = Vec::new();
                for (own, place) in self.split(value, from, *count).into_iter().zip(0..) {
                    let bits = self.bitcast(lane, &ir::Type::Int(each), own)?.with_sign(false).cast(&wide);
                    parts.push(if place == 0 { bits } else { bits.binary("<<", Expr::int(place * each)) });
                }
                Ok(narrowed(
                    parts.into_iter().reduce(|all, part| all.binary("|", part)).expect("it has lanes"),
                    total,
                ))
            }
            (ir::Type::Int(_), ir::Type::Vector(count, lane)) => {
                let (each, wide) = (total / count, self.unit.types.integer(total.max(32), false)?);
                let whole = self.temporary(value).with_sign(false).cast(&wide);
                let part = |place| narrowed(whole.clone().binary(">>", Expr::int(place * each)), each);
                let lanes = (0..*count)
                    .map(|place| self.bitcast(&ir::Type::Int(each), lane, part(place)))
                    .collect::<Result<_>>()?;
                self.gather(to, lanes)
            }
            _ => {
                let whole = self.bitcast(from, &ir::Type::Int(total), value)?;
                self.bitcast(&ir::Type::Int(total), to, whole)
            }
        }
    }
}
