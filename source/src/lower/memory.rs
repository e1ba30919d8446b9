//! Allocas, loads, stores and atomics.

use super::arithmetic::narrowed;
use super::body::{Body, in_memory};
use super::held::{Held, Touch};
use super::infer::Slot;
use super::plan::Home;
use super::types::is_exact;
use super::vectors::width;
use crate::ir::{self, Access, Inst, Value};
use crate::names;
use crate::tree::{Expr, Op, Stmt, Type, Variable, declare};
use crate::{Dialect, Result};

fn ordering(name: &str) -> Expr {
    Expr::word(&format!("__ATOMIC_{name}"))
}

/// The places that hold `place`, from itself outwards.
fn holders(place: &Expr) -> impl Iterator<Item = &Expr> {
    std::iter::successors(Some(place), |place| match place.op {
        Op::Member(_) | Op::Deref | Op::Decay | Op::Element | Op::Offset => {
            place.args.first().filter(|from| {
                from.ty.space().is_none() || matches!(from.op, Op::Decay | Op::Element | Op::Offset)
            })
        }
        _ => None,
    })
}

impl Body<'_, '_> {
    /// Whether the stack is cut back on every way from an `alloca` to itself, so that it can reuse its memory.
    fn is_released(&self, place: usize) -> bool {
        let (function, home) = (self.function, self.plan.block_of[place]);
        let Some(save) = (function.blocks[home].insts.start..place)
            .rfind(|it| function.insts[*it].is_intrinsic("stacksave"))
        else {
            return false;
        };
        // Unoptimised code keeps the saved pointer in a variable.
        let kept = function
            .insts
            .get(save + 1)
            .filter(|next| matches!(next.op, ir::Op::Store(_)) && next.args[0].local() == Some(save));
        let is_saved = |value: &Value| {
            let from = function
                .definition(value)
                .filter(|it| matches!(it.op, ir::Op::Load(_)))
                .and_then(|load| load.args[0].local());
            value.local() == Some(save)
                || from.is_some() && from == kept.and_then(|store| store.args[1].local())
        };
        let restores = |insts: std::ops::Range<usize>| {
            function.insts[insts].iter().any(|it| it.is_intrinsic("stackrestore") && is_saved(&it.args[0]))
        };
        let mut work = if restores(place..function.blocks[home].insts.end) {
            Vec::new()
        } else {
            function.successors(home)
        };
        let mut seen = vec![false; function.blocks.len()];
        while let Some(block) = work.pop() {
            if block == home {
                return false;
            }
            if !std::mem::replace(&mut seen[block], true) && !restores(function.blocks[block].insts.clone()) {
                work.extend(function.successors(block));
            }
        }
        home != 0
    }

    fn dynamic_alloca(&mut self, inst: &Inst, place: usize, ty: &Type, align: u32) -> Result<Expr> {
        if self.unit.dialect == Dialect::OpenCl {
            return Err("an array of variable length".to_owned());
        }
        let (address, pointer) = (self.unit.types.address(), Type::Void.pointer(0));
        let count = self.atom(&inst.args[0])?.with_sign(false).cast(&address);
        let size = count.by("*", self.unit.types.size(ty).into());
        let reserve = |size: Expr| match align {
            ..=16 => Expr::builtin("__builtin_alloca", pointer.clone(), [size]),
            _ => {
                let room = Expr::builtin("__builtin_alloca", pointer.clone(), [size.plus(align.into())]);
                room.cast(&address).plus((align - 1).into()).by("&", -i128::from(align)).cast(&pointer)
            }
        };
        self.touches(Touch::Acts)?;
        if !self.is_released(place) {
            return Ok(self.copy(names::stem(&inst.name), reserve(size)));
        }
        // C cannot give the memory back here, so a loop keeps it, and takes more only when it needs more.
        let [room, memory] = [("room", &address), ("memory", &pointer)]
            .map(|(name, ty)| declare(&mut self.variables, Variable::new(name, ty.clone())));
        self.prologue.extend([&room, &memory].map(|it| Stmt::Assign(it.clone(), Expr::zero(it.ty.clone()))));
        let size = self.copy("size", size);
        let (grows, larger) =
            (size.clone().compare(">=", room.clone()), size.clone().plus(1).binary("+", room.clone()));
        self.out.push(Stmt::Assign(
            memory.clone(),
            grows.clone().select(reserve(larger.clone()), memory.clone()),
        ));
        self.out.push(Stmt::Assign(room.clone(), grows.select(larger, room)));
        Ok(self.copy(names::stem(&inst.name), memory))
    }

    pub fn alloca(&mut self, inst: &Inst, place: usize, ty: &ir::Type, align: u32) -> Result<Option<Held>> {
        let (slot, name) = (Slot::Local(self.place, place), names::stem(&inst.name));
        let name = if name == "retval" { "result" } else { name };
        let variable = if self.plan.fates[place].home == Home::Register {
            Variable::new(name, self.unit.value_type(slot, ty)?)
        } else {
            let own = self.unit.memory_type(slot, ty)?;
            let count = inst.args[0].integer().filter(|count| self.plan.block_of[place] == 0 && *count >= 0);
            let own = match count {
                Some(1) => own,
                Some(count) => Type::Array(count as u64, own.into()),
                None => {
                    self.held[place] = Some(self.dynamic_alloca(inst, place, &own, align)?.into());
                    return Ok(None);
                }
            };
            Variable {
                in_memory: true,
                align: self.unit.extra_alignment(&own, align),
                ..Variable::new(name, own)
            }
        };
        let is_plain = !variable.in_memory;
        let variable = declare(&mut self.variables, Variable { is_named: !name.is_empty(), ..variable });
        self.held[place] = Some(if is_plain { variable } else { variable.address(0) }.into());
        Ok(None)
    }

    /// The variable, if `address` is an `alloca` that is one.
    fn register(&self, address: &Value) -> Option<Expr> {
        let local = address.local().filter(|local| self.plan.fates[*local].home == Home::Register)?;
        self.held[local].as_ref().map(|held| held.expr.clone())
    }

    /// The C type that `ty` is read and written as.
    pub fn stored_type(&mut self, ty: &ir::Type) -> Result<Type> {
        if matches!(ty, ir::Type::Array(..) | ir::Type::Int(129..)) {
            self.unit.types.value(ty)
        } else {
            self.unit.types.memory(ty)
        }
    }

    /// A value of `ty` from what memory has.
    pub fn loaded(&mut self, stored: Expr, ty: &ir::Type) -> Result<Expr> {
        Ok(match ty {
            ir::Type::Int(width @ 129..) if !width.is_multiple_of(8) => self.trimmed(stored, *width),
            ir::Type::Int(width @ ..=128) if !is_exact(*width) => narrowed(stored, *width),
            ir::Type::Vector(1, _) if stored.ty.integer().is_none() && !stored.ty.is_vector() => {
                self.gather(ty, vec![stored])?
            }
            ir::Type::Vector(..) if !stored.ty.is_vector() => {
                let bits = width(ty, self.unit.types.pointer_bits);
                self.bitcast(&ir::Type::Int(bits), ty, narrowed(stored, bits))?
            }
            _ => stored,
        })
    }

    /// A value of `ty` as memory of type `stored` takes it.
    pub fn storable(&mut self, value: Held, ty: &ir::Type, stored: &Type) -> Result<Expr> {
        Ok(match ty {
            ir::Type::Vector(1, _) if stored.integer().is_none() && !stored.is_vector() => value.expr.lane(0),
            ir::Type::Vector(..) if !stored.is_vector() => self
                .bitcast(ty, &ir::Type::Int(width(ty, self.unit.types.pointer_bits)), value.expr)?
                .cast(stored),
            _ => self.fitted(value, stored),
        })
    }

    /// Hides where a pointer came from, if its types promise an alignment that could fault. clang looks through
    /// casts for such promises, and a struct that was packed in the source need not be so in the IR.
    pub fn unassuming(&self, pointer: Expr) -> Expr {
        let (Some(space), place) = (pointer.ty.space(), pointer.clone().deref()) else { return pointer };
        let is_variable = holders(&place).last().is_some_and(|root| root.args.is_empty());
        let is_cast = pointer.op == Op::Cast && self.unassuming(pointer.args[0].clone()) != pointer.args[0];
        if !is_cast && (is_variable || holders(&place).all(|it| self.unit.types.align(&it.ty) <= 8)) {
            return pointer;
        }
        pointer.cast(&self.unit.types.address()).cast(&Type::Void.pointer(space))
    }

    /// The place for an access of type `ty`.
    pub fn place(&mut self, address: Held, ty: &Type, access: &Access) -> Expr {
        let mut held = self.tamed(address);
        let space = held.expr.ty.space().unwrap_or(0);
        if let Some((records, offset)) = self.unit.guesses.records(access)
            && held.offset == offset as i64
        {
            let is_it = |own: &Type| matches!(own, Type::Record(record) if records.contains(record));
            let is_inside =
                held.expr.op == Op::AddressOf && holders(&held.expr.args[0]).any(|it| is_it(&it.ty));
            if !is_inside && self.locate(&held.expr, 0, &is_it).is_none() {
                let viewed = Held {
                    expr: self.decayed(held.expr.clone()).cast(&Type::Record(records[0]).pointer(space)),
                    ..held
                };
                held = if self.find(&viewed, &|own| own.is_like(ty)).is_some() { viewed } else { held };
            }
        }
        let place = self.view(held, ty).deref();
        let is_packed =
            |it: &Expr| matches!(it.ty, Type::Record(record) if self.unit.types.records[record].packed);
        let is_aligned = u64::from(access.align) >= self.unit.types.align(ty);
        let members = || {
            std::iter::successors(Some(&place), |it| {
                it.args.first().filter(|_| matches!(it.op, Op::Member(_)))
            })
        };
        if !access.volatile && (is_aligned || members().skip(1).any(is_packed)) {
            return place;
        }
        let own = if ty.space().is_some() { ty.clone() } else { place.ty.clone() };
        let is_bare = place.op == Op::Deref && place.args[0].args.iter().all(|from| from.args.is_empty());
        let pointer =
            if is_aligned || is_bare { place.address(space) } else { self.unassuming(place.address(space)) };
        let mut qualified = if is_aligned { own.clone() } else { Type::Unaligned(own.clone().into()) };
        if access.volatile {
            qualified = Type::Volatile(qualified.into());
        }
        Expr::new(Op::Deref, own, [pointer.cast(&qualified.pointer(space))])
    }

    /// How many bytes LLVM reads or writes, if that is fewer than C would.
    fn partial(&self, ty: &ir::Type, stored: &Type) -> Option<u64> {
        let bytes = u64::from(width(ty, self.unit.types.pointer_bits).div_ceil(8));
        (matches!(ty, ir::Type::Int(_) | ir::Type::Vector(..)) && bytes < self.unit.types.size(stored))
            .then_some(bytes)
    }

    /// Calls a helper that moves just `bytes` bytes. With no `value`, it loads.
    fn move_part(
        &mut self,
        address: Held,
        access: &Access,
        bytes: u64,
        stored: &Type,
        value: Option<Expr>,
    ) -> Expr {
        let space = address.expr.ty.space().unwrap_or(0);
        let byte = if access.volatile { Type::Volatile(Type::BYTE.into()) } else { Type::BYTE };
        let pointer = self.decayed(self.pointer(address)).cast(&byte.pointer(space));
        let each = format!("for (int i = 0; i < {bytes}; i++)\n   ");
        let (verb, result, body) = match value {
            Some(_) => ("store", &Type::Void, format!("{each} a[i] = (($1 *)&b)[i];")),
            None => {
                let zero =
                    if stored.integer().is_none() && self.unit.dialect == Dialect::C { "{0}" } else { "0" };
                (
                    "load",
                    stored,
                    format!("$0 value = {zero};\n{each} (($1 *)&value)[i] = a[i];\nreturn value;"),
                )
            }
        };
        let kind = if access.volatile { "_volatile" } else { "" };
        let name = format!("{verb}{bytes}_{}{kind}{}", stored.tag(), super::opencl::ending(space));
        self.unit.helper(
            &name,
            result,
            [pointer].into_iter().chain(value).collect(),
            &body,
            &[stored.clone(), Type::BYTE],
        )
    }

    /// A pointer to an integer or a pointer that is as wide as `ty`, which the atomic builtins need.
    fn atomic_pointer(&mut self, address: &Value, ty: &ir::Type) -> Result<(Expr, ir::Type)> {
        if self.unit.dialect == Dialect::OpenCl {
            return Err("an atomic instruction".to_owned());
        }
        let bits = if let ir::Type::Pointer(_) = ty {
            ty.clone()
        } else {
            ir::Type::Int(width(ty, self.unit.types.pointer_bits))
        };
        let address = self.calm(address)?;
        Ok((self.view(address.into(), &self.unit.types.memory(&bits)?), bits))
    }

    pub fn load(&mut self, inst: &Inst, access: &Access) -> Result<Expr> {
        if let Some(variable) = self.register(&inst.args[0]) {
            return Ok(variable);
        }
        if let Some(order) = access.atomic {
            let (pointer, bits) = self.atomic_pointer(&inst.args[0], &inst.ty)?;
            self.touches(Touch::Acts)?;
            let value =
                Expr::builtin("__atomic_load_n", pointer.ty.inner().clone(), [pointer, ordering(order)]);
            return self.bitcast(&bits, &inst.ty, value);
        }
        let (address, stored) = (self.take(&inst.args[0])?, self.stored_type(&inst.ty)?);
        self.touches(if access.volatile { Touch::Acts } else { Touch::Reads })?;
        // OpenCL's vectors of three have room for four.
        let has_room =
            self.unit.dialect == Dialect::OpenCl && u64::from(access.align) >= self.unit.types.size(&stored);
        let value = match self.partial(&inst.ty, &stored).filter(|_| !has_room) {
            Some(bytes) => self.move_part(address, access, bytes, &stored, None),
            None => self.place(address, &stored, access),
        };
        self.loaded(value, &inst.ty)
    }

    pub fn store(&mut self, inst: &Inst, access: &Access) -> Result<()> {
        let (ty, value) = (self.type_of(&inst.args[0]), self.take(&inst.args[0])?);
        if let Some(variable) = self.register(&inst.args[1]) {
            let value = self.fitted(value, &variable.ty);
            return self.set(variable, value);
        }
        if let Some(order) = access.atomic {
            let (pointer, bits) = self.atomic_pointer(&inst.args[1], &ty)?;
            let value = self.bitcast(&ty, &bits, self.pointer(value))?;
            let args = [pointer.clone(), self.coerce(value, pointer.ty.inner()), ordering(order)];
            return self.act(Stmt::Eval(Expr::builtin("__atomic_store_n", Type::Void, args)));
        }
        let (address, stored) = (self.take(&inst.args[1])?, self.stored_type(&ty)?);
        if let Some(bytes) = self.partial(&ty, &stored) {
            let value = self.storable(value, &ty, &stored)?;
            let call = self.move_part(address, access, bytes, &stored, Some(value));
            return self.act(Stmt::Eval(call));
        }
        let space = address.expr.ty.space().unwrap_or(0);
        let mut place = self.place(address, &stored, access);
        // Code that never runs may store to a constant, and still has to compile.
        let is_constant = |it: &Expr| matches!(it.op, Op::Global(global) if self.unit.globals[global].as_ref().is_ok_and(|it| it.constant));
        if holders(&place).any(is_constant) {
            let pointer = place.ty.clone().pointer(space);
            place = Expr::new(Op::Cast, pointer, [place.address(space)]).deref();
        }
        let value = self.storable(value, &ty, &place.ty)?;
        self.act(Stmt::Assign(place, value))
    }

    /// `fence`, `cmpxchg` and `atomicrmw`.
    pub fn atomic(&mut self, inst: &Inst) -> Result<Expr> {
        if let (ir::Op::Fence(order), Dialect::C) = (&inst.op, self.unit.dialect) {
            self.touches(Touch::Acts)?;
            return Ok(Expr::builtin("__atomic_thread_fence", Type::Void, [ordering(order)]));
        }
        let ty = self.type_of(inst.args.get(1).ok_or("a fence")?);
        let (pointer, bits) = self.atomic_pointer(&inst.args[0], &ty)?;
        let (own, mut values) = (pointer.ty.inner().clone(), Vec::new());
        for arg in &inst.args[1..] {
            let value = self.calm(arg)?;
            let value = self.bitcast(&ty, &bits, value)?;
            values.push(self.coerce(value, &own));
        }
        self.touches(Touch::Acts)?;
        let value = values.pop().expect("it has a value to write");
        match inst.op {
            ir::Op::CompareExchange(success, failure) => {
                let seen = in_memory(&mut self.variables, "seen", own);
                self.out.push(Stmt::Assign(seen.clone(), values.remove(0)));
                let args = [
                    pointer,
                    seen.clone().address(0),
                    value,
                    Expr::truth(false),
                    ordering(success),
                    ordering(failure),
                ];
                let done =
                    self.copy("exchanged", Expr::builtin("__atomic_compare_exchange_n", Type::Bool, args));
                let pair = self.record(&inst.ty, vec![seen, done])?;
                Ok(self.copy("", pair))
            }
            ir::Op::Update(
                name @ ("exchange_n" | "fetch_add" | "fetch_sub" | "fetch_and" | "fetch_nand" | "fetch_or"
                | "fetch_xor"),
                order,
            ) => self.bitcast(
                &bits,
                &ty,
                Expr::builtin(&format!("__atomic_{name}"), own, [pointer, value, ordering(order)]),
            ),
            ir::Op::Update(name @ ("min" | "max" | "umin" | "umax"), _) => {
                let (own, operator) =
                    (own.with_sign(!name.starts_with('u')), if name.ends_with("min") { "<" } else { ">" });
                let body = format!(
                    "$0 old = __atomic_load_n(a, __ATOMIC_RELAXED);\nwhile (!__atomic_compare_exchange_n(a, &old, b {operator} old ? b : old, 1, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED)) {{}}\nreturn old;"
                );
                let args =
                    vec![pointer.cast(&Type::Volatile(own.clone().into()).pointer(0)), value.cast(&own)];
                Ok(self.unit.helper(
                    &format!("fetch_{name}_{}", own.tag()),
                    &own,
                    args,
                    &body,
                    std::slice::from_ref(&own),
                ))
            }
            _ => Err("this kind of atomic update".to_owned()),
        }
    }
}
