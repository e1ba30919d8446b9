//! Spells numbers and strings.

use super::Printer;
use crate::Dialect;
use crate::expr::{mask, signed};
use crate::ir::Float;
use crate::tree::Type;

fn escaped(byte: u8, quote: u8, out: &mut String) {
    match b"\n\t\r\\".iter().position(|own| *own == byte) {
        Some(place) => out.extend(['\\', ['n', 't', 'r', '\\'][place]]),
        // Two question marks could start a trigraph.
        None if byte == quote || byte == b'?' && out.ends_with('?') => out.extend(['\\', byte.into()]),
        None if byte.is_ascii_graphic() || byte == b' ' => out.push(byte.into()),
        None => *out += &format!("\\{byte:03o}"),
    }
}

pub fn string(bytes: &[u8]) -> String {
    let mut out = String::from('"');
    bytes.iter().for_each(|byte| escaped(*byte, b'"', &mut out));
    out + "\""
}

pub fn character(value: i128) -> Option<String> {
    let byte =
        u8::try_from(value).ok().filter(|byte| byte.is_ascii_graphic() || b" \n\t\r".contains(byte))?;
    let mut out = String::from('\'');
    escaped(byte, b'\'', &mut out);
    Some(out + "'")
}

/// A number without a suffix. Masks and other patterns of bits are hexadecimal.
pub fn digits(value: i128, is_pattern: bool) -> String {
    let size = value.unsigned_abs();
    let is_round = size.count_ones() <= 2
        || (size + 1).is_power_of_two()
        || size >> 24 != 0 && !size.is_multiple_of(1000);
    let sign = if value < 0 { "-" } else { "" };
    if is_pattern && size > 15 || size > 0xffff && is_round {
        format!("{sign}{size:#x}")
    } else {
        value.to_string()
    }
}

impl Printer<'_> {
    /// An integer that has just the type `ty`, or `int` if that is narrower.
    pub fn integer(&self, bits: u128, ty: &Type, is_pattern: bool) -> String {
        let (width, has_sign) = ty.integer().expect("it is an integer");
        let value = if has_sign { signed(bits, width) } else { bits as i128 };
        let long = if self.unit.pointer_bits < 64 { "LL" } else { "L" };
        let suffix = match (width, has_sign) {
            (1, _) => return (bits != 0).to_string(),
            (..32, _) | (32, true) => String::new(),
            (32, false) => "u".to_owned(),
            (64, true) => long.to_owned(),
            (64, false) => format!("U{long}"),
            _ if i32::try_from(value).is_ok() => return format!("(({}){value})", self.ty(ty)),
            _ => {
                let (own, wide) = (self.ty(ty), self.ty(&ty.with_sign(false)));
                return format!("(({own})(({wide}){:#x}ULL << 64 | {:#x}ULL))", bits >> 64, bits as u64);
            }
        };
        if has_sign && width >= 32 && bits == 1 << (width - 1) {
            return format!("(-{:#x}{suffix} - 1)", bits - 1);
        }
        digits(value, is_pattern) + &suffix
    }

    pub fn float(&self, bits: u128, float: Float) -> String {
        let (width, ty) = (float.bits(), Type::Float(float));
        let stored = [10, 23, 52, 64, 112][float as usize];
        // The 80-bit format also stores the bit before the point.
        let precision = stored - u32::from(float == Float::Extended);
        let (top, sign) = (mask(width - 1 - stored), if bits >> (width - 1) == 1 { "-" } else { "" });
        let (exponent, fraction) = (bits >> stored & top, bits & mask(precision));
        let is_quad = float == Float::Quad && self.unit.triple.starts_with("x86");
        let (suffix, ending) = match float {
            Float::Half | Float::Single => ("f", "f"),
            Float::Double => ("", ""),
            _ if is_quad => ("Q", "f128"),
            _ => ("L", "l"),
        };
        let text = match float {
            _ if exponent == top && self.dialect == Dialect::OpenCl => {
                let name = if fraction == 0 { "INFINITY" } else { "NAN" };
                return if float == Float::Single {
                    format!("{sign}{name}")
                } else {
                    format!("(({}){sign}{name})", self.ty(&ty))
                };
            }
            _ if exponent == top && fraction == 0 => format!("{sign}__builtin_inf{ending}()"),
            _ if exponent == top => {
                let kind = if fraction >> (precision - 1) == 1 { "nan" } else { "nans" };
                let payload = (fraction & mask(precision - 1)) << if float == Float::Half { 13 } else { 0 };
                format!(
                    "{sign}__builtin_{kind}{ending}(\"{}\")",
                    if payload == 0 { String::new() } else { format!("{payload:#x}") }
                )
            }
            Float::Single => format!("{:?}f", f32::from_bits(bits as u32)),
            Float::Double => format!("{:?}", f64::from_bits(bits as u64)),
            _ => {
                let whole = fraction | u128::from(exponent != 0) << precision;
                let zeros = if whole == 0 { 0 } else { whole.trailing_zeros() };
                let power = exponent.max(1) as i32 - (top / 2) as i32 - precision as i32 + zeros as i32;
                match (whole >> zeros, power) {
                    (0, _) => format!("{sign}0.0{suffix}"),
                    (..=0xffff_ffff, 0..=20) => format!("{sign}{}.0{suffix}", whole >> zeros << power),
                    (odd, _) => format!("{sign}{odd:#x}p{power}{suffix}"),
                }
            }
        };
        if float == Float::Half { format!("(({}){text})", self.ty(&ty)) } else { text }
    }
}
