//! One run: its progress, its gains, and what its episodes show.

use axum::extract::{Query, State};
use maud::{Markup, html};
use phasemill_services::store::ProgramResult;
use serde::Deserialize;

use super::{Given, ROWS, Run, heat, progress, storable};
use crate::chart::{Axis, Plot, balance};
use crate::figures::{compact, count, digits, duration, or_unknown, percent, ratio};
use crate::layout::{Answer, Page, badge, card, chips, gain, nothing, pager, tile};
use crate::link::Link;
use crate::statistics::{Histogram, Sample, Stairs, geometric_mean, mean_stairs, over_time};

/// The most programs that the means and the charts of the whole run are made from.
const SPREAD: i64 = 2000;

#[derive(Deserialize)]
pub struct Asked {
    run: String,
    /// The first name in the table of programs.
    #[serde(default)]
    from: String,
}

type Baseline = (&'static str, fn(&ProgramResult) -> Option<i64>);

/// What a run's best costs are compared with. Its gains are counted from the first.
pub fn baselines(run: &Run) -> &'static [Baseline] {
    match run.config.tuning() {
        Some(_) => &[("baseline", |program| program.baseline_cost)],
        None => &[
            ("start", |program| program.start_cost),
            ("-O3", |program| program.o3_cost),
            ("-Oz", |program| program.oz_cost),
        ],
    }
}

/// Each program's curve and their mean, beside the means of the baselines.
pub fn curves(
    run: &Run,
    programs: &[ProgramResult],
    curves: &[(&str, Stairs)],
    x: Axis,
    caption: &str,
) -> Markup {
    let Some(start) = curves.first().map(|(_, curve)| curve[0].0) else { return nothing("No results yet.") };
    let [(_, origin), others @ ..] = baselines(run) else { unreachable!("every run has a baseline") };
    let level =
        |cost: fn(&_) -> _| geometric_mean(programs.iter().filter_map(|one| ratio(cost(one), origin(one))));
    let levels = Vec::from_iter(others.iter().filter_map(|(name, cost)| Some((name, level(*cost)?))));
    let (mean, shown) =
        (mean_stairs(curves.iter().map(|(_, curve)| curve), start), &curves[..curves.len().min(ROWS)]);
    let heights = shown.iter().flat_map(|(_, curve)| curve).chain(&mean).map(|(_, y)| *y);
    let heights = heights.chain(levels.iter().map(|(_, y)| *y)).chain([0.99]);
    let plot = Plot { x, y: Axis::linear(heights, percent).padded() };
    let marks = html! {
        @for (name, curve) in shown { (plot.stairs("faint", name, curve)) }
        @for (place, (name, y)) in [0.04, 0.12].into_iter().zip(&levels) { (plot.level(name, *y, place)) }
        (plot.stairs("strong", &format!("Geometric mean: {}", percent(mean[mean.len() - 1].1)), &mean))
    };
    plot.draw(caption, marks)
}

fn histogram(values: Vec<f64>, unit: &str, caption: &str) -> Markup {
    let Some(Histogram { low, width, counts, zeros }) = Histogram::of(values) else {
        return nothing("No results yet.");
    };
    let edge = |bin: usize| low + bin as f64 * width;
    let most = counts.iter().copied().fold(zeros, u32::max);
    let plot = Plot {
        x: Axis::linear([low, edge(counts.len())], digits),
        y: Axis::logarithmic(0.5, most.into(), compact),
    };
    let bars = html! {
        @for (bin, &number) in counts.iter().enumerate().filter(|(_, number)| **number > 0) {
            @let (from, to) = (edge(bin), edge(bin + 1));
            @let name = format!("{} {unit} from {} to {}", count(number), digits(from), digits(to));
            (plot.bar(if from + width / 2.0 < 0.0 { "worse" } else { "better" }, &name, (from, to), number.into()))
        }
        @if zeros > 0 {
            @let name = format!("{} {unit} of exactly 0", count(zeros));
            (plot.bar("level", &name, (-width / 4.0, width / 4.0), zeros.into()))
        }
    };
    plot.draw(caption, bars)
}

fn table(run: &Run, programs: &[ProgramResult]) -> Markup {
    let baselines = baselines(run);
    html! {
        div.scroll { table {
            thead { tr {
                th { "Program" } th.number { "Cost at " (baselines[0].0) } th.number { "Best" }
                @for (name, _) in baselines { th.number { "vs " (name) } }
                th { "Best sequence" }
            } }
            tbody { @for program in programs { tr {
                td { a.name href=(run.link("/program", &program.name)) { (program.name) } }
                td.number { (or_unknown(baselines[0].1(program), count)) }
                td.number {
                    @let best = or_unknown(program.best_cost, count);
                    @if let Some(link) = run.best(program) { a href=(link) { (best) } } @else { (best) }
                }
                @for (_, cost) in baselines {
                    @let ratio = ratio(program.best_cost, cost(program));
                    td.number { (balance(ratio.map_or(0.0, |ratio| ratio - 1.0))) span.figure { (gain(ratio)) } }
                }
                td.sequence { (chips(run.action_names(program.best_actions.as_deref().unwrap_or_default()))) }
            } } }
        } }
    }
}

fn heading(run: &Run, spread: &[ProgramResult]) -> Markup {
    let Run { overview, config } = run;
    html! {
        h1 { (overview.name) " " (badge(&overview.status)) }
        p.note {
            (overview.policy) " · reward " (overview.reward) " · " (count(overview.programs)) " programs · space "
            (config.space.name) " · " (overview.toolchain) " · began " (overview.created_at) " UTC"
        }
        @if let Some(error) = &overview.error { p.problem { (error) } }
        div.progress.wide { (progress::bar(overview)) }
        dl.tiles {
            @for (name, cost) in baselines(run) {
                @let ratios = spread.iter().filter_map(|program| ratio(program.best_cost, cost(program)));
                (tile(&format!("Best vs {name}"), gain(geometric_mean(ratios))))
            }
            @for (label, figure) in progress::LABELS.into_iter().zip(progress::figures(overview)) { (tile(label, figure)) }
        }
    }
}

pub async fn page(State(app): Given, Query(Asked { run, from }): Query<Asked>) -> Answer {
    let (store, run) = (&app.store, Run::find(&app.store, &run).await?);
    let (Run { overview, config }, first) = (&run, storable(&from));
    let (mut listed, spread) = tokio::try_join!(
        store.results(overview.key, Some(&first), ROWS as i64 + 1),
        store.results(overview.key, None, SPREAD)
    )?;
    let here = Link::run(&overview.name);
    let next = listed.drain(listed.len().min(ROWS)..).next().map(|program| here.with("from", program.name));
    let (is_all_listed, has_all) =
        (listed.len() == overview.programs as usize, i64::from(overview.programs) <= SPREAD);
    let draw = |programs| Sample::draw(store, (overview.key, config), programs);
    let (improvements, sample, listed_sample) = tokio::try_join!(
        store.improvements(overview.key, &spread),
        draw(&spread),
        draw(if is_all_listed { &[] } else { &listed })
    )?;
    let listed_sample = if is_all_listed { &sample } else { &listed_sample };

    let origin = baselines(&run)[0].0;
    let some =
        if has_all { String::new() } else { format!(" From a sample of {} programs.", count(spread.len())) };
    let caveat = sample.caveat(has_all);
    let has_gained = spread.iter().any(|program| program.best_cost < baselines(&run)[0].1(program));
    let in_time = match improvements.last() {
        None if has_gained => nothing("This run was imported, or made before such times were kept."),
        last => {
            let ends = [0.0].into_iter().chain(overview.seconds).chain(last.map(|last| last.seconds));
            curves(
                &run,
                &spread,
                &over_time(&spread, &improvements),
                Axis::linear(ends, duration),
                "time since the run began",
            )
        }
    };
    let (by_episodes, most) = sample.over_episodes();
    let body = html! {
        (heading(&run, &spread))
        @if !has_all { p.note { "The gains above are geometric means." (some) } }
        div.pair {
            (card("over-time", "Best cost over time",
                &format!("As a share of the {origin}, for single programs and as the geometric mean.{some}"), in_time))
            @if config.tuning().is_none() {
                (card("over-episodes", "Best cost by episodes tried", &format!("The same, by effort on each program.{caveat}"),
                    curves(&run, &spread, &by_episodes, Axis::logarithmic(1.0, most as f64, compact), "episodes")))
                (card("rewards", "Rewards of steps", &format!("The fall in cost, over the start's. The grey bar is for exactly 0.{caveat}"),
                    histogram(sample.rewards(), "steps", "reward")))
                (card("returns", "Returns of episodes", &format!("The sum of the rewards, where no step failed.{caveat}"),
                    histogram(sample.returns(), "episodes", "return")))
            }
        }
        @if config.tuning().is_none() {
            (card("effects", "Effect of each action",
                &format!("The mean reward, for the programs in the table below.{}", listed_sample.caveat(true)),
                heat::map(&run, listed_sample)))
        }
        (card("programs", "Gain by program", &format!("The lowest {} found. Lower is better.", overview.reward), html! {
            @if !is_all_listed {
                form action="/run#programs" {
                    input type="hidden" name="run" value=(overview.name);
                    label { "From the name " input name="from" value=(from); } button { "Show" }
                }
            }
            (table(&run, &listed))
            (pager((!from.is_empty()).then_some(here), next))
        }))
    };
    Ok(Page { title: overview.name.clone(), trail: run.trail()[..1].to_vec(), again: run.again(), body })
}
