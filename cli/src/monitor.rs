//! Health, readiness and Prometheus endpoints.
//!
//! They are served by the thread that does the work, so a process that is stuck fails `/healthz`. A lost server
//! fails only `/readyz`, since a restart would not bring it back. Requests read the result of the last check,
//! and so put no load on the servers.

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use clap::Args;
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use phasemill_services::queue::Broker;
use phasemill_services::store::Store;
use tokio::net::TcpListener;

use crate::site::toolchain;

/// The commands that have endpoints.
pub const COMMANDS: [&str; 3] = ["coordinator", "worker", "up"];

const CHECK_EVERY: Duration = Duration::from_secs(2);
const CHECK_DEADLINE: Duration = Duration::from_secs(5);
const SECONDS_BUCKETS: [f64; 12] = [0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0];

/// Like the recorder of metrics, it is there only in a process that has endpoints.
static METRICS: OnceLock<PrometheusHandle> = OnceLock::new();

/// Whether each server answered its last check. It is empty until the work begins.
static SERVERS: Mutex<BTreeMap<&str, bool>> = Mutex::new(BTreeMap::new());

#[derive(Args)]
pub struct Monitor {
    /// Serve /healthz, /readyz and /metrics on this address, such as 127.0.0.1:9464
    #[arg(long, env = "PHASEMILL_MONITOR", value_name = "ADDR")]
    monitor: Option<String>,
}

async fn readiness() -> (StatusCode, String) {
    let servers = SERVERS.lock().expect("no holder panics");
    let lines = servers.iter().map(|(server, up)| format!("{server}: {}\n", if *up { "up" } else { "down" }));
    match servers.values().min() {
        None => (StatusCode::SERVICE_UNAVAILABLE, "starting\n".to_owned()),
        Some(false) => (StatusCode::SERVICE_UNAVAILABLE, lines.collect()),
        Some(true) => (StatusCode::OK, lines.collect()),
    }
}

impl Monitor {
    /// Serves the endpoints from now on, if there is an address.
    pub async fn start(self) -> anyhow::Result<()> {
        let Some(address) = self.monitor.as_deref().map(str::trim).filter(|text| !text.is_empty()) else {
            return Ok(());
        };
        let listener = TcpListener::bind(address).await.with_context(|| {
            format!("cannot listen on `{address}`; --monitor takes a free address, such as 127.0.0.1:9464")
        })?;
        let address = listener.local_addr()?;
        tracing::info!("serving /healthz, /readyz and /metrics at http://{address}");

        let recorder = PrometheusBuilder::new()
            .set_buckets_for_metric(Matcher::Suffix("_seconds".to_owned()), &SECONDS_BUCKETS)?
            .install_recorder()?;
        let recorder = METRICS.get_or_init(|| recorder);
        let version = env!("CARGO_PKG_VERSION");
        metrics::gauge!("phasemill_build_info", "version" => version, "toolchain" => toolchain().to_string())
            .set(1);

        let metrics = async || ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], recorder.render());
        let routes = Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(())
    }
}

async fn answers<T>(server: &str, check: impl Future<Output = anyhow::Result<T>>) -> bool {
    let answer = tokio::time::timeout(CHECK_DEADLINE, check).await.context("it does not answer").flatten();
    answer.inspect_err(|error| tracing::debug!(server, "not ready: {error:#}")).is_ok()
}

/// From now on, the process is ready while these servers answer.
pub fn watch(store: &Store, broker: Option<&Broker>) {
    let Some(recorder) = METRICS.get() else { return };
    let (store, mut pulse) = (store.clone(), broker.map(Broker::pulse));
    tokio::spawn(async move {
        loop {
            let broker = async { Some(("rabbitmq", answers("rabbitmq", pulse.as_mut()?.check()).await)) };
            let (database, broker) = tokio::join!(answers("postgres", store.queue_name()), broker);
            for (server, up) in [("postgres", database)].into_iter().chain(broker) {
                metrics::gauge!("phasemill_server_up", "server" => server).set(u8::from(up));
                SERVERS.lock().expect("no holder panics").insert(server, up);
            }
            // Histograms keep every sample until this or a scrape folds them in.
            recorder.run_upkeep();
            tokio::time::sleep(CHECK_EVERY).await;
        }
    });
}
