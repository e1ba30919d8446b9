//! Holds a start state's output against what its author expects.

use md5::{Digest, Md5};
use phasemill_schema::program::{exit_code_in, is_output_digest};

/// How far the test suite's floating-point numbers may be off: this share of their size, or of one.
const TOLERANCE: f64 = 1e-4;

/// Editors change line endings and trailing space, so those do not count.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.trim_end().lines().map(str::trim_end)
}

/// Splits off the number that `text` starts with.
fn number(text: &str) -> Option<(&str, f64, &str)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && !"+-.eE".contains(c)).unwrap_or(text.len()).min(400);
    (1..=end).rev().find_map(|end| Some((&text[..end], text[..end].parse().ok()?, &text[end..])))
}

/// Whether two lines differ only in spacing, and slightly in numbers that are not whole.
fn are_close(mut expected: &str, mut actual: &str) -> bool {
    loop {
        (expected, actual) = (expected.trim_start(), actual.trim_start());
        if let (Some((one, due, rest)), Some((other, got, more))) = (number(expected), number(actual)) {
            let is_inexact = one.contains(['.', 'e', 'E']) || other.contains(['.', 'e', 'E']);
            if one != other && !(is_inexact && (due - got).abs() <= TOLERANCE * due.abs().max(1.0)) {
                return false;
            }
            (expected, actual) = (rest, more);
            continue;
        }
        let (mut rest, mut more) = (expected.chars(), actual.chars());
        match (rest.next(), more.next()) {
            (None, None) => return true,
            (one, other) if one == other => (expected, actual) = (rest.as_str(), more.as_str()),
            _ => return false,
        }
    }
}

fn first_difference(expected: &str, actual: &str, agree: fn(&str, &str) -> bool) -> Option<String> {
    let [mut expected, mut actual] = [expected, actual].map(lines);
    let pairs =
        std::iter::from_fn(|| Some((expected.next(), actual.next())).filter(|pair| *pair != (None, None)));
    let differs =
        |(one, other): &(Option<&str>, Option<&str>)| !one.zip(*other).is_some_and(|(a, b)| agree(a, b));
    let (number, (expected, actual)) = (1..).zip(pairs).find(|(_, pair)| differs(pair))?;
    let show = |line: Option<&str>| line.map_or("missing".to_owned(), |line| format!("`{line:.80}`"));
    Some(format!(
        "line {number} of its output is {}, and of the expected output {}",
        show(actual),
        show(expected)
    ))
}

/// What is wrong with `actual`, if anything. `expected` may be in one of the LLVM test suite's forms: the output
/// and then `exit N`, or the MD5 digest of those.
pub fn mismatch(expected: &[u8], actual: &[u8], exit_code: u8) -> Option<String> {
    let [expected, text] = [expected, actual].map(String::from_utf8_lossy);
    let plain = first_difference(&expected, &text, |one, other| one == other)?;
    let ending = format!("exit {exit_code}\n");
    if is_output_digest(&expected) {
        let matches = |ending: &str| {
            let digest =
                u128::from_be_bytes(Md5::new().chain_update(actual).chain_update(ending).finalize().into());
            expected.trim_start().to_ascii_lowercase().starts_with(&format!("{digest:032x}"))
        };
        (!matches(&ending) && !matches(""))
            .then(|| "its output does not have the expected MD5 digest".to_owned())
    } else if exit_code_in(&expected).is_some() {
        first_difference(&expected, &(text.into_owned() + &ending), |one, other| {
            one == other || are_close(one, other)
        })
    } else {
        Some(plain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_fractions_in_the_test_suites_form_have_a_tolerance() {
        for (expected, actual, agrees) in [
            ("a 1.50000\r\n", "a 1.50000 \n\n", true),
            ("a 1.50000\n", "a 1.50001\n", false),
            ("a=1.50000, e\nexit 0\n", "a=1.50001, e\n", true),
            ("a -0.000000 1e+10\nexit 0\n", "a  0.000000 1.00001e10\n", true),
            ("no newlineexit 0\n", "no newline", true),
            ("a 1.50\nexit 0\n", "a 1.51\n", false),
            ("1000000\nexit 0\n", "1000001\n", false),
            ("1.5\nexit 0\n", "1.5\nmore\n", false),
            ("5d41402abc4b2a76b9719d911017c592\n", "hello", true),
            ("5d41402abc4b2a76b9719d911017c592\n", "hullo", false),
        ] {
            assert_eq!(mismatch(expected.as_bytes(), actual.as_bytes(), 0).is_none(), agrees, "{expected:?}");
        }
    }
}
