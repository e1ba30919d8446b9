//! The pages of `phasemill ui`. They are rendered here, load nothing from elsewhere, and write nothing.
//!
//! A page reads a bounded number of rows, and says so where that makes it a sample. What needs an engine is made
//! in the background, and a page that is still waiting for it asks again.

mod access;
mod chart;
mod diff;
mod figures;
mod layout;
mod lines;
mod link;
mod pages;
mod rebuild;
mod reproduce;
mod statistics;

use std::sync::Arc;

pub use access::Access;
use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use phasemill_services::store::Store;
use rebuild::Rebuilder;
use tokio::net::TcpListener;

/// What every page is given.
struct App {
    store: Store,
    rebuilder: Rebuilder,
}

/// Returns only if the listener fails.
pub async fn serve(listener: TcpListener, store: Store, access: Access) -> anyhow::Result<()> {
    let asset = |kind: &'static str, text: &'static str| get(([(CONTENT_TYPE, kind)], text));
    let routes = Router::new()
        .route("/", get(pages::runs::page))
        .route("/run", get(pages::run::page))
        .route("/program", get(pages::program::page))
        .route("/start.bc", get(pages::program::start))
        .route("/episode", get(pages::episode::page))
        .route("/findings", get(pages::findings::list))
        .route("/finding", get(pages::findings::one))
        .route("/style.css", asset("text/css", include_str!("../assets/style.css")))
        .route("/live.js", asset("text/javascript", include_str!("../assets/live.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("../assets/icon.svg")))
        .fallback(async || layout::Problem::Missing("There is no such page.".to_owned()))
        .layer(axum::middleware::from_fn_with_state(Arc::new(access), access::guard))
        .route("/healthz", get("ok\n"))
        .with_state(Arc::new(App { rebuilder: Rebuilder::new(store.clone()), store }));
    Ok(axum::serve(listener, routes).await?)
}
