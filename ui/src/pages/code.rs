//! What an engine has rebuilt of a step, as part of a page.

use std::sync::Arc;

use maud::{Markup, html};

use super::ROWS;
use crate::diff::{Diff, Mark};
use crate::figures::{count, or_unknown, percent, ratio};
use crate::layout::{gain, nothing};
use crate::rebuild::{Rebuilt, View};

pub const TABS: [(View, &str); 3] = [(View::Ir, "IR"), (View::C, "C"), (View::Hot, "Hot functions")];

/// A view's name in an address.
pub fn key(view: View) -> &'static str {
    match view {
        View::Ir => "ir",
        View::C => "c",
        View::Hot => "hot",
    }
}

fn code(diff: &Diff) -> Markup {
    if diff.hunks.is_empty() {
        return nothing(match diff.is_masked {
            true => "The text is the same, but for the numbers of its values.",
            false => "The text is the same: C does not show what this step changed.",
        });
    }
    html! {
        @if diff.added + diff.removed > 0 {
            p.note {
                (count(diff.removed)) " lines removed and " (count(diff.added)) " added. "
                @if diff.is_masked { "A line whose values were only renumbered counts as unchanged." }
            }
        }
        div.diff { @for hunk in &diff.hunks {
            @if !hunk.heading.is_empty() { h3 { (hunk.heading) } }
            pre { @for (mark, text) in &hunk.lines { @match mark {
                Mark::Same => span { (text) "\n" },
                Mark::Removed => del { (text) "\n" },
                Mark::Added => ins { (text) "\n" },
            } } }
        } }
        @if diff.is_cut { p.note { "The rest is left out. " code { "phasemill show STATE" } " writes a whole state." } }
    }
}

fn cycles(functions: &[(String, [Option<u64>; 2])]) -> Markup {
    let total: u64 = functions.iter().filter_map(|(_, [_, after])| *after).sum();
    html! {
        p.note {
            "Estimated cycles, of " (count(total)) " in all, after any finish."
            @if functions.len() > ROWS { " The first " (ROWS) " of " (count(functions.len())) " functions." }
        }
        table {
            thead { tr {
                th { "Function" } th.number { "Before" } th.number { "After" } th.number { "Change" } th.number { "Share" }
            } }
            tbody { @for (name, [before, after]) in functions.iter().take(ROWS) { tr {
                @let share = after.unwrap_or(0) as f64 / total.max(1) as f64;
                td { code.name { (name) } }
                td.number { (or_unknown(*before, count)) }
                td.number { (or_unknown(*after, count)) }
                td.number { (gain(ratio(after.map(|cycles| cycles as i64), before.map(|cycles| cycles as i64)))) }
                td.number { (percent((share * 1000.0).round() / 1000.0)) " " progress value=(share) {} }
            } } }
        }
    }
}

pub fn show(outcome: Result<Arc<Rebuilt>, Arc<str>>) -> Markup {
    match outcome.as_deref() {
        Ok(Rebuilt::Code(diff)) => code(diff),
        Ok(Rebuilt::Cycles(functions)) => cycles(functions),
        Err(why) => html! { p.problem { (why) } },
    }
}
