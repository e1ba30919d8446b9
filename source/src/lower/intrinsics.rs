//! Intrinsics on memory and on whole vectors, and which file takes each of the others.

use super::arithmetic::integers;
use super::body::Body;
use super::held::Touch;
use super::opencl::ending;
use super::types::is_exact;
use crate::ir::{self, Access, Binary, Float, Inst};
use crate::tree::{Expr, Op, Stmt, Type};
use crate::{Dialect, Result};

impl Body<'_, '_> {
    fn reduce(&mut self, inst: &Inst, name: &str) -> Result<Expr> {
        let (vector, start) = inst.args.split_last().expect("it has a vector");
        let mut all = start.first().map(|start| self.calm(start)).transpose()?;
        let width = if let ir::Type::Int(width) = inst.ty { width } else { 0 };
        for (place, lane) in
            self.lanes(vector, self.type_of(vector).lanes().unwrap_or(1))?.into_iter().enumerate()
        {
            let Some(so_far) = all.take().map(|it| if place % 16 == 0 { self.temporary(it) } else { it })
            else {
                all = Some(lane);
                continue;
            };
            let operators = [
                ("add", Binary::Add),
                ("mul", Binary::Mul),
                ("and", Binary::And),
                ("or", Binary::Or),
                ("xor", Binary::Xor),
            ];
            all = Some(match operators.iter().find(|(own, _)| *own == name.trim_start_matches('f')) {
                Some((_, binary)) if width == 0 => self.floats(*binary, so_far, lane),
                Some((_, binary)) => integers(*binary, false, width, so_far, lane, true),
                None => {
                    let name = if matches!(name, "fmin" | "fmax") {
                        &format!("{}num", &name[1..])
                    } else {
                        name.trim_start_matches('f')
                    };
                    self.on_numbers(name, &inst.ty, &inst.ty, vec![so_far, lane])?
                }
            });
        }
        Ok(all.expect("a vector has lanes"))
    }

    /// `memcpy`, `memmove` and `memset`.
    fn block_operation(&mut self, inst: &Inst, name: &str) -> Result<Expr> {
        let mut args = Vec::new();
        for arg in &inst.args[..3] {
            args.push(self.value(arg).map(|value| self.unassuming(self.decayed(value)))?);
        }
        let size = args.remove(2).with_sign(false).cast(&self.unit.types.address());
        self.touches(Touch::Acts)?;
        let spaces = Vec::from_iter(args.iter().filter_map(|arg| arg.ty.space()));
        let as_bytes = |arg: Expr| arg.ty.space().map_or(Type::BYTE, |space| Type::BYTE.pointer(space));
        if self.unit.dialect == Dialect::C {
            args[1] = if name == "memset" {
                args[1].clone().with_sign(false).cast(&Type::INT)
            } else {
                args[1].clone()
            };
            return Ok(Expr::builtin(&format!("__builtin_{name}"), Type::Void, [args, vec![size]].concat()));
        }
        let source = if name == "memset" { "b" } else { "b[i]" };
        let mut body = format!("for ($0 i = 0; i < c; i++)\n    a[i] = {source};");
        if name == "memmove" && spaces[0] == spaces[1] {
            body = format!("if (a > b) {{\n    while (c--)\n        a[c] = b[c];\n    return;\n}}\n{body}");
        }
        let label = format!(
            "{name}{}",
            Vec::from_iter(spaces.iter().map(|space| if *space == 0 { "_private" } else { ending(*space) }))
                .concat()
        );
        let args = args.into_iter().map(|arg| arg.clone().cast(&as_bytes(arg))).chain([size]).collect();
        Ok(self.unit.helper(&label, &Type::Void, args, &body, &[self.unit.types.address()]))
    }

    /// Loads, stores, gathers and scatters of the lanes that a mask picks.
    fn masked(&mut self, inst: &Inst, name: &str) -> Result<Expr> {
        let is_load = matches!(name, "load" | "gather");
        let [pointers, picks, values] =
            if is_load { [0, 1, 2] } else { [1, 2, 0] }.map(|place| &inst.args[place]);
        let ty = self.type_of(values);
        let (count, stored) = (ty.lanes().unwrap_or(1), self.unit.types.memory(ty.scalar())?);
        if matches!(ty.scalar(), ir::Type::Int(width) if !is_exact(*width)) {
            return Err(format!("`llvm.masked.{name}` on lanes of an odd width"));
        }
        let (access, step) = (
            Access { align: 1, volatile: false, atomic: None, member: None },
            self.unit.types.size(&stored) as i64,
        );
        let step = if self.type_of(pointers).lanes().is_some() { 0 } else { step };
        let [pointers, picks, values] =
            [self.lanes(pointers, count)?, self.lanes(picks, count)?, self.lanes(values, count)?];
        self.touches(if is_load { Touch::Reads } else { Touch::Acts })?;
        let mut lanes = Vec::new();
        for (((expr, is_picked), value), lane) in pointers.into_iter().zip(picks).zip(values).zip(0..) {
            let place =
                self.place(super::held::Held { expr, offset: lane * step, is_loose: true }, &stored, &access);
            let value = self.coerce(value, &place.ty);
            match is_load {
                true => lanes.push(is_picked.select(place, value)),
                false => self.out.push(Stmt::If(is_picked, vec![Stmt::Assign(place, value)], Vec::new())),
            }
        }
        if is_load { self.gather(&ty, lanes) } else { Ok(Expr::zero(Type::Void)) }
    }

    pub fn intrinsic(&mut self, inst: &Inst, name: &str) -> Result<Expr> {
        let (result, is_c) = (self.unit.types.value(&inst.ty)?, self.unit.dialect == Dialect::C);
        let from = inst.args.first().map_or(ir::Type::Void, |arg| self.type_of(arg));
        match name {
            "memcpy" | "memmove" | "memset" | "memcpy.inline" | "memset.inline" => {
                self.block_operation(inst, name.trim_end_matches(".inline"))
            }
            "va_start" | "va_copy" | "va_end" => self.va_macro(inst, name),
            "trap" | "ubsantrap" | "debugtrap" if is_c => {
                self.touches(Touch::Acts).map(|()| Expr::builtin("__builtin_trap", Type::Void, []))
            }
            "stacksave" => Ok(Expr::zero(result)),
            "expect"
            | "expect.with.probability"
            | "threadlocal.address"
            | "launder.invariant.group"
            | "strip.invariant.group"
            | "ssa.copy"
            | "arithmetic.fence"
            | "ptr.annotation"
            | "annotation" => {
                let mut args = inst.args.iter().map(|arg| self.calm(arg)).collect::<Result<Vec<_>>>()?;
                Ok(args.swap_remove(0))
            }
            "is.constant" | "objectsize" => {
                inst.args.iter().try_for_each(|arg| self.calm(arg).map(drop))?;
                Ok(Expr::number(
                    if inst.args.get(1).and_then(ir::Value::integer) == Some(0) { -1 } else { 0 },
                    result,
                ))
            }
            "ptrmask" if from.lanes().is_none() => {
                let (pointer, bits, address) =
                    (self.value(&inst.args[0])?, self.value(&inst.args[1])?, self.unit.types.address());
                Ok(self.decayed(pointer).cast(&address).binary("&", bits.cast(&address)).cast(&result))
            }
            super::tables::LOAD_ABSOLUTE => {
                let (table, offset) =
                    (self.value(&inst.args[0])?, self.value(&inst.args[1])?.with_sign(true));
                let index = offset.by("/", 4).cast(&Type::int(64, true));
                Ok(self.decayed(table).moved(Op::Element, index).deref())
            }
            "load.relative" => {
                let (table, offset) = (self.atom(&inst.args[0])?, self.value(&inst.args[1])?.with_sign(true));
                let args =
                    vec![self.decayed(table).cast(&Type::BYTE.pointer(0)), offset.cast(&Type::int(64, true))];
                Ok(self.unit.helper(
                    "load_relative",
                    &result,
                    args,
                    "return (void *)((size_t)a + *($0 *)(a + b));",
                    &[Type::INT],
                ))
            }
            "masked.load" | "masked.store" | "masked.gather" | "masked.scatter" => {
                self.masked(inst, &name["masked.".len()..])
            }
            _ if let Some(name) = name.strip_prefix("x86.") => self.x86(inst, name),
            _ if name.ends_with(".with.overflow") => self.with_overflow(inst, name),
            _ if let Some(name) = name.strip_prefix("vector.reduce.") => self.reduce(inst, name),
            _ => {
                let is_whole = name == "fmuladd"
                    && matches!(from.scalar(), ir::Type::Float(Float::Single | Float::Double));
                if inst.ty.lanes().is_some() && !is_whole {
                    return self.by_lanes(inst, |body, lanes| {
                        body.on_numbers(name, from.scalar(), inst.ty.scalar(), lanes)
                    });
                }
                let args = inst.args.iter().map(|arg| self.value(arg)).collect::<Result<_>>()?;
                self.on_numbers(name, from.scalar(), &inst.ty, args)
            }
        }
    }
}
