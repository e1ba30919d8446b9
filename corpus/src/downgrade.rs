//! Respells the IR that rustc prints, which is LLVM 23's, for LLVM 22.
//!
//! No LLVM reads a later one's bitcode, and a misread record need not be noticed. Text is safer: whatever is not
//! known here stays as it is, for the parser to accept or to refuse by name.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;
use rustc_apfloat::Float;
use rustc_apfloat::ieee::{Double, Half, Quad, Single};

/// Strings, comments and names are matched whole, so that nothing inside them is.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"(?xm) "[^"]*" | ;.* | [%@$!][-[:word:].$]+
        | ,?\ !(guid|inline_history)\ ![0-9]+
        | ^module\ asm.*(\n\ +".*)+
        | (?-u:\b) (target_mem:\ [a-z]+ | half | float | double | fp128 | f0x[[:xdigit:]]+) (?-u:\b)
        | [-+](inf | qnan | s?nan\(0x[[:xdigit:]]+\)) | -?[0-9]+\.[0-9]+e[-+][0-9]+"#,
    )
    .expect("it is a pattern")
});

fn bits<F: Float>(literal: &str) -> Option<(usize, u128)> {
    let hex = |digits: &str| u128::from_str_radix(digits.trim_end_matches(')'), 16).ok();
    let size = literal.trim_start_matches(['-', '+']);
    let number = match size.split_once("0x") {
        Some(("f", digits)) => F::from_bits(hex(digits)?),
        Some(("nan(", digits)) => F::qnan(hex(digits)),
        Some((_, digits)) => F::snan(hex(digits)),
        None if size == "qnan" => F::NAN,
        None => size.parse().ok()?,
    };
    Some((F::BITS, if literal.starts_with('-') { -number } else { number }.to_bits()))
}

/// LLVM 22 takes no decimal that it would have to round, and has no words for infinities and NaNs. Its parser
/// folds this cast into the very constant.
fn constant(kind: &str, literal: &str) -> Option<String> {
    let (width, bits) = match kind {
        "half" => bits::<Half>(literal),
        "float" => bits::<Single>(literal),
        "double" => bits::<Double>(literal),
        _ => bits::<Quad>(literal),
    }?;
    Some(format!("bitcast (i{width} {bits} to {kind})"))
}

/// A literal's type is the last floating-point type before it, which `kind` keeps.
fn respell<'a>(token: &'a str, kind: &mut &'a str) -> Cow<'a, str> {
    match token {
        "half" | "float" | "double" | "fp128" => {
            *kind = token;
            token.into()
        }
        "@llvm.pdep.i32" | "@llvm.pdep.i64" | "@llvm.pext.i32" | "@llvm.pext.i64" => {
            token.replace(".i", ".").replace("llvm", "llvm.x86.bmi").into()
        }
        _ if token.starts_with(['"', '%', '@', '$', '!']) => token.into(),
        // Comments, and metadata that LLVM 22 has no use for but that would be part of every state.
        _ if token.starts_with([';', ',', ' ']) => "".into(),
        _ if let Some(access) = token.strip_prefix("target_mem:") => {
            format!("target_mem0:{access}, target_mem1:{access}").into()
        }
        _ if token.starts_with("module asm") => token
            .lines()
            .skip(1)
            .map(|line| format!("module asm {}\n", line.trim()))
            .collect::<String>()
            .into(),
        _ => constant(kind, token).map_or(token.into(), Cow::Owned),
    }
}

pub fn to_llvm_22(text: &str) -> String {
    let (mut respelled, mut done, mut kind) = (String::with_capacity(text.len()), 0, "double");
    for token in TOKEN.find_iter(text) {
        respelled += &text[done..token.start()];
        respelled += &respell(token.as_str(), &mut kind);
        done = token.end();
    }
    respelled + &text[done..]
}

#[cfg(test)]
mod tests {
    use super::to_llvm_22;

    #[test]
    fn literals_keep_their_bits() {
        for (kind, literal, width, bits) in [
            ("float", "1.000000e-01", 32, u128::from(0.1f32.to_bits())),
            ("float", "9.999940e-41", 32, 1e-40f32.to_bits().into()),
            ("float", "-0.000000e+00", 32, 0x8000_0000),
            ("float", "-inf", 32, 0xff80_0000),
            ("float", "+snan(0x123)", 32, 0x7f80_0123),
            ("float", "-nan(0x123)", 32, 0xffc0_0123),
            ("double", "f0x400921FB54442D18", 64, std::f64::consts::PI.to_bits().into()),
            ("half", "+qnan", 16, 0x7e00),
            ("half", "3.332520e-01", 16, 0x3555),
            ("fp128", "1.000000e-01", 128, 0x3ffb_9999_9999_9999_9999_9999_9999_999a),
        ] {
            assert_eq!(
                to_llvm_22(&format!("%half = call double @f({kind} noundef {literal})")),
                format!("%half = call double @f({kind} noundef bitcast (i{width} {bits} to {kind}))")
            );
        }
    }

    #[test]
    fn names_strings_and_older_spellings_stay() {
        let text = "module asm \"nop\"\n@a-inf = constant [24 x i8] c\"float +inf ; !guid !1\\0A\"\n\
                    %f0x1 = fadd float %\"1.0e+00\", 0x3FB99999A0000000, !range !1\nmemory(target_mem0: none)";
        assert_eq!(to_llvm_22(text), text);
    }
}
