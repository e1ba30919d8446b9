//! What every page has around it, and the parts that several have.

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, Render, html};

use crate::figures::{UNKNOWN, change};
use crate::link::Link;

pub struct Page {
    pub title: String,
    /// The pages above it.
    pub trail: Vec<(String, Link)>,
    /// In how many milliseconds it should be fetched again.
    pub again: Option<u32>,
    pub body: Markup,
}

pub enum Problem {
    Missing(String),
    Failed(anyhow::Error),
}

pub type Answer<T = Page> = Result<T, Problem>;

impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let (status, title, text, again) = match self {
            Self::Missing(text) => (StatusCode::NOT_FOUND, "Not found", text, None),
            Self::Failed(error) => {
                tracing::warn!("a page failed: {error:#}");
                (
                    StatusCode::SERVICE_UNAVAILABLE,
                    "The database did not answer",
                    format!("{error:#}"),
                    Some(5000),
                )
            }
        };
        let body = html! { h1 { (title) } p.problem { (text) } };
        (status, Page { title: title.to_owned(), trail: Vec::new(), again, body }).into_response()
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · Phasemill" }
                    link rel="icon" href="/icon.svg";
                    link rel="stylesheet" href="/style.css";
                    script src="/live.js" defer {}
                    @if let Some(again) = self.again {
                        noscript { meta http-equiv="refresh" content=(again.div_ceil(1000)); }
                    }
                }
                body {
                    header {
                        a.brand href="/" { img src="/icon.svg" alt=""; "Phasemill" }
                        nav { a href="/" { "Runs" } a href="/findings" { "Findings" } }
                        span #offline hidden { "The server does not answer, so this may be out of date." }
                    }
                    main data-again=[self.again] {
                        @if !self.trail.is_empty() {
                            nav.trail { @for (name, link) in &self.trail { a href=(link) { (name) } " / " } }
                        }
                        (self.body)
                    }
                }
            }
        };
        Html(page.into_string()).into_response()
    }
}

pub fn card(id: &str, title: &str, note: &str, content: Markup) -> Markup {
    html! { section.card id=(id) { h2 { (title) } @if !note.is_empty() { p.note { (note) } } (content) } }
}

pub fn tile(label: &str, value: impl Render) -> Markup {
    html! { div.tile { dt { (label) } dd { (value) } } }
}

pub fn badge(status: &str) -> Markup {
    let tone = match status {
        "ok" | "finished" => "good",
        "running" | "open" => "busy",
        "cancelled" | "deleting" => "plain",
        _ => "bad",
    };
    html! { span.badge.(tone) { (status) } }
}

/// A ratio of costs, coloured by whether it is a gain.
pub fn gain(ratio: Option<f64>) -> Markup {
    match ratio {
        Some(ratio) => html! { span.better[ratio < 1.0].worse[ratio > 1.0] { (change(ratio)) } },
        None => html! { (UNKNOWN) },
    }
}

/// The first few of some actions.
pub fn chips<'a>(actions: impl ExactSizeIterator<Item = &'a str>) -> Markup {
    const MOST: usize = 12;
    let more = actions.len().saturating_sub(MOST);
    html! {
        @for action in actions.take(MOST) { code.chip { (phasemill_schema::search::brief(action)) } " " }
        @if more > 0 { span.note { "and " (more) " more" } }
    }
}

pub fn command(line: &str) -> Markup {
    html! { pre.command { code { (line) } } }
}

pub fn nothing(why: &str) -> Markup {
    html! { p.nothing { (why) } }
}

/// Links to the first page of a list, unless this is it, and to the next, if there is one.
pub fn pager(first: Option<Link>, next: Option<Link>) -> Markup {
    html! {
        nav.pager {
            @if let Some(first) = first { a href=(first) { "First page" } }
            @if let Some(next) = next { a rel="next" href=(next) { "Next page" } }
        }
    }
}
