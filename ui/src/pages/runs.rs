//! The list of runs.

use axum::extract::{Query, State};
use maud::html;
use serde::Deserialize;

use super::{Given, ROWS, progress};
use crate::figures::count;
use crate::layout::{Answer, Page, badge, command, nothing, pager};
use crate::link::Link;

#[derive(Deserialize)]
pub struct Asked {
    #[serde(default)]
    skip: u32,
}

pub async fn page(State(app): Given, Query(Asked { skip }): Query<Asked>) -> Answer {
    let runs = app.store.overviews(skip.into(), ROWS as i64 + 1).await?;
    let next = runs.get(ROWS).map(|_| Link::to("/").with("skip", skip as usize + ROWS));
    let body = html! {
        h1 { "Runs" }
        section.card #runs {
            @if runs.is_empty() {
                (nothing("There are no runs here yet. One will show as soon as it starts:"))
                (command("phasemill run builtin --name first"))
            } @else {
                div.scroll { table {
                    thead { tr {
                        th { "Run" } th { "Status" } th { "Progress" }
                        @for label in progress::LABELS { th.number { (label) } }
                    } }
                    tbody { @for run in runs.iter().take(ROWS) { tr {
                        td {
                            a.name href=(Link::run(&run.name)) { (run.name) }
                            div.note {
                                (run.policy) " · " (run.reward) " · " (count(run.programs))
                                @if run.programs == 1 { " program · " } @else { " programs · " }
                                (run.created_at) " UTC"
                            }
                        }
                        td title=[&run.error] { (badge(&run.status)) }
                        td.progress { (progress::bar(run)) }
                        @for figure in progress::figures(run) { td.number { (figure) } }
                    } } }
                } }
            }
            (pager((skip > 0).then(|| Link::to("/")), next))
        }
    };
    Ok(Page { title: "Runs".to_owned(), trail: Vec::new(), again: Some(2000), body })
}
