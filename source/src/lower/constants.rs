//! Constants, the addresses of globals, and initialisers.

use std::rc::Rc;

use super::body::Body;
use super::held::Held;
use super::literal;
use crate::Result;
use crate::expr::mask;
use crate::ir::{self, Constant, Content, Data, Value};
use crate::tree::{Expr, Op, Type};

fn of(ty: &ir::Type, data: Data) -> Value {
    Value::Constant(Rc::new(Constant { ty: ty.clone(), data }))
}

/// The first elements of a constant array. The others are zero.
fn elements(data: &Data) -> Option<Vec<Value>> {
    match data {
        Data::Zero => Some(Vec::new()),
        Data::Items(items) => Some(items.clone()),
        Data::Bytes(bytes) => {
            Some(bytes.iter().map(|byte| of(&ir::Type::Int(8), Data::Bits((*byte).into()))).collect())
        }
        _ => None,
    }
}

/// clang writes an array that ends in many zeros as a struct of its first elements and of the zeros. This makes it
/// an array again.
pub fn join_array(global: &mut ir::Global, structs: &[ir::Struct]) {
    let Content::Variable(variable) = &mut global.content else { return };
    let (ir::Type::Struct(record), Some(Data::Items(items))) =
        (&variable.ty, variable.initial.as_ref().and_then(Value::data))
    else {
        return;
    };
    let ir::Struct { fields, packed: true, name, .. } = &structs[*record] else { return };
    let Some((ir::Type::Array(zeros, inner), first)) = fields.split_last().filter(|_| name.is_empty()) else {
        return;
    };
    let (start, count) = match (first, items[0].data().and_then(elements)) {
        ([ir::Type::Array(count, own)], Some(start)) if own == inner => (start, *count),
        _ if first.iter().all(|field| field == &**inner) => {
            (items[..first.len()].to_vec(), first.len() as u64)
        }
        _ => return,
    };
    if matches!(items[first.len()].data(), Some(Data::Zero)) {
        variable.ty = ir::Type::Array(count + zeros, inner.clone());
        variable.initial = Some(of(&variable.ty, Data::Items(start)));
    }
}

/// Whether bytes read better as a string than as numbers.
fn is_text(bytes: &[u8]) -> bool {
    let is_plain = |byte: &&u8| byte.is_ascii_graphic() || b" \n\t\r".contains(byte);
    !bytes.is_empty() && bytes.iter().filter(is_plain).count() * 10 >= bytes.len() * 9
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
            (_, ir::Type::Array(..)) => {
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
