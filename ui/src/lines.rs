//! Reads a module's text as lines, with the numbers in the names of IR masked.

/// How far into a line names are looked for.
const MOST_SEARCHED: usize = 1600;

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    Ir,
    C,
}

/// A numbered name: what comes before the digits, the first line of its function or else 0, and the digits.
pub type Name<'a> = (&'a str, usize, &'a str);

pub struct Line<'a> {
    pub text: &'a str,
    pub masked: String,
    pub names: Vec<Name<'a>>,
    /// Counted from 1, and 0 outside any function.
    pub function: usize,
}

fn opens_function(text: &str) -> bool {
    text.ends_with('{') && !text.starts_with(char::is_whitespace)
}

/// The kind of name that digits in IR are part of, given what stands around them, and whether it is a function's own.
fn kind<'a>(before: &'a str, after: &str) -> Option<(&'a str, bool)> {
    if after.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
        None
    } else if before.ends_with('%') || before.is_empty() && after.starts_with(':') {
        Some(("%", true))
    } else {
        before.ends_with(['#', '!']).then(|| (&before[before.len() - 1..], false))
    }
}

impl Line<'_> {
    /// How many of its first names it gives a meaning to.
    pub fn defined(&self) -> usize {
        let masked = self.masked.trim_start();
        match opens_function(self.text) {
            true => self.names.iter().take_while(|name| name.1 > 0).count(),
            false => usize::from(masked.starts_with(['%', '!', '\0']) || masked.starts_with("attributes #")),
        }
    }
}

impl Language {
    pub fn read(self, module: &str) -> Vec<Line<'_>> {
        let mut function = 0;
        let read = (1..).zip(module.lines()).map(|(number, whole)| {
            // The order of a block's predecessors means nothing, and their branches show who they are.
            let text = whole.split_once("; preds = ").map_or(whole, |(label, _)| label.trim_end());
            if opens_function(text) {
                function = number;
            }
            let (mut line, mut done) = (Line { text, masked: String::new(), names: Vec::new(), function }, 0);
            while let Some(start) = text[done..].find(|c: char| c.is_ascii_digit()).map(|gap| done + gap) {
                let after = text[start..].trim_start_matches(|c: char| c.is_ascii_digit());
                let (before, digits) = (&text[..start], &text[start..text.len() - after.len()]);
                let is_quoted = before.matches('"').count() % 2 == 1;
                let kind = kind(before, after).filter(|_| self == Self::Ir && !is_quoted);
                line.names
                    .extend(kind.map(|(kind, is_own)| (kind, if is_own { function } else { 0 }, digits)));
                line.masked.extend([&text[done..start], if kind.is_some() { "\0" } else { digits }]);
                done = start + digits.len();
                // Tables of constants would take quadratic time, and have no names.
                if done > MOST_SEARCHED {
                    break;
                }
            }
            line.masked += &text[done..];
            if text.starts_with('}') {
                function = 0;
            }
            line
        });
        read.collect()
    }
}
