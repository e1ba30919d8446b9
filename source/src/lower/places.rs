//! Turns addresses into places such as `node->keys[i]`, by following the type of the pointer that they start from.
//!
//! LLVM lets an index leave its array as long as it stays in the object, and gcc takes a subscript for a promise
//! that it does not. So a subscript on an array is written only where the IR shows that the program had one.

use super::arithmetic::as_signed;
use super::body::Body;
use super::held::Held;
use crate::Result;
use crate::ir::{self, Inst, Value};
use crate::names;
use crate::tree::{Expr, Op, Type};

fn is_sum(pointer: &Expr) -> bool {
    matches!(pointer.op, Op::Element | Op::Offset | Op::Advance)
}

/// Adds a constant to a pointer, in its last index if it has one.
fn shifted(mut pointer: Expr, op: Op, count: i64) -> Expr {
    if count == 0 || !is_sum(&pointer) {
        return pointer.moved(op, Expr::index(count));
    }
    let (index, op) = (pointer.args.swap_remove(1), if pointer.op == Op::Advance { Op::Advance } else { op });
    pointer.operand().moved(op, index.plus(count.into()))
}

impl Body<'_, '_> {
    fn size(&self, ty: &Type) -> i64 {
        self.unit.types.size(ty) as i64
    }

    /// A pointer to an array as one to its first element.
    pub fn decayed(&self, pointer: Expr) -> Expr {
        match pointer.ty {
            Type::Pointer(space, _)
                if pointer.op == Op::AddressOf && matches!(pointer.ty.inner(), Type::Array(..)) =>
            {
                pointer.operand().decay(space)
            }
            _ => pointer,
        }
    }

    /// The first thing on the way into `place` that starts at `offset` and is `wanted`.
    fn descend(
        &self,
        mut place: Expr,
        space: u32,
        mut offset: u64,
        wanted: &dyn Fn(&Type) -> bool,
    ) -> Option<Expr> {
        let types = &self.unit.types;
        while offset != 0 || !wanted(&place.ty) {
            place = match &place.ty {
                Type::Record(record) => {
                    let field = types.field_at(*record, offset)?;
                    offset -= types.records[*record].fields[field].offset;
                    types.member(place, field)
                }
                Type::Array(count, inner) => {
                    let index = offset.checked_div(types.size(inner))?;
                    offset -= index * types.size(inner);
                    let op = if index < *count { Op::Element } else { Op::Offset };
                    place.decay(space).moved(op, Expr::index(index)).deref()
                }
                _ => return None,
            };
        }
        Some(place)
    }

    /// The place that is `offset` bytes from a pointer, if its type has one there that is `wanted`.
    pub fn locate(&self, pointer: &Expr, mut offset: i64, wanted: &dyn Fn(&Type) -> bool) -> Option<Expr> {
        let space = pointer.ty.space()?;
        let mut place = pointer.clone().deref();
        loop {
            let size = self.size(&place.ty);
            let is_open = match &place.ty {
                Type::Record(record) => self.unit.types.field_at(*record, offset as u64).is_some(),
                other => matches!(other, Type::Array(0, _)),
            };
            if (offset == 0 || offset > 0 && (offset < size || is_open))
                && let Some(found) = self.descend(place.clone(), space, offset as u64, wanted)
            {
                return Some(found);
            }
            match (&place.op, place.args.first()) {
                (Op::Member(field), Some(Expr { ty: Type::Record(record), .. })) => {
                    offset =
                        offset.checked_add(self.unit.types.records[*record].fields[*field].offset as i64)?;
                    place = place.operand();
                }
                (Op::Deref, Some(from)) => {
                    let (array, index) =
                        if is_sum(from) { (&from.args[0], from.args[1].constant()) } else { (from, Some(0)) };
                    if let (Op::Decay, Some(index)) = (&array.op, index)
                        && array.args[0].ty.inner() != &Type::Char
                    {
                        offset = offset.checked_add(size.checked_mul(index as i64)?)?;
                        place = array.args[0].clone();
                        continue;
                    }
                    let count = offset.checked_div_euclid(size).filter(|count| *count != 0)?;
                    // A whole array has nothing beside it, so an index that stays in the object stays in the array.
                    let is_whole =
                        array.op == Op::Decay && array.args[0].args.is_empty() && from.op == Op::Element;
                    let moved = shifted(from.clone(), if is_whole { Op::Element } else { Op::Offset }, count);
                    return self.descend(moved.deref(), space, offset.rem_euclid(size) as u64, wanted);
                }
                _ => return None,
            }
        }
    }

    /// Adds the offset in bytes, or in elements if it is a whole number of them.
    fn by_bytes(&self, Held { expr, offset, is_loose }: Held) -> Expr {
        let (pointer, op) = (self.decayed(expr), if is_loose { Op::Advance } else { Op::Offset });
        let (size, space) = (self.size(pointer.ty.inner()), pointer.ty.space().unwrap_or(0));
        match offset.checked_rem(size) {
            _ if offset == 0 => pointer,
            Some(0) => shifted(pointer, op, offset / size),
            _ => shifted(pointer.cast(&Type::BYTE.pointer(space)), op, offset),
        }
    }

    /// Like [`Self::locate`], but a pointer that may lie outside its object is not looked through.
    pub fn find(&self, held: &Held, wanted: &dyn Fn(&Type) -> bool) -> Option<Expr> {
        self.locate((!held.is_loose).then_some(&held.expr)?, held.offset, wanted)
    }

    /// The value, with its offset added.
    pub fn pointer(&self, held: Held) -> Expr {
        match held.expr.ty.space().filter(|_| held.offset != 0) {
            Some(space) => {
                self.find(&held, &|_| true).map_or_else(|| self.by_bytes(held), |place| place.address(space))
            }
            None => held.expr,
        }
    }

    /// A pointer to something like `ty`: to a part that is there, if there is one.
    pub fn view(&self, held: Held, ty: &Type) -> Expr {
        let space = held.expr.ty.space().unwrap_or(0);
        if let Some(place) = self.find(&held, &|own| own.is_like(ty)) {
            return place.address(space);
        }
        let pointer = ty.clone().pointer(space);
        let is_in_step =
            held.offset.checked_rem(self.size(ty)) == Some(0) && self.size(held.expr.ty.inner()) <= 1;
        match self.find(&held, &|_| true).filter(|_| !is_in_step) {
            Some(place) => self.decayed(place.address(space)).cast(&pointer),
            None if held.offset.checked_rem(self.size(ty)) == Some(0) => {
                self.by_bytes(Held { expr: self.decayed(held.expr).cast(&pointer), ..held })
            }
            None => self.by_bytes(held).cast(&pointer),
        }
    }

    /// The value as exactly `ty`.
    pub fn fitted(&self, held: Held, ty: &Type) -> Expr {
        match ty {
            Type::Pointer(_, inner) if matches!(**inner, Type::Void | Type::Char) => {
                self.decayed(self.pointer(held)).cast(ty)
            }
            Type::Pointer(_, inner)
                if held.offset != 0 || held.expr.op == Op::AddressOf || is_sum(&held.expr) =>
            {
                self.view(held, inner).cast(ty)
            }
            Type::Pointer(..) => held.expr.cast(ty),
            _ => self.coerce(held.expr, ty),
        }
    }

    /// What is read or written lies in an object. If the pointer that the sum starts from does too, C can do the sum.
    pub fn tamed(&self, mut held: Held) -> Held {
        let is_wild = |expr: &Expr| {
            expr.any(&|part| {
                part.op == Op::Advance || part.variable().is_some_and(|it| self.wild.contains(&it))
            })
        };
        if held.expr.op == Op::Advance && !is_wild(&held.expr.args[0]) {
            let size = self.size(held.expr.ty.inner());
            let count = held.offset.checked_div_euclid(size).unwrap_or(0);
            held.expr.op = Op::Offset;
            (held.expr, held.offset) = (shifted(held.expr, Op::Offset, count), held.offset - count * size);
        }
        held.is_loose &= is_wild(&held.expr);
        held
    }

    fn index(&mut self, index: &Value) -> Result<Expr> {
        let ir::Type::Int(width) = self.type_of(index) else { unreachable!("an index is an integer") };
        Ok(as_signed(self.value(index)?, width).cast(&Type::int(64, true)))
    }

    /// Whether the program took `base` for the start of `array`, and not for some other thing at that address.
    fn is_meant(&self, base: &Value, array: &Expr) -> bool {
        let Some(inst @ Inst { op: ir::Op::Address { source, .. }, .. }) = self.function.definition(base)
        else {
            return array.args.is_empty();
        };
        match (&array.op, array.args.first().map(|whole| &whole.ty)) {
            (Op::Member(field), Some(Type::Record(record))) => {
                let name = &self.unit.types.records[*record].fields[*field].name;
                names::stem(&inst.name)
                    .strip_prefix(name)
                    .is_some_and(|rest| names::unnumbered(rest).is_empty())
            }
            _ => {
                inst.args.len() == 2 && self.unit.types.memory(source).is_ok_and(|row| row.is_like(&array.ty))
            }
        }
    }

    /// `getelementptr`.
    pub fn address(&mut self, inst: &Inst, source: &ir::Type, inbounds: bool) -> Result<Held> {
        let (mut held, mut ty) = (self.take(&inst.args[0])?, self.unit.types.memory(source)?);
        let (space, sum) =
            (held.expr.ty.space().unwrap_or(0), if inbounds { Op::Offset } else { Op::Advance });
        for (number, index) in inst.args[1..].iter().enumerate() {
            let (whole, known) = (ty.clone(), index.integer().map(|index| index as i64));
            let step = match &whole {
                Type::Record(record) if number > 0 => {
                    let field = known.expect("a field's number is a constant") as usize;
                    held = self.view(held, &whole).into();
                    ty = self.unit.types.records[*record].fields[field].ty.clone();
                    if inbounds {
                        held.expr = self.unit.types.member(held.expr.deref(), field).address(space);
                        continue;
                    }
                    Some(self.unit.types.records[*record].fields[field].offset as i64)
                }
                _ => {
                    ty = if number > 0 { whole.inner().clone() } else { ty };
                    known.map(|index| index.wrapping_mul(self.size(&ty)))
                }
            };
            if let Some(step) = step {
                if step != 0
                    && number == 0
                    && *source != ir::Type::Int(8)
                    && self.find(&held, &|own| own.is_like(&ty)).is_none()
                {
                    held = self.view(held, &ty).into();
                }
                held.offset = held.offset.wrapping_add(step);
                let is_inside = held.expr.op == Op::AddressOf
                    && held.expr.args[0].args.is_empty()
                    && (0..self.size(held.expr.ty.inner())).contains(&held.offset);
                held.is_loose = !is_inside && (held.is_loose || !inbounds && step != 0);
                continue;
            }
            let index = self.index(index)?;
            let is_array = |own: &Type| match own {
                Type::Array(count, inner) => {
                    *count != 1 && if number > 0 { own.is_like(&whole) } else { inner.is_like(&ty) }
                }
                _ => false,
            };
            let array = self
                .find(&held, &is_array)
                .filter(|array| inbounds && (number > 0 || self.is_meant(&inst.args[0], array)));
            held = match array {
                Some(array) => array.decay(space).moved(Op::Element, index),
                None => self.view(held, &ty).moved(sum.clone(), index),
            }
            .into();
        }
        Ok(held)
    }

    /// One lane of a `getelementptr` on vectors.
    pub fn lane_address(&mut self, source: &ir::Type, inst: &Inst, lanes: Vec<Expr>) -> Result<Expr> {
        let (mut ty, mut lanes, address) =
            (self.unit.types.memory(source)?, lanes.into_iter(), self.unit.types.address());
        let base = self.decayed(lanes.next().expect("it has a base"));
        let (pointer, mut sum) = (Type::Void.pointer(base.ty.space().unwrap_or(0)), base.cast(&address));
        for (number, (index, own)) in lanes.zip(&inst.args[1..]).enumerate() {
            let ir::Type::Int(width) = *self.type_of(own).scalar() else {
                unreachable!("an index is an integer")
            };
            if let (Type::Record(record), Some(field), 1..) = (&ty, index.constant(), number) {
                let field = &self.unit.types.records[*record].fields[field as usize];
                (sum, ty) = (sum.plus(field.offset.into()), field.ty.clone());
            } else {
                ty = if number > 0 { ty.inner().clone() } else { ty };
                sum = sum.binary("+", as_signed(index, width).cast(&address).by("*", self.size(&ty).into()));
            }
        }
        Ok(sum.cast(&pointer))
    }
}
