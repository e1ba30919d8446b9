//! Charts, as SVG. The style sheet colours them by their classes.

use maud::{Markup, html};

const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 230.0;
const LEFT: f64 = 54.0;
const RIGHT: f64 = WIDTH - 22.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = HEIGHT - 40.0;

pub struct Axis {
    low: f64,
    high: f64,
    is_logarithmic: bool,
    /// The least distance between two ticks.
    grain: f64,
    label: fn(f64) -> String,
}

impl Axis {
    /// It spans `values`.
    pub fn linear(values: impl IntoIterator<Item = f64>, label: fn(f64) -> String) -> Self {
        let (low, high) =
            values.into_iter().fold((f64::MAX, f64::MIN), |(low, high), x| (low.min(x), high.max(x)));
        let (low, high) =
            if low > high { (0.0, 1.0) } else { (low, if low < high { high } else { low + 1.0 }) };
        Self { low, high, is_logarithmic: false, grain: 0.0, label }
    }

    /// From `low`, which is positive.
    pub fn logarithmic(low: f64, high: f64, label: fn(f64) -> String) -> Self {
        Self { low, high: high.max(10.0 * low), is_logarithmic: true, grain: 0.0, label }
    }

    /// With ticks only at whole numbers.
    pub fn whole(self) -> Self {
        Self { grain: 1.0, ..self }
    }

    /// With some room at each end.
    pub fn padded(self) -> Self {
        let room = (self.high - self.low) / 20.0;
        Self { low: self.low - room, high: self.high + room, ..self }
    }

    fn share(&self, value: f64) -> f64 {
        let scaled = |value: f64| if self.is_logarithmic { value.ln() } else { value };
        (scaled(value) - scaled(self.low)) / (scaled(self.high) - scaled(self.low))
    }

    fn ticks(&self) -> Vec<f64> {
        if self.is_logarithmic {
            let powers = (self.low.log10().ceil() as i32..).map(|power| 10f64.powi(power));
            return powers.take_while(|tick| *tick <= self.high).collect();
        }
        let rough = ((self.high - self.low) / 6.0).max(self.grain);
        let unit = 10f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0].into_iter().find(|times| times * unit >= rough).unwrap_or(10.0) * unit;
        ((self.low / step).ceil() as i64..=(self.high / step + 1e-9).floor() as i64)
            .map(|n| n as f64 * step)
            .collect()
    }
}

pub struct Plot {
    pub x: Axis,
    pub y: Axis,
}

fn tenths(pixels: f64) -> f64 {
    (pixels * 10.0).round() / 10.0
}

impl Plot {
    pub fn x(&self, value: f64) -> f64 {
        tenths(LEFT + self.x.share(value) * (RIGHT - LEFT))
    }

    pub fn y(&self, value: f64) -> f64 {
        tenths(BOTTOM - self.y.share(value) * (BOTTOM - TOP))
    }

    /// Through `points`, of which those that fall on the last one's pixel are left out.
    pub fn line(&self, class: &str, name: &str, points: impl IntoIterator<Item = (f64, f64)>) -> Markup {
        let mut points = Vec::from_iter(points.into_iter().map(|(x, y)| (self.x(x), self.y(y))));
        points.dedup_by_key(|(x, y)| (*x as i32, *y as i32));
        let points = String::from_iter(points.iter().map(|(x, y)| format!("{x},{y} ")));
        html! { polyline class=(class) points=(points) { title { (name) } } }
    }

    /// A value that holds from each of `points` until the next, and from the last until the end.
    pub fn stairs(&self, class: &str, name: &str, points: &[(f64, f64)]) -> Markup {
        let ends = points.iter().skip(1).map(|(x, _)| *x).chain([self.x.high]);
        self.line(class, name, points.iter().zip(ends).flat_map(|(&(x, y), end)| [(x, y), (end, y)]))
    }

    /// A named level. `place` is how far along it the name stands, so that two names need not collide.
    pub fn level(&self, name: &str, value: f64, place: f64) -> Markup {
        let y = self.y(value);
        html! {
            line.level x1=(LEFT) x2=(RIGHT) y1=(y) y2=(y) {}
            text.level x=(tenths(LEFT + place * (RIGHT - LEFT))) y=(tenths(y - 4.0)) { (name) }
        }
    }

    pub fn bar(&self, class: &str, name: &str, (from, to): (f64, f64), value: f64) -> Markup {
        let (x, y) = (self.x(from), self.y(value));
        let width = tenths((self.x(to) - x - 1.0).max(1.0));
        html! { rect class=(class) x=(x) y=(y) width=(width) height=(tenths(BOTTOM - y)) { title { (name) } } }
    }

    /// `caption` names the x axis.
    pub fn draw(&self, caption: &str, marks: Markup) -> Markup {
        html! {
            svg.chart viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(caption) {
                @for tick in self.y.ticks() {
                    line.grid x1=(LEFT) x2=(RIGHT) y1=(self.y(tick)) y2=(self.y(tick)) {}
                    text.y x=(LEFT - 7.0) y=(tenths(self.y(tick) + 4.0)) { ((self.y.label)(tick)) }
                }
                @for tick in self.x.ticks() {
                    line.axis x1=(self.x(tick)) x2=(self.x(tick)) y1=(BOTTOM) y2=(BOTTOM + 4.0) {}
                    text.x x=(self.x(tick)) y=(BOTTOM + 17.0) { ((self.x.label)(tick)) }
                }
                line.axis x1=(LEFT) x2=(RIGHT) y1=(BOTTOM) y2=(BOTTOM) {}
                text.x x=((LEFT + RIGHT) / 2.0) y=(HEIGHT - 5.0) { (caption) }
                (marks)
            }
        }
    }
}

/// A bar from the middle: to the left for a `share` below zero, and as far as the edge for -1 or 1.
pub fn balance(share: f64) -> Markup {
    let width = tenths(share.abs().min(1.0) * 40.0);
    html! {
        svg.balance viewBox="0 0 80 12" aria-hidden="true" {
            rect class=(if share < 0.0 { "better" } else { "worse" }) x=(if share < 0.0 { 40.0 - width } else { 40.0 })
                y="2" width=(width) height="8" {}
            line.axis x1="40" x2="40" y1="0" y2="12" {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_inside() {
        let ticks = |low, high| Axis::linear([low, high], |_| String::new()).ticks();
        assert_eq!(ticks(-3.0, 47.0), [0.0, 10.0, 20.0, 30.0, 40.0]);
        assert_eq!(ticks(7.0, 7.0).len(), 6);
        assert_eq!(Axis::linear([0.0, 2.0], |_| String::new()).whole().ticks(), [0.0, 1.0, 2.0]);
        assert_eq!(Axis::logarithmic(0.5, 250.0, |_| String::new()).ticks(), [1.0, 10.0, 100.0]);
    }
}
