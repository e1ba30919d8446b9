//! Progress on standard error: a bar on a terminal, and otherwise a line now and then.

use std::cell::Cell;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressFinish, ProgressState, ProgressStyle};

const LINE_EVERY: Duration = Duration::from_secs(10);

pub struct Bar {
    bar: ProgressBar,
    unit: &'static str,
    last_line: Cell<Instant>,
}

/// Work arrives in large lumps, so the rate is the mean since the start. `before` was done before it.
fn figures(done: u64, before: u64, total: u64, elapsed: Duration, unit: &str) -> String {
    let rate = done.saturating_sub(before) as f64 / elapsed.as_secs_f64();
    let left = Duration::try_from_secs_f64(total.saturating_sub(done) as f64 / rate);
    let eta = left.map_or("unknown".to_owned(), |left| format!("{:#}", HumanDuration(left)));
    format!("{}/{} {unit}, {}/s, ETA {eta}", HumanCount(done), HumanCount(total), HumanCount(rate as u64))
}

impl Bar {
    pub fn new(label: &str, unit: &'static str, total: u64) -> Self {
        Self::resumed(label, unit, 0, total)
    }

    pub fn resumed(label: &str, unit: &'static str, before: u64, total: u64) -> Self {
        let write = move |state: &ProgressState, text: &mut dyn std::fmt::Write| {
            let _ = text.write_str(&figures(before + state.pos(), before, total, state.elapsed(), unit));
        };
        let style = ProgressStyle::with_template("{prefix} {wide_bar} {figures}")
            .expect("the template is well formed");
        let bar = ProgressBar::new(total.saturating_sub(before)).with_style(style.with_key("figures", write));
        let bar = bar.with_prefix(crate::output::printable(label)).with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(250));
        }
        Self { bar, unit, last_line: Instant::now().into() }
    }

    pub fn advance(&self, count: u64) {
        self.bar.inc(count);
        if self.bar.is_hidden() && self.last_line.get().elapsed() > LINE_EVERY {
            self.last_line.set(Instant::now());
            let (done, total) = (self.bar.position(), self.bar.length().unwrap_or_default());
            eprintln!("{}: {}", self.bar.prefix(), figures(done, 0, total, self.bar.elapsed(), self.unit));
        }
    }

    pub fn note(&self, line: &str) {
        self.bar.suspend(|| eprintln!("{line}"));
    }
}
