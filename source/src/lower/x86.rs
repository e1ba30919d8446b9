//! The SSE2 intrinsics that have no portable twin in LLVM, lane by lane, so that any compiler can take them.

use super::body::Body;
use crate::Result;
use crate::ir::{self, Inst};
use crate::tree::{Expr, Type};

fn wide(lane: &Expr, signed: bool) -> Expr {
    lane.clone().with_sign(signed).cast(&Type::INT)
}

impl Body<'_, '_> {
    fn sign_bits(&mut self, inst: &Inst) -> Result<Expr> {
        let count = self.type_of(&inst.args[0]).lanes().expect("it takes a vector");
        let signed = Type::Vector(count, Type::int(128 / count, true).into());
        let vector = self.calm(&inst.args[0])?.reinterpret(&signed);
        let body = format!(
            "int bits = 0;\nfor (int i = 0; i < {count}; i++)\n    bits |= (a[i] < 0) << i;\nreturn bits;"
        );
        Ok(self.unit.helper(&format!("signs_{}", signed.tag()), &Type::INT, vec![vector], &body, &[]))
    }

    /// `name` is what follows `llvm.x86.`.
    pub fn x86(&mut self, inst: &Inst, name: &str) -> Result<Expr> {
        if matches!(name, "sse2.pmovmskb.128" | "sse.movmsk.ps" | "sse2.movmsk.pd") {
            return self.sign_bits(inst);
        }
        let unknown = || format!("the intrinsic `llvm.x86.{name}`");
        let (Some(operation), Some(count), [first, second]) =
            (name.strip_prefix("sse2.").or(name.strip_prefix("sse.")), inst.ty.lanes(), &inst.args[..])
        else {
            return Err(unknown());
        };
        let (given, lane) =
            (self.type_of(first).lanes().ok_or_else(unknown)?, self.unit.types.value(inst.ty.scalar())?);
        let (a, b) = (
            self.lanes(first, given)?,
            self.lanes(second, given.min(self.type_of(second).lanes().unwrap_or(given)))?,
        );
        let pairs = a.iter().zip(&b);
        let lanes: Vec<_> = match (operation, inst.ty.scalar()) {
            ("packsswb.128" | "packssdw.128" | "packuswb.128", ir::Type::Int(width)) => {
                let ty = lane.with_sign(operation != "packuswb.128");
                let (low, high) =
                    if ty.is_signed() { (-1 << (width - 1), (1 << (width - 1)) - 1) } else { (0, 255) };
                let (label, body) = (
                    format!("clamp_{}", ty.tag()),
                    format!("return a < {low} ? {low} : a > {high} ? {high} : a;"),
                );
                a.iter()
                    .chain(&b)
                    .map(|it| self.unit.helper(&label, &ty, vec![wide(it, true)], &body, &[]))
                    .collect()
            }
            ("pmadd.wd", _) => {
                let products = Vec::from_iter(
                    pairs.map(|(a, b)| wide(a, true).binary("*", wide(b, true)).with_sign(false)),
                );
                products.chunks(2).map(|two| two[0].clone().binary("+", two[1].clone())).collect()
            }
            ("pmulh.w" | "pmulhu.w", _) => {
                let factor = |it| wide(it, operation == "pmulh.w").with_sign(false);
                pairs.map(|(a, b)| factor(a).binary("*", factor(b)).by(">>", 16).cast(&lane)).collect()
            }
            ("pavg.b" | "pavg.w", _) => pairs
                .map(|(a, b)| wide(a, false).binary("+", wide(b, false)).plus(1).by(">>", 1).cast(&lane))
                .collect(),
            ("psad.bw", _) => {
                let distance = |(a, b)| {
                    Expr::builtin("__builtin_abs", Type::INT, [wide(a, false).binary("-", wide(b, false))])
                };
                let sum = |eight: &[Expr]| eight.iter().cloned().reduce(|sum, next| sum.binary("+", next));
                Vec::from_iter(pairs.map(distance))
                    .chunks(8)
                    .filter_map(sum)
                    .map(|sum| sum.cast(&lane))
                    .collect()
            }
            ("min.ps" | "min.pd" | "max.ps" | "max.pd", _) => {
                let operator = if operation.starts_with("min") { "<" } else { ">" };
                pairs
                    .map(|(a, b)| a.clone().compare(operator, b.clone()).select(a.clone(), b.clone()))
                    .collect()
            }
            (_, ir::Type::Int(width))
                if let Some(kind @ ("pslli" | "psrli" | "psrai")) = operation.split('.').next() =>
            {
                // Unlike C's shifts, these may move every bit out.
                let (ty, last) = (lane.with_sign(kind == "psrai"), width - 1);
                let body = match kind {
                    "psrai" => format!("return a >> (b > {last} ? {last} : b);"),
                    _ => {
                        format!("return b > {last} ? 0 : a {} b;", if kind == "pslli" { "<<" } else { ">>" })
                    }
                };
                let (label, by) = (format!("{kind}_{}", ty.tag()), b[0].clone().with_sign(false));
                a.iter()
                    .map(|it| {
                        self.unit.helper(&label, &ty, vec![it.clone().cast(&ty), by.clone()], &body, &[])
                    })
                    .collect()
            }
            _ => return Err(unknown()),
        };
        assert_eq!(lanes.len(), count as usize);
        self.gather(&inst.ty, lanes)
    }
}
