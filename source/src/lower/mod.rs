//! Turns a module into a syntax tree that means in C what the module means in LLVM.
//!
//! This file does the globals. `body` does a function's blocks, and `held` decides when a value gets a variable.
//! The other files each do one family of instructions.

mod aggregates;
mod arithmetic;
mod body;
mod calls;
mod constants;
mod held;
mod infer;
mod intrinsics;
mod memory;
mod numeric;
mod opencl;
mod places;
mod plan;
mod tables;
mod types;
mod vectors;
mod wide;
mod x86;

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::ir::{self, Content, Data, Linkage, Module, Param};
use crate::names::{self, Names};
use crate::tree::{Attribute, Definition, Expr, Global, Helper, Op, Signature, Type, Unit};
use crate::{Dialect, Error, Result};
use body::Body;
use infer::{Guesses, Slot};
use types::Types;

struct Lowering<'m> {
    module: &'m Module,
    dialect: Dialect,
    types: Types,
    guesses: Guesses,
    /// A global that cannot be declared is an error only where it is defined or used.
    globals: Vec<Result<Global>>,
    names: Names,
    helpers: BTreeMap<String, Helper>,
    /// The name that each helper got, by the one that it asked for.
    helper_names: FxHashMap<String, Rc<str>>,
    /// For each function, the variables in local memory that it or its callees use.
    shared: Vec<Vec<usize>>,
}

/// The text of a global that can stand as a string literal wherever it is used.
fn literal(global: &ir::Global) -> Option<&[u8]> {
    let variable = global.variable().filter(|it| it.constant && it.mergeable && !it.thread_local)?;
    let is_plain = global.linkage == Linkage::Internal && global.align <= 1 && global.section.is_empty();
    match (&variable.ty, variable.initial.as_ref()?.data().filter(|_| is_plain)?) {
        (_, Data::Bytes(bytes)) => bytes.strip_suffix(&[0]),
        (ir::Type::Array(1, inner), Data::Zero) if **inner == ir::Type::Int(8) => Some(&[]),
        _ => None,
    }
}

fn is_defined(global: &ir::Global) -> bool {
    match &global.content {
        Content::Variable(variable) => variable.initial.is_some(),
        Content::Function(function) => !function.blocks.is_empty(),
        Content::Alias(_) | Content::Unsupported(_) => true,
    }
}

impl Lowering<'_> {
    /// The type of the variable for `slot`.
    fn value_type(&mut self, slot: Slot, ty: &ir::Type) -> Result<Type> {
        let plain = self.types.value(ty)?;
        Ok(self.guesses.refine(slot, ty, &plain))
    }

    fn memory_type(&self, slot: Slot, ty: &ir::Type) -> Result<Type> {
        Ok(self.guesses.refine(slot, ty, &self.types.memory(ty)?))
    }

    fn param_type(&mut self, slot: Option<Slot>, param: &Param) -> Result<Type> {
        match (&param.copied, &param.ty, slot) {
            (Some((ty, _)), ..) => self.types.value(ty),
            // The caller extends these, as the sign says.
            (_, ir::Type::Int(width @ (8 | 16)), _) => Ok(Type::int(*width, param.sign_extended)),
            (_, ty, Some(slot)) => self.value_type(slot, ty),
            (_, ty, None) => self.types.value(ty),
        }
    }

    /// Of the function `owner`, or of a call through a pointer.
    fn signature(&mut self, signature: &ir::Signature, owner: Option<usize>) -> Result<Signature> {
        let result = signature.result.as_ref().map(|result| self.param_type(owner.map(Slot::Global), result));
        let fixed = signature.params.iter().take(signature.fixed.unwrap_or(usize::MAX)).enumerate();
        let params =
            fixed.map(|(place, param)| self.param_type(owner.map(|owner| Slot::Value(owner, place)), param));
        let params = params.collect::<Result<_>>()?;
        Ok(Signature {
            result: result.transpose()?.unwrap_or(Type::Void),
            params,
            variadic: signature.fixed.is_some(),
        })
    }

    fn function_type(&mut self, place: usize, function: &ir::Function) -> Result<Type> {
        let mut signature = self.signature(&function.signature, Some(place))?;
        if function.blocks.is_empty() && self.dialect == Dialect::C {
            self.check_foreign(&signature)?;
        }
        if self.module.globals[place].name == "main" && self.dialect == Dialect::C {
            for ty in signature.params.iter_mut().chain([&mut signature.result]) {
                *ty =
                    if ty.space().is_some() { Type::Char.pointer(0).pointer(0) } else { ty.with_sign(true) };
            }
        }
        for &shared in self.shared[place].iter().filter(|_| !function.is_kernel) {
            signature.params.push(self.shared_type(shared)?.pointer(opencl::LOCAL));
        }
        Ok(Type::Function(Rc::new(signature)))
    }

    /// LLVM gives each field of a struct a register, and C packs them. Between functions of one unit, either will do.
    fn check_foreign(&self, signature: &Signature) -> Result<()> {
        let Type::Record(record) = signature.result else { return Ok(()) };
        match &self.types.records[record].fields[..] {
            [_] => Ok(()),
            [first, second] if second.offset >= 8 && self.types.size(&first.ty) == second.offset => Ok(()),
            _ => Err("a call to a library that returns a struct as no C function does".to_owned()),
        }
    }

    /// The alignment that a variable has to ask for. On x86-64, an array of 16 bytes or more gets 16 unasked.
    fn extra_alignment(&self, ty: &Type, align: u32) -> Option<u32> {
        let is_large = self.module.triple.starts_with("x86_64")
            && matches!(ty, Type::Array(..))
            && self.types.size(ty) >= 16;
        (u64::from(align) > self.types.align(ty).max(if is_large { 16 } else { 0 })).then_some(align)
    }

    fn declare(&mut self, place: usize, name: String) -> Result<Global> {
        let own = &self.module.globals[place];
        let mut attributes = Vec::new();
        let ty = match &own.content {
            Content::Variable(variable) => self.memory_type(Slot::Global(place), &variable.ty)?,
            Content::Function(function) => {
                attributes.extend(function.attributes.iter().cloned().map(Attribute::Plain));
                self.function_type(place, function)?
            }
            Content::Alias(ir::Value::Global(target))
                if !matches!(self.module.globals[*target].content, Content::Alias(_)) =>
            {
                attributes.push(Attribute::Alias(*target));
                self.declare(*target, String::new())?.ty
            }
            Content::Alias(_) => {
                return Err("an alias of anything but a whole function or variable".to_owned());
            }
            Content::Unsupported(construct) => return Err(construct.clone()),
        };
        let is_kernel = own.function().is_some_and(|function| function.is_kernel);
        let align = self.extra_alignment(&ty, own.align).filter(|_| is_defined(own));
        attributes.extend(align.map(|align| Attribute::Plain(format!("aligned({align})"))));
        attributes.extend((!own.section.is_empty()).then(|| Attribute::Section(own.section.clone())));
        let symbol = (own.linkage != Linkage::Internal && name != own.name).then(|| own.name.clone());
        if is_kernel && symbol.is_some() {
            return Err("a kernel whose name the source needs for something else".to_owned());
        }
        let is = |holds: fn(&ir::Variable) -> bool| own.variable().is_some_and(holds);
        let (constant, thread_local) = (is(|it| it.constant), is(|it| it.thread_local));
        let (space, linkage) = (own.space, own.linkage);
        Ok(Global {
            name,
            symbol,
            ty,
            space,
            linkage,
            constant,
            thread_local,
            is_kernel,
            attributes,
            definition: None,
        })
    }

    fn define(&mut self, place: usize) -> Result<Option<Definition>> {
        let ty = self.globals[place].as_ref()?.ty.clone();
        match &self.module.globals[place].content {
            Content::Function(function) => Body::new(self, place, function).lower(&ty).map(Some),
            Content::Variable(ir::Variable { initial: Some(initial), .. }) => {
                let nothing = ir::Function::default();
                let value = Body::new(self, place, &nothing).initialiser(initial, &ty)?;
                match constants::is_linkable(&value, self.types.pointer_bits) {
                    true => Ok(Some(Definition::Value(value))),
                    false => Err("an initialiser that computes with addresses".to_owned()),
                }
            }
            _ => Ok(None),
        }
    }

    /// Calls a small function, which is added to the unit once. `wanted` has to tell it from all others.
    fn helper(&mut self, wanted: &str, result: &Type, args: Vec<Expr>, body: &str, types: &[Type]) -> Expr {
        if !self.helper_names.contains_key(wanted) {
            let name = self.names.fresh(wanted, "");
            let params = args.iter().map(|arg| arg.ty.clone()).collect();
            let signature = Signature { result: result.clone(), params, variadic: false };
            self.helpers
                .insert(name.clone(), Helper { signature, body: body.to_owned(), types: types.to_vec() });
            self.helper_names.insert(wanted.to_owned(), name.into());
        }
        Expr::new(Op::Helper(self.helper_names[wanted].clone()), result.clone(), args)
    }
}

/// Whether a pointer is cast to one that reads its memory as another type.
fn puns(expr: &Expr) -> bool {
    expr.op == Op::Cast
        && expr.ty.space().is_some()
        && !expr.ty.inner().is_like(expr.args[0].ty.inner())
        && !matches!(expr.ty.inner(), Type::Void | Type::Char | Type::Int { bits: 8, .. })
}

pub fn module(mut module: Module, dialect: Dialect) -> Result<Unit, Error> {
    let error = |construct: String, place: &str| Error { dialect, construct, place: place.to_owned() };
    if module.has_assembly {
        return Err(error("assembly outside any function".to_owned(), "the module"));
    }
    if module.triple.starts_with("spir") != (dialect == Dialect::OpenCl) {
        return Err(error(format!("code for the target {}", module.triple), "the module"));
    }
    module.study_structs();
    tables::restore(&mut module);
    let (module, mut names) = (&module, Names::new(dialect));
    let mut types = Types::new(module, dialect);
    let guesses = Guesses::new(module, &types);
    for (place, (record, own)) in types.records.iter_mut().zip(&module.structs).enumerate() {
        for (number, (field, ty)) in record.fields.iter_mut().zip(&own.fields).enumerate() {
            let refined = guesses.refine(Slot::Field(place, number), ty, &field.ty);
            // An array needs its elements to be complete, even behind a pointer.
            if !matches!(refined.leaf().inner(), array @ Type::Array(..) if matches!(array.leaf(), Type::Record(_)))
            {
                field.ty = refined;
            }
        }
    }
    // The linker knows some names, so those get the first pick.
    let kept = Vec::from_iter(
        module.globals.iter().map(|it| it.linkage != Linkage::Internal && names.claim(&it.name)),
    );
    let (globals, helpers, helper_names) = Default::default();
    let shared = opencl::shared_variables(module);
    let mut unit =
        Lowering { module, dialect, types, guesses, globals, names, helpers, helper_names, shared };
    for (place, (own, is_kept)) in module.globals.iter().zip(kept).enumerate() {
        let name = match literal(own) {
            _ if is_kept => own.name.clone(),
            Some(_) => String::new(),
            None => unit.names.fresh(&names::whole(own.name.trim_start_matches("__const.")), "unnamed"),
        };
        let global = unit.declare(place, name);
        unit.globals.push(global);
    }
    let is_written =
        |own: &ir::Global| is_defined(own) && literal(own).is_none() && own.space != opencl::LOCAL;
    let (mut is_kept, mut any_puns) = (Vec::from_iter(module.globals.iter().map(is_written)), false);
    for (place, own) in module.globals.iter().enumerate().filter(|(_, own)| is_written(own)) {
        let kind = if own.function().is_some() { "function" } else { "variable" };
        let definition = unit.define(place).map_err(|it| error(it, &format!("the {kind} `{}`", own.name)))?;
        definition.iter().for_each(|definition| {
            definition.walk(&mut |expr| {
                any_puns |= puns(expr);
                if let Op::Global(used) = expr.op {
                    is_kept[used] = true;
                }
            })
        });
        if let Ok(global) = &mut unit.globals[place] {
            global.definition = definition;
        }
    }
    Ok(Unit {
        triple: module.triple.clone(),
        pointer_bits: module.pointer_bits,
        records: unit.types.records,
        globals: unit
            .globals
            .into_iter()
            .zip(is_kept)
            .map(|(global, is_kept)| global.ok().filter(|_| is_kept))
            .collect(),
        helpers: unit.helpers,
        puns: any_puns,
    })
}
