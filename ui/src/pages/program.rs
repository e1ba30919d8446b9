//! One program of a run, and its episodes.

use axum::extract::{Query, State};
use axum::http::header;
use axum::response::IntoResponse;
use maud::html;
use serde::Deserialize;

use super::run::baselines;
use super::{Given, ROWS, Run};
use crate::figures::{count, or_unknown, ratio};
use crate::layout::{Answer, Page, badge, card, chips, gain, nothing, pager, tile};

#[derive(Deserialize)]
pub struct Asked {
    run: String,
    program: String,
    /// The number of the first episode in the list.
    #[serde(default)]
    from: i32,
}

pub async fn page(State(app): Given, Query(Asked { run, program, from }): Query<Asked>) -> Answer {
    let run = Run::find(&app.store, &run).await?;
    let program = run.program(&app.store, &program).await?;
    let episodes = app.store.outlines_from(run.overview.key, &program, from, ROWS as i64 + 1).await?;
    let here = run.link("/program", &program.name);
    let next = episodes.get(ROWS).map(|episode| here.with("from", episode.episode));
    let list = html! {
        form action="/program" {
            input type="hidden" name="run" value=(run.overview.name);
            input type="hidden" name="program" value=(program.name);
            label { "From the number " input type="number" name="from" min="0" max=(i32::MAX) required value=(from); }
            button { "Show" }
        }
        @if episodes.is_empty() { (nothing("There are none.")) } @else {
            div.scroll { table {
                thead { tr {
                    th { "Episode" } th { "Status" } th.number { "Final cost" } th.number { "vs start" } th { "Actions" }
                } }
                tbody { @for episode in episodes.iter().take(ROWS) { tr {
                    @let last = episode.costs.last().copied().or(program.start_cost).filter(|_| episode.failure.is_none());
                    td { a href=(run.link("/episode", &program.name).with("episode", episode.episode)) { "Episode " (episode.episode) } }
                    td { (badge(episode.failure.as_deref().unwrap_or("ok"))) }
                    td.number { (or_unknown(last, count)) }
                    td.number { (gain(ratio(last, program.start_cost))) }
                    td.sequence { (chips(run.action_names(&episode.actions))) }
                } } }
            } }
        }
        (pager((from > 0).then_some(here), next))
    };
    let body = html! {
        h1 { (program.name) }
        dl.tiles {
            @for (name, cost) in baselines(&run) {
                (tile(&format!("{} at {name}", run.overview.reward), or_unknown(cost(&program), count)))
            }
            (tile("Best", or_unknown(program.best_cost, count)))
        }
        @if let Some(link) = run.best(&program) {
            (card("best", "Best sequence", "", html! { p {
                (chips(run.action_names(program.best_actions.as_deref().unwrap_or_default())))
                a href=(link) { "See its steps" }
            } }))
        }
        @if run.config.tuning().is_none() { (card("episodes", "Episodes", "", list)) }
    };
    Ok(Page { title: program.name, trail: run.trail(), again: run.again(), body })
}

/// The program's start state, as bitcode.
pub async fn start(State(app): Given, Query(asked): Query<Asked>) -> Answer<impl IntoResponse> {
    let program = Run::find(&app.store, &asked.run).await?.program(&app.store, &asked.program).await?;
    let bitcode = app.store.program(program.program()).await?.module.bitcode.into_vec();
    Ok(([(header::CONTENT_DISPOSITION, "attachment; filename=start.bc")], bitcode))
}
