//! Structs and arrays as values.

use super::body::{Body, in_memory};
use crate::Result;
use crate::ir::{self, Inst};
use crate::tree::{Expr, Op, Stmt, Type};

impl Body<'_, '_> {
    /// A struct of single numbers and pointers.
    pub fn record(&mut self, ty: &ir::Type, parts: Vec<Expr>) -> Result<Expr> {
        let whole = self.unit.types.value(ty)?;
        let Type::Record(record) = whole else { unreachable!("it is a struct") };
        let fields = self.unit.types.records[record].fields.iter().zip(parts);
        Ok(Expr::new(
            Op::List,
            whole,
            Vec::from_iter(fields.map(|(field, part)| self.coerce(part, &field.ty))),
        ))
    }

    /// The part of a value at the end of `path`. An array there is seen through its wrapper.
    fn part(&mut self, mut whole: Expr, ty: &ir::Type, path: &[u32], end: &ir::Type) -> Result<Expr> {
        if let ir::Type::Array(..) = ty {
            whole = self.unit.types.member(whole, 0);
        }
        let part = path.iter().fold(whole, |whole, index| match whole.ty {
            Type::Record(_) => self.unit.types.member(whole, *index as usize),
            _ => whole.element(0, (*index).into()),
        });
        let stored = self.stored_type(end)?;
        Ok(if matches!(end, ir::Type::Array(..)) {
            part.address(0).cast(&stored.pointer(0)).deref()
        } else {
            part
        })
    }

    /// Copies a value to a variable of its own. One that `path` takes into an array needs an address.
    fn own_copy(&mut self, value: Expr, ty: &ir::Type, path: &[u32], end: &ir::Type) -> Expr {
        if matches!((ty, path), (ir::Type::Struct(_), [_])) && !matches!(end, ir::Type::Array(..)) {
            return self.copy("", value);
        }
        let variable = in_memory(&mut self.variables, "", value.ty.clone());
        self.out.push(Stmt::Assign(variable.clone(), value));
        variable
    }

    pub fn extract(&mut self, inst: &Inst, path: &[u32]) -> Result<Expr> {
        let (ty, mut whole) = (self.type_of(&inst.args[0]), self.calm(&inst.args[0])?);
        let is_simple =
            matches!((&ty, path), (ir::Type::Struct(_), [_])) && !matches!(inst.ty, ir::Type::Array(..));
        if !is_simple {
            whole = self.own_copy(whole, &ty, path, &inst.ty);
        }
        let part = self.part(whole, &ty, path, &inst.ty)?;
        self.loaded(part, &inst.ty)
    }

    pub fn insert(&mut self, inst: &Inst, path: &[u32]) -> Result<Expr> {
        let (mut whole, value, end) =
            (self.calm(&inst.args[0])?, self.calm(&inst.args[1])?, self.type_of(&inst.args[1]));
        if let (Op::List, ir::Type::Struct(record), &[field]) = (&whole.op, &inst.ty, path)
            && !matches!(end, ir::Type::Array(..))
        {
            let fields = &self.unit.types.records[*record].fields[..=field as usize];
            whole.args.extend(fields.iter().skip(whole.args.len()).map(|field| Expr::zero(field.ty.clone())));
            let stored = fields[field as usize].ty.clone();
            whole.args[field as usize] = self.storable(value.into(), &end, &stored)?;
            return Ok(whole);
        }
        let copy = self.own_copy(whole, &inst.ty, path, &end);
        let part = self.part(copy.clone(), &inst.ty, path, &end)?;
        let value = self.storable(value.into(), &end, &part.ty)?;
        self.out.push(Stmt::Assign(part, value));
        Ok(copy)
    }
}
