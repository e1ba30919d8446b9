//! Numbers as a reader wants them.

use indicatif::HumanCount;

pub const UNKNOWN: &str = "–";

pub fn count(number: impl TryInto<u64>) -> String {
    HumanCount(number.try_into().unwrap_or_default()).to_string()
}

pub fn or_unknown<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| UNKNOWN.to_owned(), show)
}

/// Three digits and a suffix, as in `1.25M`.
pub fn compact(number: f64) -> String {
    let scales = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (scale, suffix) = scales.into_iter().find(|(scale, _)| number.abs() >= *scale).unwrap_or((1.0, ""));
    format!("{}{suffix}", digits(number / scale))
}

/// Three significant digits, without trailing zeros.
pub fn digits(number: f64) -> String {
    let places = (2.0 - number.abs().log10().floor()).clamp(0.0, 6.0) as i32;
    ((number * 10f64.powi(places)).round() / 10f64.powi(places) + 0.0).to_string()
}

pub fn percent(share: f64) -> String {
    format!("{}%", digits(100.0 * share))
}

/// `cost` as a multiple of `base`.
pub fn ratio(cost: Option<i64>, base: Option<i64>) -> Option<f64> {
    Some(cost? as f64 / base.filter(|base| *base > 0)? as f64)
}

/// A ratio of costs as a change, such as `−12.5%`.
pub fn change(ratio: f64) -> String {
    match 100.0 * (ratio - 1.0) {
        0.0 => "0%".to_owned(),
        points => format!("{points:+.1}%").replace('-', "−"),
    }
}

pub fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        ..10 => format!("{} s", digits((seconds * 100.0).round() / 100.0)),
        whole @ ..120 => format!("{whole} s"),
        whole @ ..7200 => format!("{} min", digits((whole as f64 / 6.0).round() / 10.0)),
        whole @ ..172_800 => format!("{} h", digits((whole as f64 / 360.0).round() / 10.0)),
        whole => format!("{} days", count(whole / 86_400)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits() {
        let shown = [0.0, -0.0, 0.012_345, 999.0, 1250.0, 12_345_678.0].map(compact);
        assert_eq!(shown, ["0", "0", "0.0123", "999", "1.25k", "12.3M"]);
        assert_eq!([0.5, 1.0, 1.234].map(change), ["−50.0%", "0%", "+23.4%"]);
        assert_eq!([0.25, 61.0, 150.0, 9000.0].map(duration), ["0.25 s", "61 s", "2.5 min", "2.5 h"]);
    }
}
