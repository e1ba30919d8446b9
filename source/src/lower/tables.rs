//! Puts back two kinds of array that the compiler has stored in a form which C lacks or would be ugly in.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::ir::{Binary, Constant, Content, Conversion, Data, Global, Inst, Module, Op, Struct, Type, Value};

/// The intrinsic of our own that stands for `load.relative` on a table that is made of pointers again.
pub const LOAD_ABSOLUTE: &str = "load.absolute";

fn of(ty: &Type, data: Data) -> Value {
    Value::Constant(Rc::new(Constant { ty: ty.clone(), data }))
}

/// The first elements of a constant array. The others are zero.
fn elements(data: &Data) -> Option<Vec<Value>> {
    match data {
        Data::Zero => Some(Vec::new()),
        Data::Items(items) => Some(items.clone()),
        Data::Bytes(bytes) => {
            Some(bytes.iter().map(|byte| of(&Type::Int(8), Data::Bits((*byte).into()))).collect())
        }
        _ => None,
    }
}

/// clang writes an array that ends in many zeros as a struct of its first elements and of the zeros.
fn joined(global: &Global, structs: &[Struct]) -> Option<(Type, Vec<Value>)> {
    let variable = global.variable()?;
    let (Type::Struct(record), Data::Items(items)) = (&variable.ty, variable.initial.as_ref()?.data()?)
    else {
        return None;
    };
    let Struct { fields, packed, name, .. } = &structs[*record];
    let (Type::Array(zeros, inner), first) = fields.split_last().filter(|_| *packed && name.is_empty())?
    else {
        return None;
    };
    let (start, count) = match (first, items[0].data().and_then(elements)) {
        ([Type::Array(count, own)], Some(start)) if own == inner => (start, *count),
        _ if first.iter().all(|field| field == &**inner) => {
            (items[..first.len()].to_vec(), first.len() as u64)
        }
        _ => return None,
    };
    matches!(items[first.len()].data(), Some(Data::Zero))
        .then(|| (Type::Array(count + zeros, inner.clone()), start))
}

fn computed(value: &Value) -> Option<&Inst> {
    if let Data::Computed(inst) = value.data()? { Some(inst) } else { None }
}

fn converted(value: &Value) -> Option<&Value> {
    computed(value)
        .filter(|inst| matches!(inst.op, Op::Convert(Conversion::Unsigned)))
        .map(|inst| &inst.args[0])
}

/// The pointers that a table holds as distances from itself, which no initialiser in C can work out.
fn absolute(global: &Global, place: usize) -> Option<(Type, Vec<Value>)> {
    let Data::Items(items) = global.variable()?.initial.as_ref()?.data()? else { return None };
    let pointer = |item: &Value| {
        let distance =
            computed(converted(item)?).filter(|inst| matches!(inst.op, Op::Binary(Binary::Sub, _)))?;
        let is_from_here = matches!(converted(&distance.args[1])?, Value::Global(own) if *own == place);
        converted(&distance.args[0]).filter(|_| is_from_here).cloned()
    };
    let pointers = items.iter().map(pointer).collect::<Option<Vec<_>>>()?;
    Some((Type::Array(pointers.len() as u64, Rc::new(Type::Pointer(0))), pointers))
}

fn replace(global: &mut Global, (ty, items): (Type, Vec<Value>)) {
    if let Content::Variable(variable) = &mut global.content {
        variable.initial = Some(of(&ty, Data::Items(items)));
        variable.ty = ty;
    }
}

pub fn restore(module: &mut Module) {
    let mut relative = Vec::new();
    for (place, global) in module.globals.iter_mut().enumerate() {
        joined(global, &module.structs).into_iter().for_each(|array| replace(global, array));
        relative.extend(
            absolute(global, place)
                .filter(|_| global.linkage == crate::ir::Linkage::Internal)
                .map(|table| (place, table)),
        );
    }
    if relative.is_empty() {
        return;
    }
    // A table that is read in any other way has to stay as it is.
    let mut is_read = BTreeSet::new();
    for (place, global) in module.globals.iter().enumerate() {
        for inst in global.function().iter().flat_map(|function| &function.insts) {
            let is_lookup = inst.is_intrinsic("load.relative") && matches!(inst.args[0], Value::Global(_));
            inst.args.iter().skip(is_lookup.into()).for_each(|arg| arg.globals(&mut is_read));
        }
        let mut others = BTreeSet::new();
        global
            .variable()
            .and_then(|it| it.initial.as_ref())
            .into_iter()
            .for_each(|it| it.globals(&mut others));
        is_read.extend(others.into_iter().filter(|other| *other != place));
    }
    relative.retain(|(place, _)| !is_read.contains(place));
    let places = BTreeSet::from_iter(relative.iter().map(|(place, _)| *place));
    relative.into_iter().for_each(|(place, table)| replace(&mut module.globals[place], table));
    for global in &mut module.globals {
        let Content::Function(function) = &mut global.content else { continue };
        for inst in function.insts.iter_mut().filter(|inst| inst.is_intrinsic("load.relative")) {
            if matches!(inst.args[0], Value::Global(table) if places.contains(&table)) {
                inst.op = Op::Intrinsic(LOAD_ABSOLUTE.to_owned());
            }
        }
    }
}
