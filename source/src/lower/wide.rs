//! Integers of more than 128 bits, which long runs of bit-fields are. Each is an array of 128-bit limbs, the lowest
//! first, and the bits above its width are zero.

use super::arithmetic::{narrowed, operators, symbol};
use super::body::Body;
use crate::Result;
use crate::ir::{self, Binary, Conversion, Inst, Order};
use crate::tree::{Expr, Op, Type};

pub const LIMB: Type = Type::int(128, false);

/// The width of such an integer.
pub fn wide(ty: &ir::Type) -> Option<u32> {
    if let ir::Type::Int(width @ 129..) = ty { Some(*width) } else { None }
}

/// Statements that fill `r` from `a` and `b`. N is the number of limbs, and TOP the bits of the last that are in use.
fn statements(binary: Binary) -> Option<(&'static str, String)> {
    let each = "for (int i = 0; i < N; i++)";
    let right = |fill: &str| {
        format!(
            "$1 fill = {fill};\na.items[N - 1] |= fill & ~TOP;\n{each} {{\n    long at = i + b / 128;\n    \
             $1 low = at < N ? a.items[at] : fill, high = at + 1 < N ? a.items[at + 1] : fill;\n    \
             r.items[i] = b % 128 ? low >> b % 128 | high << (128 - b % 128) : low;\n}}"
        )
    };
    let carried = |name: &str| {
        format!(
            "int carry = 0;\n{each} {{\n    int over = __builtin_{name}_overflow(a.items[i], b.items[i], &r.items[i]);\n    \
             carry = over | __builtin_{name}_overflow(r.items[i], carry, &r.items[i]);\n}}"
        )
    };
    let bitwise = format!("{each}\n    r.items[i] = a.items[i] {} b.items[i];", symbol(binary));
    Some(match binary {
        Binary::And => ("and", bitwise),
        Binary::Or => ("or", bitwise),
        Binary::Xor => ("xor", bitwise),
        Binary::Add => ("add", carried("add")),
        Binary::Sub => ("sub", carried("sub")),
        Binary::LogicalShr => ("lshr", right("0")),
        Binary::ArithmeticShr => ("ashr", right("-($1)(a.items[N - 1] > TOP >> 1)")),
        Binary::Shl => (
            "shl",
            "for (long i = b / 128, at = 0; i < N; i++, at++)\n    \
             r.items[i] = a.items[at] << b % 128 | (b % 128 && at ? a.items[at - 1] >> (128 - b % 128) : 0);"
                .to_owned(),
        ),
        Binary::Mul => (
            "mul",
            "$2 *x = ($2 *)&a, *y = ($2 *)&b, *z = ($2 *)&r;\nfor (int i = 0; i < 2 * N; i++) {\n    $1 sum = 0;\n    \
             for (int j = 0; i + j < 2 * N; j++, sum >>= 64)\n        z[i + j] = sum += ($1)x[i] * y[j] + z[i + j];\n}"
                .to_owned(),
        ),
        _ => return None,
    })
}

impl Body<'_, '_> {
    fn wide_helper(
        &mut self,
        name: &str,
        width: u32,
        result: Option<Type>,
        args: Vec<Expr>,
        body: &str,
    ) -> Expr {
        let (ty, count) = (args[0].ty.clone(), width.div_ceil(128));
        let body = body
            .replace("TOP", &format!("(~($1)0 >> {})", count * 128 - width))
            .replace('N', &count.to_string());
        let types = [ty.clone(), LIMB, Type::int(64, false)];
        self.unit.helper(&format!("{name}_u{width}"), &result.unwrap_or(ty), args, &body, &types)
    }

    /// Clears the bits above the width.
    pub fn trimmed(&mut self, value: Expr, width: u32) -> Expr {
        self.wide_helper("trim", width, None, vec![value], "a.items[N - 1] &= TOP;\nreturn a;")
    }

    fn limb(&self, value: Expr, place: u32) -> Expr {
        self.unit.types.member(value, 0).element(0, place.into())
    }

    fn wide_binary(&mut self, binary: Binary, width: u32, a: Expr, b: Expr) -> Result<Expr> {
        let (name, body) =
            statements(binary).ok_or_else(|| format!("a division of integers of {width} bits"))?;
        let body = format!("$0 r = {{0}};\n{body}\nr.items[N - 1] &= TOP;\nreturn r;");
        Ok(self.wide_helper(name, width, None, vec![a, b], &body))
    }

    fn resized(&mut self, inst: &Inst, from: u32, to: u32, is_signed: bool) -> Result<Expr> {
        let value = self.atom(&inst.args[0])?;
        let value = if value.op == Op::List { self.copy("", value) } else { value };
        let limb = |place| {
            if from > 128 {
                self.limb(value.clone(), place)
            } else {
                value.clone().with_sign(false).cast(&LIMB)
            }
        };
        let mut limbs = Vec::from_iter((0..from.min(to).div_ceil(128)).map(limb));
        if to <= 128 {
            return Ok(narrowed(limbs.remove(0), to));
        }
        let array = Expr::new(Op::List, self.unit.types.memory(&inst.ty)?, limbs);
        let (whole, spare) =
            (Expr::new(Op::List, self.unit.types.value(&inst.ty)?, [array]), to.saturating_sub(from));
        if !is_signed {
            return Ok(if from > to { self.trimmed(whole, to) } else { whole });
        }
        let spare = Expr::number(spare.into(), Type::int(32, false));
        let raised = self.wide_binary(Binary::Shl, to, whole, spare.clone())?;
        self.wide_binary(Binary::ArithmeticShr, to, raised, spare)
    }

    /// Does `inst` if it computes with such integers. Moving them about takes nothing special.
    pub fn wide(&mut self, inst: &Inst) -> Result<Option<Expr>> {
        let types = Vec::from_iter(inst.args.iter().map(|arg| self.type_of(arg)));
        let Some(width) = types.iter().chain([&inst.ty]).find_map(wide) else { return Ok(None) };
        Ok(Some(match (&inst.op, types.first(), &inst.ty) {
            (ir::Op::Binary(binary @ (Binary::Shl | Binary::LogicalShr | Binary::ArithmeticShr), _), ..) => {
                let (a, count) = (self.calm(&inst.args[0])?, self.atom(&inst.args[1])?);
                let count = match count.op {
                    Op::List => count
                        .args
                        .first()
                        .and_then(|limbs| limbs.args.first())
                        .cloned()
                        .unwrap_or(Expr::int(0)),
                    _ => self.limb(count, 0),
                };
                self.wide_binary(*binary, width, a, count.cast(&Type::int(32, false)))?
            }
            (ir::Op::Binary(binary, _), ..) => {
                let (a, b) = (self.calm(&inst.args[0])?, self.calm(&inst.args[1])?);
                self.wide_binary(*binary, width, a, b)?
            }
            (ir::Op::Compare(relation, order), ..) => {
                let flip = "a.items[N - 1] ^= TOP / 2 + 1;\nb.items[N - 1] ^= TOP / 2 + 1;\n";
                let (name, start) =
                    if *order == Order::Signed { ("compare_signed", flip) } else { ("compare", "") };
                let body = "for (int i = N - 1; i >= 0; i--)\n    if (a.items[i] != b.items[i])\n        \
                            return a.items[i] < b.items[i] ? -1 : 1;\nreturn 0;";
                let args = vec![self.calm(&inst.args[0])?, self.calm(&inst.args[1])?];
                let order = self.wide_helper(name, width, Some(Type::INT), args, &format!("{start}{body}"));
                order.compare(operators(*relation).expect("integers are always ordered")[0], Expr::int(0))
            }
            (ir::Op::Convert(conversion), Some(ir::Type::Int(from)), ir::Type::Int(to)) if from != to => {
                self.resized(inst, *from, *to, *conversion == Conversion::Signed)?
            }
            (
                ir::Op::Convert(Conversion::Bits)
                | ir::Op::Select
                | ir::Op::Freeze
                | ir::Op::Call(_)
                | ir::Op::Return,
                ..,
            )
            | (ir::Op::Unsupported(_), ..) => return Ok(None),
            _ if inst.access().is_some_and(|(access, _)| access.atomic.is_none()) => return Ok(None),
            _ => return Err(format!("this use of an integer of {width} bits")),
        }))
    }
}
