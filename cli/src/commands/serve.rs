//! `up`, `coordinator` and `worker`: commands that work until they are told to stop.

use anyhow::ensure;
use phasemill_services::private::Server;
use phasemill_services::queue::Broker;
use phasemill_services::store::{ProcessId, Store};
use phasemill_worker::Engine;

use crate::args::Workers;
use crate::output::print_line;
use crate::site::{AMQP_URL, DATABASE_URL, Site};
use crate::workforce::{Engines, Workforce};
use crate::{interruption, until_interrupted};

fn with_engines(workers: Workers) -> Option<(Workers, Engines)> {
    Some((workers, Engines::of(workers.count(), Engine::in_background)))
}

pub async fn coordinator(site: &mut Site) -> anyhow::Result<()> {
    let (store, broker) = site.cluster().await?;
    let workforce =
        Workforce { coordinator: Some(ProcessId::random()), broker: Some(broker), ..Workforce::default() };
    workforce.work_until(&store, interruption()).await
}

pub async fn worker(workers: Workers, site: &mut Site) -> anyhow::Result<()> {
    let (store, broker) = site.cluster().await?;
    Workforce { workers: with_engines(workers), broker: Some(broker), ..Workforce::default() }
        .work_until(&store, interruption())
        .await
}

/// Prints the URLs once other commands can count on this one.
async fn announce(store: &Store, urls: &str) -> anyhow::Result<()> {
    while store.capacity().await.map(|live| live.coordinators == 0 || live.workers == 0)? {
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
    print_line(urls)?;
    eprintln!("Phasemill is up. Set those variables in another shell to use it; Ctrl-C stops it.");
    std::future::pending().await
}

pub async fn up(local: bool, workers: Workers, site: &mut Site) -> anyhow::Result<()> {
    ensure!(!site.is_cluster(), "`up` starts private servers, so unset {DATABASE_URL} and {AMQP_URL} first");
    let store = site.store().await?;
    let mut urls = format!("export {DATABASE_URL}={}", site.join(Server::Postgres)?);
    let mut broker = None;
    if !local {
        let url = site.join(Server::RabbitMq)?;
        urls += &format!("\nexport {AMQP_URL}={url}");
        broker = Some(Broker::connect(&url, store.queue_name().await?).await?);
    }
    let end = until_interrupted(announce(&store, &urls));
    Workforce { coordinator: Some(ProcessId::random()), workers: with_engines(workers), broker, only: None }
        .work_until(&store, end)
        .await
}
