//! Turns runs into jobs, publishes them a few at a time, and publishes again what is overdue.
//!
//! A coordinator keeps nothing that Postgres does not have. If it dies, its leases run out and another
//! carries on from the same place.

mod order;
mod policy;
mod slicing;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use phasemill_schema::config::RunConfig;
use phasemill_schema::job::Job;
use phasemill_services::queue::Publisher;
use phasemill_services::store::{Lease, Pending, ProcessId, RunKey, Store};
pub use policy::episodes;
use slicing::Shape;

const TICK: Duration = Duration::from_secs(1);

/// Jobs in flight for each core: one in hand, and enough waiting that a round trip never starves it.
const JOBS_PER_CORE: usize = 4;

pub struct Coordinator {
    pub store: Store,
    pub publisher: Publisher,
    pub id: ProcessId,
    /// The one run to serve, or else it serves all.
    pub only: Option<RunKey>,
    /// The cores at the other end of the publisher, or else it counts those of the listed workers.
    pub cores: Option<usize>,
}

impl Coordinator {
    /// Works for as long as it is polled. Afterwards, [`Store::retire`] hands its runs on without delay.
    pub async fn serve(mut self) -> ! {
        let mut changes = self.store.changes();
        let mut configs = HashMap::new();
        loop {
            if let Err(error) = self.tick(&mut configs).await {
                tracing::warn!("cannot publish, and will try again: {error:#}");
            }
            changes.wait(TICK).await;
        }
    }

    async fn tick(&mut self, configs: &mut HashMap<RunKey, RunConfig>) -> anyhow::Result<()> {
        let leases = self.store.renew_leases(self.id, self.only).await?;
        configs.retain(|run, _| leases.iter().any(|lease| lease.run == *run));
        let cores = match self.cores {
            Some(cores) => cores,
            None if leases.is_empty() => return Ok(()),
            None => self.store.capacity().await?.cores as usize,
        };
        // Runs get equal shares of the queue.
        let share = (cores * JOBS_PER_CORE).div_ceil(leases.len().max(1));
        for lease in leases.iter().filter(|_| cores > 0) {
            let config = match configs.entry(lease.run) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(vacant) => vacant.insert(self.store.config(lease.run).await?),
            };
            let mut jobs = self.store.overdue_jobs(lease.run).await?;
            // Topping up only at half spreads its cost over several jobs.
            if lease.in_flight <= share / 2 && lease.next_position < lease.programs {
                jobs.extend(self.new_jobs(lease, config, cores, share - lease.in_flight).await?);
            }
            for job in jobs {
                let episodes = order::episodes(config, &job.program, job.ranks());
                self.publisher.publish(Job { id: job.id, episodes }).await?;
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
}
