//! What only OpenCL has: its builtin functions, and variables in local memory.

use std::collections::BTreeSet;

use super::Lowering;
use super::body::Body;
use super::infer::Slot;
use crate::Result;
use crate::ir::{Call, Float, Inst, Module, Value};
use crate::names;
use crate::tree::{Expr, Op, Type, Variable, declare};

pub const LOCAL: u32 = 3;

/// What tells the helpers for one address space from those for another.
pub fn ending(space: u32) -> &'static str {
    ["", "_global", "_constant", "_local", "_generic"].get(space as usize).unwrap_or(&"")
}

/// For each function, the variables in local memory that it can reach. Only a kernel may declare one, and passes
/// move their addresses into other functions, which then have to be given them.
pub fn shared_variables(module: &Module) -> Vec<Vec<usize>> {
    let is_local = |global: &usize| module.globals[*global].space == LOCAL;
    let mut direct = vec![BTreeSet::new(); module.globals.len()];
    for (place, function) in module.functions().filter(|_| module.triple.starts_with("spir")) {
        function.insts.iter().flat_map(|inst| &inst.args).for_each(|arg| arg.globals(&mut direct[place]));
    }
    let reached = |start: usize| {
        let (mut seen, mut work) = (BTreeSet::new(), vec![start]);
        while let Some(global) = work.pop() {
            work.extend(direct[global].iter().filter(|next| seen.insert(**next)));
        }
        seen.into_iter().filter(is_local).collect()
    };
    (0..module.globals.len()).map(reached).collect()
}

/// Reads the name and the parameters out of a mangled name. They hold the signs, which pick the overload.
struct Mangled<'a> {
    rest: &'a str,
    /// What `S_`, `S0_` and so on stand for.
    seen: Vec<(Type, u32)>,
}

impl<'a> Mangled<'a> {
    fn eat(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    fn number(&mut self) -> Option<usize> {
        let digits = self.rest.find(|letter: char| !letter.is_ascii_digit())?;
        let (number, rest) = self.rest.split_at(digits);
        self.rest = rest;
        number.parse().ok()
    }

    fn name(&mut self) -> Option<&'a str> {
        let length = self.number()?;
        let (name, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        Some(name)
    }

    /// A type, with the address space that qualifies it.
    fn ty(&mut self) -> Option<(Type, u32)> {
        let found = if self.eat("Dh") {
            return Some((Type::Float(Float::Half), 0));
        } else if self.eat("S") {
            let (number, rest) = self.rest.split_once('_')?;
            self.rest = rest;
            return self.seen.get(usize::from_str_radix(number, 36).map_or(0, |number| number + 1)).cloned();
        } else if self.eat("Dv") {
            let count = self.number().filter(|_| self.eat("_"))?;
            (Type::Vector(count as u32, self.ty()?.0.into()), 0)
        } else if self.eat("P") {
            let (inner, space) = self.ty()?;
            (inner.pointer(space), 0)
        } else if self.rest.starts_with(['U', 'V', 'K']) && !self.rest.starts_with("U7_Atomic") {
            let space = if self.eat("U") { self.name()?.strip_prefix("AS")?.parse().ok()? } else { 0 };
            self.rest = self.rest.trim_start_matches(['V', 'K']);
            (self.ty()?.0, space)
        } else if self.eat("U7_Atomic") {
            let name =
                ["int", "uint", "long", "ulong", "float", "double"]["ijlmfd".find(self.rest.get(..1)?)?];
            self.rest = &self.rest[1..];
            (Type::Named(format!("atomic_{name}").into()), 0)
        } else if self.rest.starts_with(|letter: char| letter.is_ascii_digit()) {
            (Type::Named(self.name()?.into()), 0)
        } else {
            let (letter, rest) = self.rest.split_at_checked(1)?;
            self.rest = rest;
            let ty = match ("chstijlm".find(letter), letter) {
                (Some(place), _) => Type::int(8 << (place / 2), place % 2 == 0),
                (_, "f") => Type::Float(Float::Single),
                (_, "d") => Type::Float(Float::Double),
                (_, "b") => Type::Bool,
                (_, "v") => Type::Void,
                _ => return None,
            };
            return Some((ty, 0));
        };
        self.seen.push(found.clone());
        Some(found)
    }
}

fn demangle(symbol: &str) -> Option<(&str, Vec<Type>)> {
    let mut mangled = Mangled { rest: symbol.strip_prefix("_Z")?, seen: Vec::new() };
    let (name, mut params) = (mangled.name()?, Vec::new());
    while !mangled.rest.is_empty() {
        params.push(mangled.ty()?.0);
    }
    Some((name, params))
}

/// Whether a builtin's integer result is signed, which its mangled name leaves out.
fn is_signed(name: &str, params: &[Type]) -> bool {
    let integer = |ty: &Type| match ty.inner().inner() {
        Type::Named(name) if name.starts_with("atomic_") => Some(!name.starts_with("atomic_u")),
        other => other.integer().map(|(_, signed)| signed),
    };
    match name {
        _ if name.starts_with("get_image_") => name != "get_image_array_size",
        _ if name.starts_with("get_") || name.starts_with("convert_u") => false,
        "abs" | "abs_diff" | "read_imageui" => false,
        _ if name.starts_with("convert_") || name.starts_with("read_image") => true,
        _ => params.iter().filter(|ty| ty.space().is_some()).chain(params).find_map(integer).unwrap_or(true),
    }
}

impl Lowering<'_> {
    pub(super) fn shared_type(&self, global: usize) -> Result<Type> {
        let variable = self.module.globals[global].variable().ok_or("an alias in local memory")?;
        self.memory_type(Slot::Global(global), &variable.ty)
    }
}

impl Body<'_, '_> {
    /// Declares the variables in local memory, or the parameters that point to them.
    pub fn share(&mut self) -> Result<()> {
        for global in self.unit.shared[self.place].clone() {
            let (own, ty) = (&self.unit.module.globals[global], self.unit.shared_type(global)?);
            let name = names::stem(own.name.split_once('.').map_or(&own.name, |(_, name)| name));
            let address = if self.function.is_kernel {
                let (align, plain) = (self.unit.extra_alignment(&ty, own.align), Variable::new(name, ty));
                declare(
                    &mut self.variables,
                    Variable { in_memory: true, space: LOCAL, is_named: true, align, ..plain },
                )
                .address(LOCAL)
            } else {
                declare(&mut self.variables, Variable::new(name, ty.pointer(LOCAL)))
            };
            self.shared.insert(global, address);
        }
        Ok(())
    }

    pub fn opencl_builtin(&mut self, symbol: &str, inst: &Inst, call: &Call) -> Result<Expr> {
        let (result, args) = (self.unit.types.value(&inst.ty)?, &inst.args[..inst.args.len() - 1]);
        if let ("__translate_sampler_initializer", Some(bits)) =
            (symbol, args.first().and_then(Value::integer))
        {
            return Ok(Expr::leaf(Op::Literal(bits as u128), result));
        }
        let found =
            if symbol == "printf" { Some((symbol, vec![Type::Char.pointer(2)])) } else { demangle(symbol) };
        let (name, params) =
            found.ok_or_else(|| format!("a call to `{symbol}`, which is neither defined nor a builtin"))?;
        let mut values = Vec::new();
        for (place, (arg, param)) in args.iter().zip(&call.signature.params).enumerate() {
            // Images and enumerations already have their types, under other names.
            let is_foreign =
                |ty: &&Type| matches!(ty.inner(), Type::Named(name) if !name.starts_with("atomic_"));
            values.push(match params.get(place).filter(|ty| !is_foreign(ty)) {
                Some(ty) => self.argument(arg, param, Some(ty))?,
                None => self.value(arg).map(|value| self.decayed(value))?,
            });
        }
        if name.ends_with("barrier") || name.ends_with("mem_fence") {
            let flags = ["CLK_LOCAL_MEM_FENCE", "CLK_GLOBAL_MEM_FENCE"].map(Expr::word);
            match values.first().and_then(Expr::constant) {
                Some(bit @ (1 | 2)) => values[0] = flags[bit as usize - 1].clone(),
                Some(3) => values[0] = flags[0].clone().binary("|", flags[1].clone()),
                _ => {}
            }
        }
        Ok(Expr::builtin(name, result.with_sign(is_signed(name, &params)), values))
    }
}
