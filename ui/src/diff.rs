//! The difference between two texts of a module, in IR or in C.
//!
//! In IR, values are named by number, so removing one renames all that follow it. Lines are therefore matched with
//! their numbers masked. The lines that then pair up say which value became which, and a pair that reads
//! differently counts as unchanged only if each of its numbers follows that.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

use crate::lines::{Language, Line, Name};

const CONTEXT: usize = 3;
const MOST_LINES: usize = 3000;
const LONGEST_LINE: usize = 400;
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    Same,
    Removed,
    Added,
}

pub struct Hunk {
    /// The first line of the function in which it begins.
    pub heading: String,
    pub lines: Vec<(Mark, String)>,
}

#[derive(Default)]
pub struct Diff {
    pub hunks: Vec<Hunk>,
    pub removed: usize,
    pub added: usize,
    /// Whether lines that differ only in their numbering may have been left out.
    pub is_masked: bool,
    /// Whether there were more hunks than a page should have.
    pub is_cut: bool,
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(LONGEST_LINE) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Every line of both texts, in the order in which they are shown.
fn marked<'a>(old: &'a [Line], new: &'a [Line]) -> Vec<(Mark, &'a Line<'a>)> {
    let [old_keys, new_keys] = [old, new].map(|lines| Vec::from_iter(lines.iter().map(|line| &*line.masked)));
    let edits = capture_diff_slices_deadline(
        Algorithm::Patience,
        &old_keys,
        &new_keys,
        Some(Instant::now() + PATIENCE),
    );
    let edits = Vec::from_iter(edits.iter().map(|edit| edit.as_tag_tuple()));

    let mut became = HashMap::<&Name, &Name>::new();
    for (_, from, to) in edits.iter().filter(|(tag, ..)| *tag == DiffTag::Equal) {
        for (old, new) in old[from.clone()].iter().zip(&new[to.clone()]) {
            became.extend(old.names.iter().zip(&new.names).take(old.defined()));
        }
    }
    let is_renamed = |old: &Line, new: &Line| {
        old.names
            .iter()
            .zip(&new.names)
            .all(|(old, new)| became.get(old).map_or(old.2 == new.2, |name| *name == new))
    };

    // Additions wait until the removals beside them have been listed.
    let (mut lines, mut added) = (Vec::new(), Vec::new());
    for (tag, from, to) in edits {
        if tag != DiffTag::Equal {
            lines.extend(old[from].iter().map(|line| (Mark::Removed, line)));
            added.extend(new[to].iter().map(|line| (Mark::Added, line)));
            continue;
        }
        for (old, new) in old[from].iter().zip(&new[to]) {
            if old.text == new.text || is_renamed(old, new) {
                lines.append(&mut added);
                lines.push((Mark::Same, new));
            } else {
                lines.push((Mark::Removed, old));
                added.push((Mark::Added, new));
            }
        }
    }
    lines.append(&mut added);
    lines
}

impl Diff {
    pub fn between(language: Language, old: &str, new: &str) -> Self {
        let (old, new) = (language.read(old), language.read(new));
        let lines = marked(&old, &new);
        let count = |wanted| lines.iter().filter(|(mark, _)| *mark == wanted).count();
        let (removed, added, is_masked) =
            (count(Mark::Removed), count(Mark::Added), language == Language::Ir);
        let mut diff = Self { removed, added, is_masked, ..Self::default() };

        let is_near_change = |place: &usize| {
            let near = place.saturating_sub(CONTEXT)..lines.len().min(place + CONTEXT + 1);
            lines[near].iter().any(|(mark, _)| *mark != Mark::Same)
        };
        let mut shown = Vec::from_iter((0..lines.len()).filter(is_near_change).take(MOST_LINES + 1));
        diff.is_cut = shown.len() > MOST_LINES;
        shown.truncate(MOST_LINES);
        for places in shown.chunk_by(|one, next| one + 1 == *next) {
            let (mark, first) = lines[places[0]];
            let side = if mark == Mark::Removed { &old } else { &new };
            let opening = first
                .function
                .checked_sub(1)
                .map(|place| side[place].text)
                .filter(|text| *text != first.text);
            let lines =
                places.iter().map(|place| (lines[*place].0, shortened(lines[*place].1.text))).collect();
            diff.hunks.push(Hunk { heading: opening.map_or_default(shortened), lines });
        }
        diff
    }

    /// A text as it is.
    pub fn whole(text: &str) -> Self {
        let lines = text.lines().take(MOST_LINES).map(|line| (Mark::Same, shortened(line))).collect();
        let is_cut = text.lines().nth(MOST_LINES).is_some();
        Self { hunks: vec![Hunk { heading: String::new(), lines }], is_cut, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(old: &str, new: &str) -> Vec<String> {
        let [old, new] =
            [old, new].map(|body| format!("define i32 @f(i32 %0) {{\n{}\n}}", body.replace("; ", "\n")));
        let lines = Diff::between(Language::Ir, &old, &new).hunks.into_iter().flat_map(|hunk| hunk.lines);
        lines.filter(|(mark, _)| *mark != Mark::Same).map(|(mark, text)| format!("{mark:?} {text}")).collect()
    }

    const OLD: &str = "%2 = alloca i8; %3 = add i32 %0, 1; %4 = mul i32 %3, %0; br label %5; 5:; ret i32 %4";

    #[test]
    fn renumbering_is_no_change() {
        let new = "%2 = add i32 %0, 1; %3 = mul i32 %2, %0; br label %4; 4:; ret i32 %3";
        assert_eq!(changes(OLD, new), ["Removed %2 = alloca i8"]);
    }

    #[test]
    fn another_operand_is_a_change_even_amid_renumbering() {
        let new = "%2 = add i32 %0, 1; %3 = mul i32 %2, %0; br label %4; 4:; ret i32 %2";
        assert_eq!(changes(OLD, new), ["Removed %2 = alloca i8", "Removed ret i32 %4", "Added ret i32 %2"]);
    }

    #[test]
    fn constants_and_strings_are_not_names() {
        assert_eq!(changes("ret i32 1", "ret i32 2").len(), 2);
        assert_eq!(changes("call void asm \"%1\"", "call void asm \"%2\"").len(), 2);
    }

    #[test]
    fn a_long_diff_is_cut_and_still_counted() {
        let diff = Diff::between(Language::Ir, "", &"line\n".repeat(2 * MOST_LINES));
        assert!(diff.is_cut && diff.added == 2 * MOST_LINES && diff.hunks[0].lines.len() == MOST_LINES);
    }
}
