//! How far a run has come, and how fast it goes.

use maud::{Markup, html};
use phasemill_services::store::RunOverview;

use crate::figures::{UNKNOWN, compact, count, duration, or_unknown, percent};

pub fn is_live(run: &RunOverview) -> bool {
    matches!(&*run.status, "running" | "open")
}

pub fn bar(run: &RunOverview) -> Markup {
    let (done, all) = (run.episodes_done, run.episodes);
    html! {
        progress.done[done == all] value=(done) max=(all.max(1)) {}
        span.note { (count(done)) " of " (count(all)) " episodes" }
    }
}

/// The same for the list of runs and for one run's page.
pub const LABELS: [&str; 6] = ["Steps", "Steps a second", "Time left", "Workers", "Reused", "Failures"];

pub fn figures(run: &RunOverview) -> [String; LABELS.len()] {
    let workers = match run.cores {
        _ if !is_live(run) => UNKNOWN.to_owned(),
        0 => "0".to_owned(),
        1 => "1 (1 core)".to_owned(),
        cores => format!("{} ({cores} cores)", run.workers),
    };
    [
        count(run.steps_done),
        or_unknown(run.steps_per_second, |rate| compact((rate * 100.0).round() / 100.0)),
        or_unknown(run.seconds_left, |seconds| duration(seconds.ceil())),
        workers,
        or_unknown(run.reused, percent),
        count(run.failures),
    ]
}
