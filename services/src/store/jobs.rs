//! A job's life before its results: a coordinator cuts it from a leased run, and a worker claims it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use phasemill_schema::config::RunConfig;
use phasemill_schema::id::{ProgramId, StateId};
use sqlx::types::{Json, Uuid};
use sqlx::{FromRow, Row};

use super::agents::Request;
use super::repair::SUSPICIOUS_DEATHS;
use super::rows::Place;
use super::{LEASE, ProcessId, RunKey, Store};

/// How long a message may take to reach a worker that is free, and be claimed.
pub(super) const UNCLAIMED: Duration = Duration::from_secs(2);

/// A run that this coordinator holds.
#[derive(sqlx::FromRow)]
pub struct Lease {
    pub run: RunKey,
    pub next_position: i32,
    #[sqlx(try_from = "i32")]
    pub next_episode: u32,
    pub programs: i32,
    /// The instructions of all the run's programs.
    #[sqlx(try_from = "i64")]
    pub ir_count: u64,
    /// How long its stored jobs have kept a core, and the recent mean of that.
    pub core_seconds: f64,
    pub job_seconds: Option<f64>,
    /// Its jobs that are neither stored nor parked.
    #[sqlx(try_from = "i64")]
    pub in_flight: usize,
}

/// A program's place in a run.
#[derive(sqlx::FromRow)]
pub struct Slot {
    pub position: i32,
    #[sqlx(try_from = "i64")]
    pub ir_count: u64,
    /// How long it runs, if it does.
    pub run_seconds: f64,
}

/// The episodes of a job to be.
pub struct Slice {
    pub position: i32,
    pub episodes: Range<u32>,
}

/// A job that is to be published.
#[derive(sqlx::FromRow)]
pub struct Pending {
    pub id: i64,
    pub run: RunKey,
    pub run_name: String,
    pub program: String,
    #[sqlx(try_from = "i32")]
    pub first_episode: u32,
    #[sqlx(try_from = "i32")]
    pub episodes: u32,
}

/// A job that a worker has taken on.
pub struct Claim {
    pub job: Pending,
    pub(super) place: Place,
    pub(super) content: Uuid,
    pub(super) start_state: Uuid,
    pub config: Arc<RunConfig>,
    /// It is one episode, and may be what has been killing workers.
    pub suspect: bool,
    /// Unknown until some job of its program has been stored.
    pub start_cost: Option<i64>,
    pub(super) requests: Option<Vec<Request>>,
}

/// The config of a core's last job, after its run's key and time of creation. Sending and parsing it takes
/// longer than most steps.
#[derive(Default)]
pub struct LastConfig(Option<(RunKey, f64, Arc<RunConfig>)>);

impl Pending {
    /// The places of its episodes in the order in which the coordinator hands them out.
    pub fn ranks(&self) -> Range<u32> {
        self.first_episode..self.first_episode + self.episodes
    }
}

impl Claim {
    pub fn program(&self) -> ProgramId {
        ProgramId(self.content.as_u128())
    }

    pub(super) fn start(&self) -> StateId {
        StateId(self.start_state.as_u128())
    }

    /// The key of the run, and the program's position in it.
    pub fn place(&self) -> (i32, i32) {
        (self.place.run.0, self.place.position)
    }

    pub fn is_for_agents(&self) -> bool {
        self.requests.is_some()
    }
}

impl Store {
    /// Leases every run that is free, or `only` that one, and returns all that `coordinator` now holds.
    pub async fn renew_leases(
        &self,
        coordinator: ProcessId,
        only: Option<RunKey>,
    ) -> anyhow::Result<Vec<Lease>> {
        let query = sqlx::query_as(sql!("renew_leases"))
            .bind(coordinator)
            .bind(LEASE)
            .bind(self.toolchain.to_string());
        Ok(query.bind(only).fetch_all(&self.pool).await?)
    }

    /// The programs from the one at which the lease stands.
    pub async fn next_programs(&self, lease: &Lease, most: usize) -> anyhow::Result<Vec<Slot>> {
        let query =
            sqlx::query_as(sql!("next_programs")).bind(lease.run).bind(lease.next_position).bind(most as i64);
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// Records jobs for `slices`, and moves the lease on to `next`: a position and an episode.
    pub async fn add_jobs(
        &self,
        coordinator: ProcessId,
        lease: &Lease,
        slices: &[Slice],
        next: (i32, u32),
    ) -> anyhow::Result<Vec<Pending>> {
        let column = |field: fn(&Slice) -> i32| slices.iter().map(field).collect::<Vec<_>>();
        let query = sqlx::query_as(sql!("add_jobs"))
            .bind(lease.run)
            .bind(coordinator)
            .bind(lease.next_position)
            .bind(lease.next_episode as i32)
            .bind(next.0)
            .bind(next.1 as i32)
            .bind(column(|slice| slice.position))
            .bind(column(|slice| slice.episodes.start as i32))
            .bind(column(|slice| slice.episodes.len() as i32))
            .bind(UNCLAIMED);
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// There is no claim on a job that is done, or that a worker has.
    pub async fn claim(
        &self,
        job: i64,
        worker: ProcessId,
        LastConfig(last): &mut LastConfig,
    ) -> anyhow::Result<Option<Claim>> {
        let query = sqlx::query(sql!("claim_job"))
            .bind(job)
            .bind(worker)
            .bind(LEASE)
            .bind(self.toolchain.to_string())
            .bind(SUSPICIOUS_DEATHS)
            .bind(last.as_ref().map(|(run, ..)| run))
            .bind(last.as_ref().map(|(_, created, _)| created));
        let Some(row) = self.warm.fetch(&self.pool, query).await? else { return Ok(None) };
        if let Some(Json(config)) = row.try_get("config")? {
            *last = Some((row.try_get("run")?, row.try_get("created")?, Arc::new(config)));
        }
        Ok(Some(Claim {
            job: Pending::from_row(&row)?,
            place: Place::from_row(&row)?,
            content: row.try_get("content")?,
            start_state: row.try_get("start_state")?,
            config: last.as_ref().context("a run has no config")?.2.clone(),
            suspect: row.try_get("suspect")?,
            start_cost: row.try_get("start_cost")?,
            requests: row.try_get("requests")?,
        }))
    }

    /// Keeps the job from being published again. Returns once nobody wants it: it has been stored, split or
    /// parked, or its run has stopped.
    pub async fn hold(&self, claim: &Claim, worker: ProcessId) {
        loop {
            tokio::time::sleep(LEASE / 4).await;
            let query = sqlx::query(sql!("hold_job")).bind(claim.job.id).bind(worker).bind(LEASE);
            match tokio::time::timeout(LEASE, query.execute(&self.pool)).await {
                Ok(Ok(held)) if held.rows_affected() == 0 => return,
                Ok(Ok(_)) => {}
                Ok(Err(error)) => tracing::warn!(%error, "cannot renew the hold on a job"),
                Err(_) => tracing::warn!("cannot renew the hold on a job in time"),
            }
        }
    }
}
