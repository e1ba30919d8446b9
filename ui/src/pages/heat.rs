//! The heat map of each action's mean reward on each program.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::Run;
use crate::figures::{count, digits};
use crate::layout::nothing;
use crate::statistics::Sample;

const MOST_ACTIONS: usize = 150;

/// The least size of a mean for each shade. Rewards span several powers of ten.
const SHADES: [f64; 5] = [0.0, 0.001, 0.01, 0.03, 0.1];

fn shade(mean: f64) -> String {
    let depth = SHADES.iter().filter(|least| mean.abs() > **least).count();
    format!("{}{depth}", if mean < 0.0 { "loss" } else { "gain" })
}

pub fn map(run: &Run, sample: &Sample) -> Markup {
    let effects = sample.effects();
    // Of each action, the sum of its means and of their sizes.
    let mut totals = BTreeMap::<i16, (f64, f64)>::new();
    for (action, mean) in effects.iter().flat_map(|(_, means)| means) {
        let (sum, size) = totals.entry(*action).or_default();
        (*sum, *size) = (*sum + mean.value(), *size + mean.value().abs());
    }
    if totals.is_empty() {
        return nothing("No results yet.");
    }
    let mut totals = Vec::from_iter(totals);
    let taken = totals.len();
    totals.sort_by(|(_, one), (_, other)| other.1.total_cmp(&one.1));
    totals.truncate(MOST_ACTIONS);
    totals.sort_by(|(_, one), (_, other)| other.0.total_cmp(&one.0));
    let actions = Vec::from_iter(totals.iter().map(|(action, _)| *action));
    html! {
        div.scroll { table.heat {
            thead { tr { td {} @for name in run.action_names(&actions) { th title=(name) { span { (name) } } } } }
            tbody { @for (program, means) in &effects { tr {
                th { a href=(run.link("/program", program)) { (program) } }
                @for (action, name) in actions.iter().zip(run.action_names(&actions)) {
                    @if let Some(mean) = means.get(action) {
                        td class=(shade(mean.value())) title={ (name) ": " (digits(mean.value())) " over " (count(mean.count)) @if mean.count == 1 { " step" } @else { " steps" } } {}
                    } @else {
                        td.untried {}
                    }
                }
            } } }
        } }
        p.legend {
            "Gain over " @for least in SHADES { span class=(shade(least + 1e-9)) {} (least) " " }
            " · Loss over " @for least in SHADES { span class=(shade(-least - 1e-9)) {} (least) " " }
            " · " span.gain0 {} "no effect " span.untried {} "not tried"
            @if taken > MOST_ACTIONS { " · The " (MOST_ACTIONS) " of " (count(taken)) " actions that do the most." }
        }
    }
}
