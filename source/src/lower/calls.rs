//! Calls, and the arguments of variadic functions.

use super::body::Body;
use super::held::Touch;
use crate::ir::{self, Call, Inst, Param, Value};
use crate::tree::{Expr, Op, Type};
use crate::{Dialect, Result};

/// Whether a call passes just what the function takes.
fn agrees(call: &ir::Signature, callee: &ir::Signature) -> bool {
    let same = |a: &Param, b: &Param| {
        a.ty == b.ty && a.copied.as_ref().map(|it| &it.0) == b.copied.as_ref().map(|it| &it.0)
    };
    call.fixed == callee.fixed
        && call.result.as_ref().map(|it| &it.ty) == callee.result.as_ref().map(|it| &it.ty)
        && (call.fixed.is_some() || call.params.len() == callee.params.len())
        && call.params.iter().zip(&callee.params).all(|(a, b)| same(a, b))
}

impl Body<'_, '_> {
    /// With no type to take it, it is one of the variable arguments.
    pub fn argument(&mut self, arg: &Value, param: &Param, ty: Option<&Type>) -> Result<Expr> {
        let held = self.take(arg)?;
        match (&param.copied, ty) {
            (Some((copied, _)), _) => {
                let (space, ty) = (held.expr.ty.space().unwrap_or(0), self.unit.types.value(copied)?);
                Ok(self.view(held, &ty).cast(&ty.pointer(space)).deref())
            }
            (None, Some(ty)) => Ok(self.fitted(held, ty)),
            (None, None) if param.ty == ir::Type::Float(ir::Float::Single) => {
                Err("a float that is passed to `...` as it is".to_owned())
            }
            (None, None) => Ok(self.decayed(self.pointer(held))),
        }
    }

    pub fn call(&mut self, inst: &Inst, call: &Call) -> Result<Expr> {
        let (target, args) = inst.args.split_last().expect("a call has a callee");
        let module = self.unit.module;
        let known = inst.callee().and_then(|place| Some((place, module.globals[place].function()?)));
        self.has_barrier |= call.convergent && !call.pure;
        self.calls_setjmp |=
            known.is_some_and(|(_, it)| it.attributes.iter().any(|own| own == "returns_twice"));
        let touch = if call.pure { Touch::Nothing } else { Touch::Acts };
        if let Some((place, _)) =
            known.filter(|(_, it)| it.blocks.is_empty() && self.unit.dialect == Dialect::OpenCl)
        {
            let value = self.opencl_builtin(&module.globals[place].name, inst, call)?;
            return self.touches(touch).map(|()| value);
        }
        // A struct is copied at the call, and so after any call among the arguments.
        if call.signature.params.iter().any(|param| param.copied.is_some()) {
            self.touches(Touch::Reads)?;
        }
        let direct = known.filter(|(_, function)| agrees(&call.signature, &function.signature));
        let callee = match direct {
            Some(_) => self.value(target)?,
            None if self.unit.dialect == Dialect::OpenCl => return Err("a call through a pointer".to_owned()),
            None => {
                let ty = Type::Function(self.unit.signature(&call.signature, None)?.into());
                self.value(target)?.cast(&ty.pointer(0))
            }
        };
        let Type::Function(signature) = callee.ty.inner().clone() else {
            unreachable!("it was given a function's type")
        };
        let mut all = vec![callee];
        for (place, (arg, param)) in args.iter().zip(&call.signature.params).enumerate() {
            all.push(self.argument(arg, param, signature.params.get(place))?);
        }
        if let Some((place, _)) = direct.filter(|(_, function)| !function.is_kernel) {
            all.extend(self.unit.shared[place].iter().map(|global| self.shared[global].clone()));
        }
        self.touches(touch)?;
        Ok(Expr::new(Op::Call, signature.result.clone(), all))
    }

    fn va_list(&mut self, pointer: &Value) -> Result<Expr> {
        let pointer = self.calm(pointer)?;
        Ok(self.decayed(pointer).cast(&Type::Named("va_list".into()).pointer(0)).deref())
    }

    /// `va_start`, `va_copy` and `va_end`.
    pub fn va_macro(&mut self, inst: &Inst, name: &str) -> Result<Expr> {
        let mut args = inst.args.iter().map(|arg| self.va_list(arg)).collect::<Result<Vec<_>>>()?;
        if name == "va_start" {
            let last =
                self.function.signature.fixed.ok_or("`va_start` in a function that is not variadic")? - 1;
            args.push(Expr::leaf(Op::Variable(last), self.variables[last].ty.clone()));
        }
        self.touches(Touch::Acts)?;
        Ok(Expr::builtin(name, Type::Void, args))
    }

    pub fn va_arg(&mut self, inst: &Inst) -> Result<Expr> {
        let (list, ty) = (self.va_list(&inst.args[0])?, self.unit.types.value(&inst.ty)?);
        let passed = if ty.integer().is_some_and(|(bits, _)| bits < 32) { Type::INT } else { ty };
        self.touches(Touch::Acts)?;
        let value = Expr::builtin("va_arg", passed.clone(), [list, Expr::leaf(Op::TypeName, passed)]);
        Ok(if let ir::Type::Int(width) = inst.ty { super::arithmetic::narrowed(value, width) } else { value })
    }
}
