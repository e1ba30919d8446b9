//! Serves agents' jobs, with engines that bulk work never holds up.
//!
//! A lane is one engine, which keeps many programs open and keeps the code at which episodes have stopped. A job
//! waits for the lane that Postgres has named, which is usually the one that took its episodes' last steps. Any other goes to a free lane, if possible one
//! that has its program.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use phasemill_services::queue::{Delivery, Inbox};
use phasemill_services::store::{Claim, Service, persistently};

use crate::{Core, Engine, Worker};

/// Takes the first job that one of the `idle` lanes can do, and that lane.
fn pair<'a>(
    worker: &Worker,
    waiting: &mut VecDeque<Delivery>,
    idle: &mut Vec<Core<'a>>,
    lanes: usize,
) -> Option<(Delivery, Core<'a>)> {
    let (job, lane) = waiting.iter().enumerate().find_map(|(place, delivery)| {
        let affinity = delivery.job.affinity;
        let suits =
            |core: &Core| match (affinity.home, affinity.lane.filter(|lane| usize::from(*lane) < lanes)) {
                (Some(home), Some(lane)) if home == worker.id.number() => core.lane == lane,
                (None, Some(side)) => core.lane % 2 == side,
                _ => true,
            };
        let able = idle.iter().enumerate().filter(|(_, core)| suits(core));
        let fittest =
            able.min_by_key(|(_, core)| (!core.has(affinity.place), core.programs.len(), core.lane))?;
        Some((place, fittest.0))
    })?;
    Some((waiting.remove(job)?, idle.swap_remove(lane)))
}

impl Worker {
    /// Like [`Self::serve`], for agents' jobs. The engines come from [`Engine::for_agents`].
    pub async fn serve_agents(&self, inbox: &Inbox, engines: &mut [Engine]) -> anyhow::Result<()> {
        let lanes = engines.len();
        let mut idle: Vec<_> = (0..).zip(engines).map(|(lane, engine)| Core::new(engine, lane)).collect();
        let (mut waiting, mut busy) = (VecDeque::new(), FuturesUnordered::new());
        loop {
            while let Some((delivery, mut core)) =
                pair(self, &mut waiting, &mut idle, lanes).filter(|_| !inbox.is_closed())
            {
                busy.push(async move {
                    self.settle(&mut core, &delivery).await?;
                    delivery.ack().await;
                    // These jobs are short, so an engine needs less room to spare than in bulk, and has more to
                    // lose. It is looked at now, while no agent is waiting for it.
                    core.engine.stop_if_above(self.memory_mib * 7 / 8).await;
                    anyhow::Ok(core)
                });
            }
            tokio::select! {
                biased;
                Some(core) = busy.next() => idle.push(core?),
                Ok(delivery) = inbox.recv() => waiting.push_back(delivery),
                else => return Ok(()),
            }
        }
    }

    /// Takes the steps of an agents' job. Returns how many, if they were stored.
    pub(crate) async fn step(&self, core: &mut Core<'_>, claim: &Claim) -> anyhow::Result<Option<u64>> {
        let (config, began) = (&claim.config, Instant::now());
        let asked = claim.asked()?;
        self.note(claim, &format!("episode {}", asked.episodes.first().map_or(0, |episode| episode.number)))
            .await?;
        let program: Arc<_> = self.program(core, claim).await?;
        let unstored = claim.start_cost.is_none().then(|| self.unstored.at(claim.place()));
        let (wanted, mut baselines) = match &unstored {
            Some(unstored) => ([true; 2], unstored.measure(core, &program, config).await?),
            None => Default::default(),
        };
        let stepping = Instant::now();
        let mut report = core.engine.observe(&program, config, &asked.episodes).await?;
        let stepping = stepping.elapsed();
        let baselines = self.conclude(claim, &mut report, wanted, &mut baselines, None).await?;
        let service = Service { worker: self.id, lane: core.lane, spent: began.elapsed(), stepping };
        persistently(async || self.store.answer(claim, &asked, &report, baselines, service).await).await
    }
}
