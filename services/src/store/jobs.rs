//! A job's life before its results: a coordinator cuts it from a leased run, and a worker claims it.

use std::ops::Range;
use std::time::Duration;

use phasemill_schema::config::RunConfig;
use phasemill_schema::id::ProgramId;
use sqlx::types::Uuid;

use super::rows::Place;
use super::{LEASE, ProcessId, RunKey, Store};

/// How long a published job may go unclaimed before it is taken for lost.
const UNCLAIMED: Duration = Duration::from_secs(20);

/// How many errors of one job park its run.
const MOST_ERRORS: i32 = 4;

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
    pub program: String,
    #[sqlx(try_from = "i32")]
    pub first_episode: u32,
    #[sqlx(try_from = "i32")]
    pub episodes: u32,
}

/// A job that a worker has taken on.
#[derive(sqlx::FromRow)]
pub struct Claim {
    #[sqlx(flatten)]
    pub job: Pending,
    #[sqlx(flatten)]
    pub(super) place: Place,
    pub run_name: String,
    pub(super) content: Uuid,
    pub(super) start_state: Uuid,
    #[sqlx(json)]
    pub config: RunConfig,
}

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

    /// The jobs whose message or worker seems lost. They are not returned again for a while.
    pub async fn overdue_jobs(&self, run: RunKey) -> anyhow::Result<Vec<Pending>> {
        Ok(sqlx::query_as(sql!("overdue_jobs")).bind(run).bind(UNCLAIMED).fetch_all(&self.pool).await?)
    }

    /// There is no claim on a job that is done, or that a live worker has.
    pub async fn claim(&self, job: i64, worker: ProcessId) -> anyhow::Result<Option<Claim>> {
        let query = sqlx::query_as(sql!("claim_job"))
            .bind(job)
            .bind(worker)
            .bind(LEASE)
            .bind(self.toolchain.to_string());
        Ok(query.fetch_optional(&self.pool).await?)
    }

    /// Keeps the job from being published again, for as long as the future is polled.
    pub async fn hold(&self, claim: &Claim, worker: ProcessId) -> ! {
        loop {
            tokio::time::sleep(LEASE / 3).await;
            let query = sqlx::query("UPDATE store.job SET worker = $2, due_at = now() + $3 WHERE id = $1");
            if let Err(error) = query.bind(claim.job.id).bind(worker).bind(LEASE).execute(&self.pool).await {
                tracing::warn!(%error, "cannot renew the hold on a job");
            }
        }
    }

    /// Gives a job back after an error of this machine.
    pub async fn fail(&self, claim: &Claim, worker: ProcessId, error: &str) -> anyhow::Result<()> {
        let error = format!("{}: {}", claim.job.program, error.replace('\0', ""));
        sqlx::query(sql!("fail_job"))
            .bind(claim.job.id)
            .bind(worker)
            .bind(error)
            .bind(MOST_ERRORS)
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}
