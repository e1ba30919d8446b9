//! Turns runs into jobs, publishes them a few at a time, and publishes again what is overdue.
//!
//! A coordinator keeps nothing that matters outside Postgres. If it dies, its leases run out and another
//! carries on from the same place.

mod agents;
mod order;
mod policy;
mod shares;
mod slicing;

use std::collections::HashMap;
use std::time::{Duration, Instant};

pub use agents::Dispatcher;
use anyhow::Context;
use metrics::{counter, gauge};
use phasemill_schema::config::RunConfig;
use phasemill_schema::job::Job;
use phasemill_services::queue::Publisher;
use phasemill_services::store::{Lease, Pending, ProcessId, RunKey, Store, is_disk_full};
pub use policy::episodes;
use shares::{JOBS_PER_CORE, Load, Shares};
use slicing::Shape;

/// The longest time between two rounds, and the least between two searches for lost work.
const TICK: Duration = Duration::from_millis(500);

/// A round that takes longer than this has met a connection that went silent.
const DEADLINE: Duration = Duration::from_secs(60);

pub struct Coordinator {
    pub store: Store,
    pub publisher: Publisher,
    pub id: ProcessId,
    /// The one run to serve, or else it serves all.
    pub only: Option<RunKey>,
    /// The cores at the other end of the publisher, or else it counts those of the listed workers.
    pub cores: Option<usize>,
}

/// What one round leaves for the next.
struct Memory {
    configs: HashMap<RunKey, RunConfig>,
    shares: Shares<RunKey>,
    next_repair: Instant,
}

fn load(lease: &Lease) -> Load<RunKey> {
    let Lease { run, core_seconds, job_seconds, in_flight, .. } = *lease;
    Load { run, core_seconds, job_seconds, in_flight, has_more: lease.next_position < lease.programs }
}

impl Coordinator {
    /// Works for as long as it is polled. Afterwards, [`Store::retire`] hands its runs on without delay.
    pub async fn serve(mut self) -> ! {
        let mut changes = self.store.changes();
        let mut memory =
            Memory { configs: HashMap::new(), shares: Shares::new(), next_repair: Instant::now() };
        loop {
            let began = Instant::now();
            let round = tokio::time::timeout(DEADLINE, self.round(&mut memory)).await;
            if let Err(error) = round.context("Postgres did not answer").flatten() {
                tracing::warn!("cannot publish, and will try again: {error:#}");
                tokio::time::sleep(TICK).await;
            }
            // However fast jobs end, rounds take no more than a quarter of the time.
            tokio::join!(changes.wait(TICK), tokio::time::sleep((3 * began.elapsed()).min(TICK / 5)));
        }
    }

    async fn round(&mut self, memory: &mut Memory) -> anyhow::Result<()> {
        // The broker is asked first, so that a coordinator that is cut off from it lets its leases go.
        let repair_is_due = Instant::now() >= memory.next_repair;
        let waiting = if repair_is_due { Some(self.publisher.waiting().await?) } else { None };
        let leases = self.store.renew_leases(self.id, self.only).await?;
        let mut configs = HashMap::new();
        for run in leases.iter().map(|lease| lease.run) {
            let config = match memory.configs.remove(&run) {
                Some(known) => known,
                None => self.store.config(run).await?,
            };
            configs.insert(run, config);
        }
        memory.configs = configs;
        let cores = match self.cores {
            Some(cores) => cores,
            None if leases.is_empty() => 0,
            None => self.store.capacity().await?.cores as usize,
        };
        gauge!("phasemill_runs_leased").set(leases.len() as f64);
        gauge!("phasemill_jobs_in_flight")
            .set(leases.iter().map(|lease| lease.in_flight as f64).sum::<f64>());

        if let Some(waiting) = waiting {
            memory.next_repair = Instant::now() + TICK;
            let runs: Vec<_> = leases.iter().map(|lease| lease.run).collect();
            if !runs.is_empty() {
                let jobs = self.store.repair(&runs, waiting == 0, cores * JOBS_PER_CORE).await?;
                counter!("phasemill_jobs_republished_total").increment(jobs.len() as u64);
                self.publish(jobs, &memory.configs).await?;
            }
        }
        let dealt = memory.shares.deal(&leases.iter().map(load).collect::<Vec<_>>(), cores);
        for (lease, count) in leases.iter().zip(dealt).filter(|(_, count)| *count > 0) {
            match self.new_jobs(lease, &memory.configs[&lease.run], cores, count).await {
                Err(error) if is_disk_full(&error) => self.store.park_for_room(lease.run, &error).await?,
                jobs => self.publish(jobs?, &memory.configs).await?,
            }
        }
        Ok(())
    }

    async fn new_jobs(
        &self,
        lease: &Lease,
        config: &RunConfig,
        cores: usize,
        most: usize,
    ) -> anyhow::Result<Vec<Pending>> {
        let shape = Shape { config, ir_count: lease.ir_count, cores };
        let (slices, next) =
            shape.cut(&self.store.next_programs(lease, most).await?, lease.next_episode, most);
        self.store.add_jobs(self.id, lease, &slices, next).await
    }

    async fn publish(
        &mut self,
        jobs: Vec<Pending>,
        configs: &HashMap<RunKey, RunConfig>,
    ) -> anyhow::Result<()> {
        for job in jobs {
            let episodes = order::episodes(&configs[&job.run], &job.program, job.ranks());
            self.publisher.publish(Job { id: job.id, episodes, ..Job::default() }).await?;
            tracing::error_span!("job", run = job.run_name, program = job.program, job = job.id)
                .in_scope(|| tracing::info!("published"));
            counter!("phasemill_jobs_published_total").increment(1);
        }
        Ok(())
    }
}
