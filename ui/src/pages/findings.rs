//! The list of findings, and one finding with its reproducers.

use axum::extract::{Query, State};
use maud::{Markup, html};
use phasemill_schema::outcome::Status;
use serde::Deserialize;

use super::episode::Episode;
use super::{Given, ROWS};
use crate::figures::count;
use crate::layout::{Answer, Page, Problem, badge, card, chips, command, nothing, pager, tile};
use crate::link::Link;

/// The most failures that a page groups.
const FAILURES: i64 = 10_000;

#[derive(Deserialize)]
pub struct Asked {
    #[serde(default)]
    skip: u32,
    #[serde(default)]
    id: String,
}

fn caveat(each: Option<i64>) -> Markup {
    html! { @if let Some(each) = each { p.note {
        "From a sample: up to " (count(each)) " failures of each run. " code { "phasemill findings" } " counts them all."
    } } }
}

pub async fn list(State(app): Given, Query(Asked { skip, .. }): Query<Asked>) -> Answer {
    let (findings, each) = app.store.some_findings(FAILURES).await?;
    let (here, skip) = (Link::to("/findings"), skip as usize);
    let next = findings.get(skip + ROWS).map(|_| here.with("skip", skip + ROWS));
    let body = html! {
        h1 { "Findings" }
        section.card #findings {
            (caveat(each))
            @if findings.is_empty() { (nothing("No step has failed.")) } @else {
                div.scroll { table {
                    thead { tr {
                        th { "Kind" } th { "Signature" } th.number { "Count" } th.number { "Programs" } th { "Shortest way" }
                    } }
                    tbody { @for finding in findings.iter().skip(skip).take(ROWS) { tr {
                        td { (badge(&finding.kind)) }
                        td { a.name href=(Link::to("/finding").with("id", &finding.id)) { (finding.signature) } }
                        td.number { (count(finding.count)) }
                        td.number { (count(finding.programs)) }
                        td.sequence { (finding.program) ": " (chips(finding.actions.iter().map(|action| &**action))) }
                    } } }
                } }
            }
            (pager((skip > 0).then_some(here), next))
        }
    };
    Ok(Page { title: "Findings".to_owned(), trail: Vec::new(), again: None, body })
}

pub async fn one(State(app): Given, Query(Asked { id, .. }): Query<Asked>) -> Answer {
    let (findings, each) = app.store.some_findings(FAILURES).await?;
    let missing = || Problem::Missing(format!("There is no finding {id}."));
    let finding = findings.into_iter().find(|finding| finding.id == id).ok_or_else(missing)?;
    let mut example = None;
    if let Some(run) = &finding.run {
        example = Episode::find(&app.store, run, &finding.program, (finding.episode, finding.evaluation))
            .await
            .ok();
    }
    let body = html! {
        h1 { "Finding " (id) " " (badge(&finding.kind)) }
        p.problem { (finding.signature) }
        (caveat(each))
        dl.tiles { (tile("Count", count(finding.count))) (tile("Programs", count(finding.programs))) }
        (card("reproduce", "The shortest way to it", "", html! {
            p { (finding.program) ": " (chips(finding.actions.iter().map(|action| &**action))) }
            @if let Some((example, run)) = example.zip(finding.run) {
                p { a href=(example.link()) { (example.title()) } " of the run " a href=(Link::run(&run)) { (run) } }
                (example.reproducer())
            }
        }))
        @if finding.kind.parse::<Status>().is_ok() {
            (card("reduce", "Reduce it", "To the fewest passes, the smallest module, and a command for stock LLVM.",
                command(&format!("phasemill findings reduce {id}"))))
        }
    };
    let trail = vec![("Findings".to_owned(), Link::to("/findings"))];
    Ok(Page { title: format!("Finding {id}"), trail, again: None, body })
}
