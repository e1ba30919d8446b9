//! Intrinsics on single numbers: as builtins where gcc and clang agree on one, and otherwise as small helper functions.

use super::arithmetic::{narrowed, with_sign};
use super::body::Body;
use super::types::is_exact;
use crate::expr::mask;
use crate::ir::{self, Binary, Float, Inst};
use crate::tree::{Expr, Type};
use crate::{Dialect, Result};

/// Those that the mathematics library has under the same name.
const MATH: &str = "acos asin atan atan2 ceil copysign cos cosh exp exp2 fabs floor fma ldexp log log10 log2 pow rint round \
    sin sinh sqrt tan tanh trunc";

/// The body of the helper for an intrinsic on integers, and whether it takes them with their signs.
///
/// `$0` is their type, and `$1` an unsigned one that is no narrower than it or than `int`. W is their width, and
/// TOP, LEAST and MOST are limits of that width.
fn integer_helper(name: &str) -> Option<(&'static str, bool)> {
    let body = match name.trim_start_matches(['s', 'u']) {
        "min" => "return a < b ? a : b;",
        "max" => "return a > b ? a : b;",
        "cmp" => "return (a > b) - (a < b);",
        _ => match name {
            "abs" => return Some(("return a < 0 ? -($1)a : ($1)a;", true)),
            "uadd.sat" => "return a > TOP - b ? TOP : a + b;",
            "usub.sat" => "return a > b ? a - b : 0;",
            "sadd.sat" => "return b > 0 && a > MOST - b ? MOST : b < 0 && a < LEAST - b ? LEAST : a + b;",
            "ssub.sat" => "return b < 0 && a > MOST + b ? MOST : b > 0 && a < LEAST + b ? LEAST : a - b;",
            "fshl" => "c %= W;\nreturn c ? ($1)a << c | b >> (W - c) : a;",
            "fshr" => "c %= W;\nreturn c ? ($1)a << (W - c) | b >> c : b;",
            "rotl" => "b %= W;\nreturn b ? ($1)a << b | a >> (W - b) : a;",
            "rotr" => "b %= W;\nreturn b ? ($1)a << (W - b) | a >> b : a;",
            "ctpop" => "int count = 0;\nfor (; a; a &= a - 1)\n    count++;\nreturn count;",
            "ctlz" => "int count = W;\nfor (; a; a >>= 1)\n    count--;\nreturn count;",
            "cttz" => "int count = 0;\nwhile (count < W && !(a >> count & 1))\n    count++;\nreturn count;",
            "bswap" => {
                "$1 turned = 0;\nfor (int i = 0; i < W; i += 8)\n    turned = turned << 8 | (a >> i & 255);\nreturn turned;"
            }
            "bitreverse" => {
                "$1 turned = 0;\nfor (int i = 0; i < W; i++)\n    turned = turned << 1 | (a >> i & 1);\nreturn turned;"
            }
            _ => return None,
        },
    };
    Some((body, name.starts_with('s')))
}

impl Body<'_, '_> {
    fn on_integers(
        &mut self,
        name: &str,
        width: u32,
        result: &ir::Type,
        mut args: Vec<Expr>,
    ) -> Result<Option<Expr>> {
        let ir::Type::Int(result) = *result else { return Ok(None) };
        let name = match name {
            "fshl" | "fshr" if args[0] == args[1] && !args[0].has_effects() => {
                args.remove(0);
                if name == "fshl" { "rotl" } else { "rotr" }
            }
            "abs" | "ctlz" | "cttz" => {
                args.truncate(1);
                name
            }
            _ => name,
        };
        let Some((body, signed)) = integer_helper(name) else { return Ok(None) };
        let (ty, wide) = (
            self.unit.types.integer(width, false)?.with_sign(signed),
            self.unit.types.integer(width.max(32), false)?,
        );
        let args = Vec::from_iter(args.into_iter().map(|arg| with_sign(arg, width, signed).cast(&ty)));
        let is_c = self.unit.dialect == Dialect::C;
        let long = if width == 64 { "ll" } else { "" };
        let (builtin, own) = match name {
            "smin" | "smax" | "umin" | "umax" if !is_c && is_exact(width) => {
                (name[1..].to_owned(), ty.clone())
            }
            "ctpop" | "ctlz" | "rotl" if !is_c && is_exact(width) => (
                name.replace("ctpop", "popcount").replace("ctlz", "clz").replace("rotl", "rotate"),
                ty.clone(),
            ),
            "ctpop" if is_c && (width <= 32 || width == 64) => {
                (format!("__builtin_popcount{long}"), Type::INT)
            }
            "bswap" if is_c && matches!(width, 16 | 32 | 64) => {
                (format!("__builtin_bswap{width}"), ty.clone())
            }
            _ => {
                let body = match (name, width) {
                    ("ctlz", 32 | 64) if is_c => format!("return a ? __builtin_clz{long}(a) : W;"),
                    ("cttz", 32 | 64) if is_c => format!("return a ? __builtin_ctz{long}(a) : W;"),
                    _ => body.to_owned(),
                };
                let top = match width {
                    ..=64 => format!("{:#x}u", mask(width)),
                    _ => format!("(~($1)0 >> {})", 128 - width),
                };
                let body = body
                    .replace("LEAST", "(-MOST - 1)")
                    .replace("MOST", "($0)(TOP >> 1)")
                    .replace("TOP", &top);
                let own = if name.ends_with("cmp") { Type::INT } else { ty.clone() };
                let label = if matches!(name, "smin" | "smax" | "umin" | "umax" | "scmp" | "ucmp") {
                    &name[1..]
                } else {
                    name
                };
                let label = format!("{}_{}{width}", label.replace('.', "_"), if signed { 'i' } else { 'u' });
                let call =
                    self.unit.helper(&label, &own, args, &body.replace('W', &width.to_string()), &[ty, wide]);
                return Ok(Some(narrowed(call, result)));
            }
        };
        Ok(Some(narrowed(Expr::builtin(&builtin, own, args), result)))
    }

    fn on_floats(&mut self, name: &str, result: &ir::Type, mut args: Vec<Expr>) -> Result<Option<Expr>> {
        let (ty, own) = (args[0].ty.clone(), self.unit.types.value(result)?);
        let is_c = self.unit.dialect == Dialect::C;
        let prefix = if is_c { "__builtin_" } else { "" };
        let body = match name {
            "fmuladd" if is_c => {
                let (sum, factor) = (args.remove(2), args.remove(1));
                return Ok(Some(self.floats(
                    Binary::Add,
                    self.floats(Binary::Mul, args.remove(0), factor),
                    sum,
                )));
            }
            // Whether it is fused stays the driver's choice, as it was in the kernel's source.
            "fmuladd" => "#pragma OPENCL FP_CONTRACT ON\nreturn a * b + c;".to_owned(),
            "minimum" => {
                format!("return a != a || b != b ? a + b : a < b || (a == b && {prefix}signbit(a)) ? a : b;")
            }
            "maximum" => {
                format!("return a != a || b != b ? a + b : a > b || (a == b && {prefix}signbit(b)) ? a : b;")
            }
            "canonicalize" => return Ok(args.pop()),
            "fptosi.sat" | "fptoui.sat" if let ir::Type::Int(width @ 2..=64) = *result => {
                let signed = name == "fptosi.sat";
                let (own, bits) = (own.with_sign(signed), width - u32::from(signed));
                let (least, low) = if signed {
                    (format!("-($0){:#x} - 1", mask(bits)), format!("-0x1p{bits}f"))
                } else {
                    ("0".to_owned(), "0".to_owned())
                };
                let body = format!(
                    "return a != a ? 0 : a <= {low} ? {least} : a >= 0x1p{bits}f ? ($0){:#x} : ($0)a;",
                    mask(bits)
                );
                let label = format!("{}_to_{}{width}", ty.tag(), if signed { 'i' } else { 'u' });
                return Ok(Some(narrowed(
                    self.unit.helper(&label, &own, args, &body, std::slice::from_ref(&own)),
                    width,
                )));
            }
            "is.fpclass" if let Some(classes) = args[1].constant() => {
                return self.classify(args.swap_remove(0), classes).map(Some);
            }
            _ => {
                let name = match name {
                    "minnum" | "minimumnum" => "fmin",
                    "maxnum" | "maximumnum" => "fmax",
                    "nearbyint" | "roundeven" => "rint",
                    "powi" | "lround" | "llround" | "lrint" | "llrint" | "exp10" if is_c => name,
                    _ if MATH.split(' ').any(|known| known == name) => name,
                    _ => return Ok(None),
                };
                let args = args.into_iter().map(|arg| arg.with_sign(true)).collect();
                let call =
                    self.math(name, &if own.integer().is_some() { Type::int(64, true) } else { own }, args);
                return Ok(Some(if let ir::Type::Int(width) = result {
                    narrowed(call, *width)
                } else {
                    call
                }));
            }
        };
        Ok(Some(self.unit.helper(
            &format!("{}_{}", name.trim_start_matches('f'), ty.tag()),
            &ty,
            args,
            &body,
            &[],
        )))
    }

    /// Whether a float is in any of LLVM's ten `classes`.
    fn classify(&mut self, value: Expr, classes: i128) -> Result<Expr> {
        let Type::Float(float) = value.ty else { unreachable!("it is a float") };
        let fraction = [10, 23, 52, 64, 112][float as usize];
        let (width, tag) = (float.bits(), value.ty.tag());
        let bits = self.bitcast(&ir::Type::Float(float), &ir::Type::Int(width), value)?.with_sign(false);
        let quiet = fraction - 1 - u32::from(float == Float::Extended);
        let body = format!(
            "int sign = a >> {}, exponent = a >> {fraction} & {top};\n$0 fraction = a & ((($0)2 << {quiet}) - 1);\n\
             if (exponent == {top} && fraction)\n    return b >> (int)(a >> {quiet} & 1) & 1;\n\
             int rank = exponent == {top} ? 3 : exponent ? 2 : fraction != 0;\nreturn b >> (sign ? 5 - rank : 6 + rank) & 1;",
            width - 1,
            top = mask(width - 1 - fraction),
        );
        let types = [bits.ty.clone()];
        Ok(self.unit.helper(
            &format!("is_class_{tag}"),
            &Type::Bool,
            vec![bits, Expr::int(classes)],
            &body,
            &types,
        ))
    }

    /// An intrinsic on single numbers, or on one lane of each operand.
    pub fn on_numbers(
        &mut self,
        name: &str,
        from: &ir::Type,
        result: &ir::Type,
        args: Vec<Expr>,
    ) -> Result<Expr> {
        let found = match from {
            ir::Type::Int(width) => self.on_integers(name, *width, result, args)?,
            ir::Type::Float(_) => self.on_floats(name, result, args)?,
            _ => None,
        };
        found.ok_or_else(|| format!("the intrinsic `llvm.{name}`"))
    }

    pub fn with_overflow(&mut self, inst: &Inst, name: &str) -> Result<Expr> {
        let ir::Type::Int(width) = self.type_of(&inst.args[0]) else {
            return Err(format!("`llvm.{name}` on vectors"));
        };
        let signed = name.starts_with('s');
        let (ty, pair) =
            (self.unit.types.integer(width, false)?.with_sign(signed), self.unit.types.value(&inst.ty)?);
        let args = inst
            .args
            .iter()
            .map(|arg| Ok(with_sign(self.value(arg)?, width, signed).cast(&ty)))
            .collect::<Result<_>>()?;
        let mut body = format!("$0 value;\nint over = __builtin_{}_overflow(a, b, &value);\n", &name[1..4]);
        if !is_exact(width) {
            let spare = width.next_power_of_two().max(8) - width;
            body += &format!("over |= ($0)(($2)value << {spare}) >> {spare} != value;\n");
        }
        body += "return ($1){value, over};";
        let (label, types) =
            (format!("{}{width}_overflow", &name[..4]), [ty.clone(), pair.clone(), ty.with_sign(false)]);
        Ok(self.unit.helper(&label, &pair, args, &body, &types))
    }
}
