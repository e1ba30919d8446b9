//! What becomes of a job that does not end well.
//!
//! | it meets | it is |
//! |---|---|
//! | a lost message | published again |
//! | an error, such as a missing library | tried again, and parked at the fourth |
//! | the death of its worker or engine | tried again, and from the second death split, down to single episodes |
//! | a death as a suspect | parked at the third, with the step that it had reached |
//!
//! A suspect is such a single episode. It has a worker to itself, so no other job can be the cause.

use super::jobs::UNCLAIMED;
use super::{CHANNEL, Claim, Pending, ProcessId, RunKey, Store};

const MOST_ERRORS: i32 = 4;
/// Machines vanish, so one death says nothing about a job.
pub(super) const SUSPICIOUS_DEATHS: i32 = 2;
const MOST_DEATHS: i32 = SUSPICIOUS_DEATHS + 3;
/// Each round of splitting costs a worker, and four rounds of this bring the largest job down to one episode.
const PIECES: i32 = 16;
/// With this many parked jobs, a fault is too widespread for the rest of the run to be worth trying.
const MOST_PARKED: i64 = 100;

/// Postgres takes no NUL in text.
fn storable(error: &str) -> String {
    error.replace('\0', "")
}

impl Store {
    /// Gives a job back after an error.
    pub async fn fail(&self, claim: &Claim, worker: ProcessId, error: &str) -> anyhow::Result<()> {
        let query = sqlx::query(sql!("fail_job")).bind(claim.job.id).bind(worker).bind(storable(error));
        query.bind(MOST_ERRORS).execute(&self.pool).await?;
        Ok(())
    }

    /// Gives a job back after its engine was killed, which counts like the death of its worker.
    pub async fn report_death(&self, claim: &Claim, worker: ProcessId, error: &str) -> anyhow::Result<()> {
        let query =
            sqlx::query("UPDATE store.job SET due_at = now(), error = $3 WHERE id = $1 AND worker = $2");
        query.bind(claim.job.id).bind(worker).bind(storable(error)).execute(&self.pool).await?;
        Ok(())
    }

    /// Ends the hold that any worker but `witness` has on a job, because the broker has lost that worker.
    pub async fn report_lost_worker(&self, job: i64, witness: ProcessId) -> anyhow::Result<()> {
        let query = sqlx::query("UPDATE store.job SET due_at = now() WHERE id = $1 AND worker <> $2");
        query.bind(job).bind(witness).execute(&self.pool).await?;
        Ok(())
    }

    /// Leaves word of what a suspect is about to try, in case that is the last that its worker does.
    pub async fn note_attempt(&self, claim: &Claim, attempt: &str) -> anyhow::Result<()> {
        let query = sqlx::query("UPDATE store.job SET attempt = $2 WHERE id = $1");
        query.bind(claim.job.id).bind(attempt).execute(&self.pool).await?;
        Ok(())
    }

    /// Applies the table above to `runs`, and returns the jobs to publish, so that at most `most` are out.
    pub async fn repair(
        &self,
        runs: &[RunKey],
        queue_is_empty: bool,
        most: usize,
    ) -> anyhow::Result<Vec<Pending>> {
        let reclaim =
            sqlx::query_as(sql!("reclaim_jobs")).bind(runs).bind(SUSPICIOUS_DEATHS).bind(MOST_DEATHS);
        let reclaimed: Vec<(i64, String, String, bool)> = reclaim.fetch_all(&self.pool).await?;
        for (job, run, reason, parked) in reclaimed {
            let _span = tracing::error_span!("job", run, job).entered();
            match parked {
                true => tracing::error!("parked: {reason}"),
                false => tracing::info!("taken back from a worker that is gone or has lost its engine"),
            }
        }
        let statements = [
            sqlx::query(sql!("split_jobs")).bind(runs).bind(SUSPICIOUS_DEATHS).bind(PIECES),
            sqlx::query(sql!("park_runs")).bind(runs).bind(MOST_PARKED).bind(CHANNEL),
            sqlx::query(sql!("lost_jobs")).bind(runs).bind(queue_is_empty).bind(UNCLAIMED),
        ];
        for statement in statements {
            statement.execute(&self.pool).await?;
        }
        let overdue = sqlx::query_as(sql!("overdue_jobs")).bind(runs).bind(UNCLAIMED).bind(most as i64);
        Ok(overdue.fetch_all(&self.pool).await?)
    }
}
