//! Publishes agents' jobs the moment that Postgres tells of them, and again any that are overdue.
//!
//! Clients cut these jobs themselves, so there is nothing to lease: one coordinator serves all runs for agents.

use std::time::Duration;

use anyhow::Context;
use metrics::counter;
use phasemill_schema::job::{Affinity, Job};
use phasemill_services::queue::Publisher;
use phasemill_services::store::{ProcessId, Store};
use tokio::time::MissedTickBehavior;

use crate::{DEADLINE, TICK};

/// The most overdue jobs that are out at once. Their messages are tiny, but each costs a worker a query.
const MOST_OVERDUE: usize = 256;

pub struct Dispatcher {
    pub store: Store,
    pub publisher: Publisher,
    pub id: ProcessId,
}

impl Dispatcher {
    /// Works for as long as it is polled.
    pub async fn serve(mut self) -> ! {
        loop {
            let Err(error) = self.dispatch().await;
            tracing::warn!("cannot publish agents' steps, and will try again: {error:#}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn dispatch(&mut self) -> anyhow::Result<!> {
        let mut new_jobs = self.store.new_agent_jobs().await?;
        let (mut ticks, mut has_turn) = (tokio::time::interval(TICK), true);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                _ = ticks.tick() => {
                    let repair = tokio::time::timeout(DEADLINE, self.repair());
                    has_turn = repair.await.context("Postgres did not answer")??;
                }
                job = new_jobs.next() => if has_turn {
                    self.publish(job?).await?;
                }
            }
        }
    }

    /// Says whether it is this coordinator's turn to serve agents.
    async fn repair(&mut self) -> anyhow::Result<bool> {
        let Some(runs) = self.store.agent_runs(self.id).await? else { return Ok(false) };
        if !runs.is_empty() {
            let queue_is_empty = self.publisher.waiting().await? == 0;
            for job in self.store.repair(&runs, queue_is_empty, MOST_OVERDUE).await? {
                counter!("phasemill_jobs_republished_total").increment(1);
                self.publish(Job { id: job.id, episodes: Vec::new(), affinity: Affinity::default() }).await?;
            }
        }
        Ok(true)
    }

    async fn publish(&mut self, job: Job) -> anyhow::Result<()> {
        counter!("phasemill_jobs_published_total").increment(1);
        self.publisher.publish(job).await
    }
}
