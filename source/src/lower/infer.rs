//! Guesses what LLVM has forgotten: whether an integer is signed, and what a pointer points to.
//!
//! A guess only decides where casts are needed, so a wrong one costs looks and never meaning. Each use of a value
//! votes. Values that have to share a variable pool their votes, and those with none follow their neighbours.
//! The sign of a pointer is that of the integers behind it.

use std::mem::take;

use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;

use super::types::{Types, is_exact};
use crate::ir::{self, Access, Binary, Conversion, Function, Inst, Module, Op, Order, Value};
use crate::tree::Type;

#[derive(Clone, Copy)]
pub enum Slot {
    /// A function, and one of its instructions.
    Value(usize, usize),
    /// What such an `alloca` holds.
    Local(usize, usize),
    /// What a global holds, or returns.
    Global(usize),
    Address(usize),
    Field(usize, usize),
}

#[derive(Default)]
pub struct Guesses {
    /// The number of the first slot of each global, and of each struct.
    globals: Vec<usize>,
    fields: Vec<usize>,
    classes: Vec<usize>,
    signs: Vec<Option<bool>>,
    pointees: Vec<Option<Type>>,
    /// The structs that each `tbaa` tag stands for.
    tagged: FxHashMap<u64, Vec<usize>>,
}

struct Poll<'a> {
    module: &'a Module,
    types: &'a Types,
    guesses: &'a Guesses,
    classes: UnionFind<usize>,
    signs: Vec<(usize, bool, u32)>,
    pointees: Vec<(usize, Type, u32)>,
    /// With whether both are pointers.
    links: Vec<(usize, usize, bool)>,
}

/// The choice with most weight, and whether it has two thirds of all.
fn winner<T: PartialEq>(votes: Vec<(T, u32)>) -> Option<(T, bool)> {
    let mut totals = Vec::<(T, u32)>::new();
    for (choice, weight) in votes {
        match totals.iter().position(|(own, _)| *own == choice) {
            Some(place) => totals[place].1 += weight,
            None if totals.len() < 16 => totals.push((choice, weight)),
            None => {}
        }
    }
    let all: u32 = totals.iter().map(|(_, weight)| weight).sum();
    totals
        .into_iter()
        .rev()
        .max_by_key(|(_, weight)| *weight)
        .map(|(choice, weight)| (choice, 3 * weight >= 2 * all))
}

/// Decides each class by its votes, and then, wave by wave, by its neighbours'. Where those disagree, it is `mixed`.
fn decide<T: Clone + PartialEq>(
    classes: &[usize],
    own: Vec<(usize, T, u32)>,
    links: impl Iterator<Item = (usize, usize)>,
    mixed: Option<T>,
) -> Vec<Option<T>> {
    let (mut votes, mut neighbours) = (vec![Vec::new(); classes.len()], vec![Vec::new(); classes.len()]);
    for (a, b) in links.map(|(a, b)| (classes[a], classes[b])) {
        neighbours[a].push(b);
        neighbours[b].push(a);
    }
    let mut wave = Vec::from_iter(own.iter().map(|(slot, ..)| classes[*slot]));
    own.into_iter().for_each(|(slot, choice, weight)| votes[classes[slot]].push((choice, weight)));
    let (mut decided, mut is_first) = (vec![None; classes.len()], true);
    while !wave.is_empty() {
        wave.retain(|class| {
            let Some((choice, is_clear)) = winner(take(&mut votes[*class])) else { return false };
            decided[*class] = mixed.clone().filter(|_| !is_clear && !is_first).or(Some(choice));
            decided[*class] != mixed
        });
        for class in take(&mut wave) {
            for &next in neighbours[class].iter().filter(|next| decided[**next].is_none()) {
                votes[next].extend(decided[class].clone().map(|choice| (choice, 1)));
                wave.push(next);
            }
        }
        is_first = false;
    }
    decided
}

impl Guesses {
    pub fn new(module: &Module, types: &Types) -> Self {
        let (mut guesses, mut count) = (Self::default(), 0);
        for global in &module.globals {
            guesses.globals.push(count);
            count += 2 + 2 * global.function().map_or(0, |function| function.insts.len());
        }
        for (place, record) in module.structs.iter().enumerate() {
            guesses.fields.push(count);
            count += record.fields.len();
            record.tags.iter().for_each(|tag| guesses.tagged.entry(*tag).or_default().push(place));
        }
        let (signs, pointees, links) = Default::default();
        let mut poll =
            Poll { module, types, guesses: &guesses, classes: UnionFind::new(count), signs, pointees, links };
        for (place, global) in module.globals.iter().enumerate() {
            if let Some(variable) = global.variable() {
                poll.object(Slot::Address(place), Slot::Global(place), &variable.ty);
            }
        }
        for (place, function) in module.functions() {
            function.insts.iter().enumerate().for_each(|(own, inst)| poll.inst(place, function, own, inst));
        }
        let Poll { classes, signs, pointees, links, .. } = poll;
        let classes = classes.into_labeling();
        let pairs = |all: bool| links.iter().filter(move |link| all || link.2).map(|link| (link.0, link.1));
        guesses.signs = decide(&classes, signs, pairs(true), None);
        let records = pointees.iter().filter(|(_, ty, _)| matches!(ty, Type::Record(_))).cloned().collect();
        let records = decide(&classes, records, pairs(false), Some(Type::Void));
        guesses.pointees = decide(&classes, pointees, pairs(false), Some(Type::Void));
        // Reading a struct's first field looks just like following a pointer to a pointer.
        for (own, record) in guesses.pointees.iter_mut().zip(records) {
            if let (Some(pointer @ Type::Pointer(..)), Some(Type::Record(place))) = (&own, &record)
                && types.records[*place].fields.first().is_some_and(|first| first.ty.leaf() == pointer)
            {
                *own = record;
            }
        }
        Self { classes, ..guesses }
    }

    fn number(&self, slot: Slot) -> usize {
        match slot {
            Slot::Global(global) => self.globals[global],
            Slot::Address(global) => self.globals[global] + 1,
            Slot::Value(function, inst) => self.globals[function] + 2 + 2 * inst,
            Slot::Local(function, inst) => self.globals[function] + 3 + 2 * inst,
            Slot::Field(record, field) => self.fields[record] + field,
        }
    }

    /// The structs that an access may be to, and the offset in them.
    pub fn records(&self, access: &Access) -> Option<(&[usize], u64)> {
        let member = access.member.as_ref()?;
        Some((self.tagged.get(&member.tag)?, member.offset))
    }

    /// `plain`, which stands for `ty`, with the signs and the pointee that suit `slot`.
    pub fn refine(&self, slot: Slot, ty: &ir::Type, plain: &Type) -> Type {
        fn with_sign(ty: &Type, signed: bool) -> Type {
            match ty {
                Type::Array(count, inner) => Type::Array(*count, with_sign(inner, signed).into()),
                other => other.with_sign(signed),
            }
        }
        let class = self.classes[self.number(slot)];
        let signed = self.signs[class].unwrap_or(true);
        match (ty, plain) {
            (ir::Type::Array(_, own), Type::Array(count, inner)) => {
                Type::Array(*count, self.refine(slot, own, inner).into())
            }
            (_, Type::Pointer(space, _)) => {
                with_sign(self.pointees[class].as_ref().unwrap_or(&Type::Void), signed).pointer(*space)
            }
            _ if matches!(ty.scalar(), ir::Type::Int(width) if is_exact(*width)) => plain.with_sign(signed),
            _ => plain.clone(),
        }
    }
}

fn is_pointer(ty: &ir::Type) -> bool {
    matches!(ty, ir::Type::Pointer(_))
}

impl Poll<'_> {
    fn sign(&mut self, slots: impl IntoIterator<Item = Option<Slot>>, signed: bool, weight: u32) {
        self.signs
            .extend(slots.into_iter().flatten().map(|slot| (self.guesses.number(slot), signed, weight)));
    }

    fn points(&mut self, slot: Option<Slot>, ty: Option<Type>, weight: u32) {
        let weight = if matches!(ty, Some(Type::Record(_))) { 4 * weight } else { weight };
        self.pointees.extend(slot.zip(ty).map(|(slot, ty)| (self.guesses.number(slot), ty, weight)));
    }

    fn link(&mut self, a: Option<Slot>, b: Option<Slot>, ty: &ir::Type) {
        self.links
            .extend(a.zip(b).map(|(a, b)| (self.guesses.number(a), self.guesses.number(b), is_pointer(ty))));
    }

    fn pool(&mut self, a: Option<Slot>, b: Option<Slot>) {
        if let Some((a, b)) = a.zip(b) {
            self.classes.union(self.guesses.number(a), self.guesses.number(b));
        }
    }

    /// What is behind a pointer to `ty`, once arrays have decayed.
    fn leaf(&self, ty: &ir::Type) -> Option<Type> {
        self.types.memory(ty).ok().map(|ty| ty.leaf().clone())
    }

    fn object(&mut self, address: Slot, content: Slot, ty: &ir::Type) {
        let leaf = self.leaf(ty);
        if leaf.as_ref().is_some_and(|leaf| leaf.integer().is_some()) {
            self.link(Some(address), Some(content), &ir::Type::Void);
        }
        self.points(Some(address), leaf, 3);
    }

    /// The type that a `getelementptr` arrives at, and the last field on its way.
    fn path<'a>(&'a self, source: &'a ir::Type, indices: &[Value]) -> (&'a ir::Type, Option<Slot>) {
        indices.iter().skip(1).fold((source, None), |(ty, slot), index| match ty {
            ir::Type::Struct(record) => {
                let field = index.integer().unwrap_or(0) as usize;
                (&self.module.structs[*record].fields[field], Some(Slot::Field(*record, field)))
            }
            ir::Type::Array(_, inner) | ir::Type::Vector(_, inner) => (inner, slot),
            _ => (ty, slot),
        })
    }

    /// The innermost field at an offset.
    fn field(&self, record: usize, offset: u64) -> Option<Slot> {
        let place = self.types.field_at(record, offset)?;
        let field = &self.types.records[record].fields[place];
        match field.ty {
            Type::Record(inner) => self.field(inner, offset - field.offset),
            _ => Some(Slot::Field(record, place)),
        }
    }

    /// The slot that `address` leads into, or else the pointer that it comes from, with whether it is the former.
    fn behind(&self, place: usize, function: &Function, address: &Value) -> Option<(Slot, bool)> {
        let mut address = address;
        for _ in 0..8 {
            match (function.definition(address), address) {
                (Some(Inst { op: Op::Address { source, .. }, args, .. }), _) => {
                    match self.path(source, &args[1..]) {
                        (_, Some(field)) => return Some((field, true)),
                        _ => address = &args[0],
                    }
                }
                (Some(Inst { op: Op::Alloca(..), .. }), Value::Local(local)) => {
                    return Some((Slot::Local(place, *local), true));
                }
                (_, Value::Global(global)) => return Some((Slot::Global(*global), true)),
                _ => return Some((Slot::Value(place, address.local()?), false)),
            }
        }
        None
    }

    fn access(
        &mut self,
        place: usize,
        function: &Function,
        access: &Access,
        address: &Value,
        value: Option<Slot>,
        ty: &ir::Type,
    ) {
        let slot = |value: &Value| value.local().map(|local| Slot::Value(place, local));
        let definition = function.definition(address);
        let (base, offset) =
            definition.and_then(|it| Some((it.args.first()?, it.byte_offset()?))).unwrap_or((address, 0));
        if let Some((&[record, ..], own)) = self.guesses.records(access) {
            let is_typed =
                matches!(definition, Some(Inst { op: Op::Address { .. }, args, .. }) if args.len() > 2);
            if offset == i128::from(own) && !is_typed {
                self.points(slot(base), Some(Type::Record(record)), 1);
            }
            return self.link(value, self.field(record, own), ty);
        }
        let plain = self.types.memory(ty).ok();
        if plain.as_ref().is_some_and(|plain| offset % i128::from(self.types.size(plain).max(1)) == 0) {
            self.points(slot(base), plain, 1);
        }
        match self.behind(place, function, address) {
            Some((own @ Slot::Local(..), _)) if matches!(definition, Some(Inst { op: Op::Alloca(held, _), .. }) if held == ty) => {
                self.pool(value, Some(own))
            }
            Some((own, is_content)) if is_content || !is_pointer(ty) => self.link(value, Some(own), ty),
            _ => {}
        }
    }

    fn inst(&mut self, place: usize, function: &Function, own: usize, inst: &Inst) {
        let slot = |value: &Value| match value {
            Value::Local(local) => Some(Slot::Value(place, *local)),
            Value::Global(global) => Some(Slot::Address(*global)),
            Value::Constant(_) => None,
        };
        let (this, args) = (Some(Slot::Value(place, own)), || inst.args.iter().map(slot));
        let type_of = |arg: usize| self.module.type_of(function, &inst.args[arg]);
        let width = |ty: &ir::Type| if let ir::Type::Int(width) = ty.scalar() { *width } else { 0 };
        match &inst.op {
            Op::Param if matches!(inst.ty, ir::Type::Int(8 | 16)) => {
                self.sign([this], function.signature.params[own].sign_extended, 8)
            }
            Op::Binary(binary, nsw) if width(&inst.ty) > 1 => match binary {
                Binary::Div | Binary::Rem => self.sign(args().chain([this]), true, 3),
                Binary::UnsignedDiv | Binary::UnsignedRem => self.sign(args().chain([this]), false, 3),
                Binary::ArithmeticShr | Binary::LogicalShr => {
                    self.sign(args().take(1).chain([this]), *binary == Binary::ArithmeticShr, 3)
                }
                Binary::Add | Binary::Sub | Binary::Mul if !nsw && width(&inst.ty) >= 32 => {
                    self.sign(args().chain([this]), false, 2)
                }
                Binary::Add | Binary::Sub | Binary::Mul if *nsw => self.sign(args().chain([this]), true, 1),
                Binary::Shl => self.link(this, slot(&inst.args[0]), &inst.ty),
                _ => args().for_each(|arg| self.link(this, arg, &inst.ty)),
            },
            Op::Compare(_, order) => {
                let ty = type_of(0);
                let is_ordered =
                    !matches!(inst.op, Op::Compare(ir::Relation::Equal | ir::Relation::NotEqual, _));
                if is_ordered && width(&ty) > 0 && *order != Order::Either {
                    self.sign(args(), *order == Order::Signed, 3);
                }
                self.link(slot(&inst.args[0]), slot(&inst.args[1]), &ty);
            }
            Op::Convert(conversion @ (Conversion::Signed | Conversion::Unsigned)) => {
                let signed = *conversion == Conversion::Signed;
                match (width(&type_of(0)), width(&inst.ty)) {
                    (0, 0) => {}
                    (0, _) => self.sign([this], signed, 1),
                    (from, to) if from < to || matches!(inst.ty.scalar(), ir::Type::Float(_)) => {
                        self.sign(args(), signed, 3);
                        self.sign([this.filter(|_| to > 32)], signed, 1);
                    }
                    _ => {}
                }
            }
            Op::Phi(_) => args().for_each(|arg| self.pool(this, arg)),
            Op::Select => args().skip(1).for_each(|arg| self.link(this, arg, &inst.ty)),
            Op::Freeze | Op::ExtractLane | Op::InsertLane | Op::Shuffle(_) => {
                self.link(this, slot(&inst.args[0]), &inst.ty)
            }
            Op::Alloca(ty, _) => self.object(Slot::Value(place, own), Slot::Local(place, own), ty),
            Op::Load(access) => self.access(place, function, access, &inst.args[0], this, &inst.ty),
            Op::Store(access) => {
                self.access(place, function, access, &inst.args[1], slot(&inst.args[0]), &type_of(0))
            }
            Op::Address { .. } if inst.byte_offset().is_some() => {}
            Op::Address { source, .. } => {
                let base = inst.args[0].local().and(slot(&inst.args[0]));
                let stays = inst.args.get(1).is_none_or(|first| first.integer() == Some(0));
                let whole = if stays { self.leaf(source) } else { self.types.memory(source).ok() };
                let weight = if *source == ir::Type::Int(8) { 1 } else { 2 };
                let (end, field) = self.path(source, &inst.args[1..]);
                let end = self.leaf(end);
                self.points(base, whole, weight);
                if end.as_ref().is_some_and(|end| end.integer().is_some()) {
                    self.link(this, field.or(slot(&inst.args[0])), &ir::Type::Void);
                }
                self.points(this, end, weight);
            }
            Op::Return => args().for_each(|arg| self.link(arg, Some(Slot::Global(place)), &type_of(0))),
            Op::Call(call) => {
                let Some((callee, called)) =
                    inst.callee().and_then(|it| Some((it, self.module.globals[it].function()?)))
                else {
                    return;
                };
                // A library's pointers stay `void *`, which takes any other without a cast.
                let follows = |ty: &ir::Type| !called.blocks.is_empty() || !is_pointer(ty);
                let params =
                    call.signature.params.iter().zip(&called.signature.params).zip(args()).enumerate();
                for (param, ((given, _), arg)) in
                    params.filter(|(_, ((given, own), _))| given.ty == own.ty && follows(&own.ty))
                {
                    self.link(arg, Some(Slot::Value(callee, param)), &given.ty);
                }
                self.link(this.filter(|_| follows(&inst.ty)), Some(Slot::Global(callee)), &inst.ty);
            }
            Op::Intrinsic(name)
                if matches!(&**name, "smin" | "smax" | "abs" | "umin" | "umax" | "fshl" | "fshr") =>
            {
                self.sign(args().chain([this]), name.starts_with(['s', 'a']), 2)
            }
            _ => {}
        }
    }
}
