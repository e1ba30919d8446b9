//! Postgres, the source of truth. Every write here is one transaction, and may safely be repeated.

/// The text of a statement in the `sql` folder.
macro_rules! sql {
    ($name:literal) => {
        include_str!(concat!("../../sql/", $name, ".sql"))
    };
}

mod agents;
mod arrival;
mod browse;
mod corpora;
mod delete;
mod findings;
mod jobs;
mod marks;
mod migrate;
mod precedent;
mod processes;
mod programs;
mod query;
mod record;
mod repair;
mod rows;
mod runs;
mod sample;
mod search;
mod settings;
mod snapshot;
mod states;
mod trouble;
mod warm;

use std::sync::Arc;
use std::time::Duration;

pub use agents::{Asked, NewJobs, Service};
use anyhow::Context;
pub use arrival::Arrival;
pub use browse::{Improvement, Outline, ProgramResult, RunOverview, Sequence};
pub use corpora::{Entry, Member, Settled};
pub use findings::{Example, Finding};
pub use jobs::{Claim, LastConfig, Lease, Pending, Slice, Slot};
pub use marks::{ImportNumber, Provenance};
use phasemill_schema::Toolchain;
pub use precedent::Precedent;
pub use processes::{Capacity, ProcessId, Role};
pub use query::{Column, Piece};
pub use record::{BaselineCosts, stored_bytes};
pub use runs::{NoSuchRun, Progress, RunKey};
pub use sample::{Drawn, StoredEpisode};
pub use search::{OtherInput, Round, SharedCosts, Winner};
pub use snapshot::{Reader, RunEpisode, RunProgram, RunState, StoredRun};
pub use sqlx::Error as DatabaseError;
use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions};
use sqlx::{ConnectOptions, Connection, PgPool};
pub use states::Recipe;
pub use trouble::{is_disk_full, is_passing, persistently};

/// How long a process keeps a run or a job without renewing its hold.
pub const LEASE: Duration = Duration::from_secs(8);

/// Notified whenever a run is created or makes progress.
const CHANNEL: &str = "phasemill";

#[derive(Clone)]
pub struct Store {
    pool: PgPool,
    warm: Arc<warm::Warm>,
    toolchain: Toolchain,
}

impl Store {
    /// `toolchain` is this process's own. It sees only the work that it can do.
    pub async fn connect(url: &str, toolchain: Toolchain) -> anyhow::Result<Self> {
        let options: PgConnectOptions = url.parse().context("the database URL is malformed")?;
        let options = options.application_name("phasemill").disable_statement_logging();
        // A pool would retry in silence, and then report only that it had timed out.
        let place = format!("{}:{}", options.get_host(), options.get_port());
        let first = tokio::time::timeout(LEASE, options.connect()).await.map_err(anyhow::Error::from);
        first
            .and_then(|first| Ok(first?))
            .with_context(|| format!("cannot connect to Postgres at {place}"))?
            .close()
            .await?;
        // The pool's pauses between tries grow to a fifth of this timeout.
        let pool = PgPoolOptions::new().max_connections(8).acquire_timeout(LEASE);
        // A round trip is much of an agent's step, so a connection that has just been in use is not tested.
        let pool = pool.test_before_acquire(false).before_acquire(|connection, seen| {
            Box::pin(async move { Ok(seen.idle_for < warm::TRUSTED_FOR || connection.ping().await.is_ok()) })
        });
        Ok(Self { pool: pool.connect_lazy_with(options), warm: Arc::default(), toolchain })
    }

    pub fn toolchain(&self) -> &Toolchain {
        &self.toolchain
    }

    pub fn changes(&self) -> Changes {
        Changes { pool: self.pool.clone(), listener: None }
    }

    /// The name of the queue for this database and toolchain.
    pub async fn queue_name(&self) -> anyhow::Result<String> {
        let id: String =
            sqlx::query_scalar("SELECT store.hex(id) FROM store.installation").fetch_one(&self.pool).await?;
        Ok(format!("phasemill.{id:.12}.{}", self.toolchain))
    }
}

/// Hints that something has happened to a run. Notifications can be lost, so callers also poll.
pub struct Changes {
    pool: PgPool,
    listener: Option<PgListener>,
}

impl Changes {
    async fn next(&mut self) -> sqlx::Result<()> {
        let Some(listener) = &mut self.listener else {
            // Whatever happened before now was missed, so starting to listen counts as a change.
            let mut listener = PgListener::connect_with(&self.pool).await?;
            listener.listen(CHANNEL).await?;
            self.listener = Some(listener);
            return Ok(());
        };
        listener.recv().await?;
        while listener.next_buffered().is_some() {}
        Ok(())
    }

    /// Returns at the next hint, or after `patience`.
    pub async fn wait(&mut self, patience: Duration) {
        if let Ok(Err(error)) = tokio::time::timeout(patience, self.next()).await {
            tracing::debug!(%error, "cannot listen for changes");
            self.listener = None;
            tokio::time::sleep(patience).await;
        }
    }
}
