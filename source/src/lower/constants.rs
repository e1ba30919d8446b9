//! Constants, the addresses of globals, and initialisers.

use std::rc::Rc;

use super::body::Body;
use super::held::Held;
use super::literal;
use crate::Result;
use crate::expr::mask;
use crate::ir::{self, Data, Value};
use crate::tree::{Expr, Op, Type};

/// Whether bytes read better as a string than as numbers.
fn is_text(bytes: &[u8]) -> bool {
    let is_plain = |byte: &&u8| byte.is_ascii_graphic() || b" \n\t\r".contains(byte);
    !bytes.is_empty() && bytes.iter().filter(is_plain).count() * 10 >= bytes.len() * 9
}

/// Whether a linker can work it out: each number in it is at most one whole address plus a constant.
pub fn is_linkable(expr: &Expr, pointer_bits: u32) -> bool {
    let has_address = |expr: &Expr| expr.any(&|part| matches!(part.op, Op::Global(_) | Op::Text(_)));
    !expr.any(&|part| match (&part.op, &part.args[..]) {
        (Op::Cast, [from]) => {
            part.ty.integer().is_some_and(|(bits, _)| bits != pointer_bits) && has_address(from)
        }
        (Op::Binary(operator), [a, b]) => has_address(b) || has_address(a) && !matches!(*operator, "+" | "-"),
        (Op::Reinterpret, _) => true,
        _ => false,
    })
}

impl Body<'_, '_> {
    fn global(&mut self, place: usize) -> Result<Expr> {
        let own = &self.unit.module.globals[place];
        if let Some(text) = literal(own) {
            let ty = Type::Array(text.len() as u64 + 1, Rc::new(Type::Char));
            return Ok(Expr::leaf(Op::Text(text.into()), ty).decay(own.space));
        }
        if let Some(address) = self.shared.get(&place) {
            return Ok(address.clone());
        }
        Ok(Expr::leaf(Op::Global(place), self.unit.globals[place].as_ref()?.ty.clone()).address(own.space))
    }

    /// Any value that is not local.
    pub fn constant(&mut self, value: &Value) -> Result<Held> {
        let constant = match value {
            Value::Global(global) => return self.global(*global).map(Held::from),
            Value::Constant(constant) => constant,
            Value::Local(_) => return self.take(value),
        };
        if let Data::Computed(inst) = &constant.data {
            return Ok(self.inst(inst, None)?.expect("a constant has a value"));
        }
        let ty = self.unit.types.value(&constant.ty)?;
        let expr = match (&constant.data, &constant.ty) {
            (Data::Zero, _) => Expr::zero(ty),
            (Data::Bits(bits), ir::Type::Pointer(_)) => {
                Expr::number(*bits as i128, self.unit.types.address()).cast(&ty)
            }
            (Data::Bits(bits), _) => Expr::leaf(Op::Literal(*bits), ty),
            (Data::Items(items), ir::Type::Vector(..)) => {
                let lanes = items.iter().map(|item| self.value(item)).collect::<Result<_>>()?;
                self.gather(&constant.ty, lanes)?
            }
            (_, ir::Type::Array(..) | ir::Type::Int(_)) => {
                let array = self.initialiser(value, &self.unit.types.memory(&constant.ty)?)?;
                Expr::new(Op::List, ty, [array])
            }
            _ => self.initialiser(value, &ty)?,
        };
        Ok(expr.into())
    }

    /// A constant as it lies in memory of type `ty`.
    pub fn initialiser(&mut self, value: &Value, ty: &Type) -> Result<Expr> {
        let mut parts = match (value.data(), ty) {
            (Some(Data::Zero), _) => return Ok(Expr::zero(ty.clone())),
            (Some(Data::Bytes(bytes)), Type::Array(_, inner)) => {
                let used = &bytes[..bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)];
                if is_text(used) {
                    return Ok(Expr::leaf(Op::Text(used.into()), ty.clone()));
                }
                used.iter().map(|byte| Expr::number((*byte).into(), Type::clone(inner))).collect()
            }
            (Some(Data::Items(items)), Type::Array(_, inner)) => {
                items.iter().map(|item| self.initialiser(item, inner)).collect::<Result<Vec<_>>>()?
            }
            (Some(Data::Items(items)), Type::Record(record)) => {
                let types = Vec::from_iter(
                    self.unit.types.records[*record].fields.iter().map(|field| field.ty.clone()),
                );
                items
                    .iter()
                    .zip(&types)
                    .map(|(item, ty)| self.initialiser(item, ty))
                    .collect::<Result<_>>()?
            }
            (Some(Data::Items(lanes)), Type::Int { .. })
                if let ir::Type::Int(width) = *self.type_of(value).scalar() =>
            {
                let lanes = lanes
                    .iter()
                    .rev()
                    .map(|lane| lane.integer().ok_or("a vector of bits that is made of addresses"));
                let bits = lanes
                    .collect::<Result<Vec<_>, _>>()?
                    .into_iter()
                    .fold(0, |all: u128, lane| all.unbounded_shl(width) | lane as u128 & mask(width));
                return Ok(Expr::leaf(Op::Literal(bits), ty.clone()));
            }
            _ => {
                let held = self.take(value)?;
                return Ok(self.fitted(held, ty));
            }
        };
        while matches!(ty, Type::Array(..)) && parts.pop_if(|last| last.is_zero()).is_some() {}
        Ok(Expr::new(Op::List, ty.clone(), parts))
    }
}
