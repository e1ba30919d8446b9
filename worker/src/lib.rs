//! Takes jobs, has engines evaluate them, stores the results, and only then acknowledges them.
//!
//! A worker holds nothing that matters: programs come from Postgres, and a job whose worker dies is
//! published again. LLVM runs only in its children, one for each core.

mod child;
mod engine;
mod folder;
mod probe;

use std::sync::Arc;

use anyhow::ensure;
pub use child::ENGINE_COMMAND;
pub use engine::{Engine, Refusal};
use phasemill_schema::job::Job;
use phasemill_schema::program::Program;
use phasemill_services::queue::Inbox;
use phasemill_services::store::{BaselineCosts, Claim, Precedent, ProcessId, Store};
use tracing::Instrument;

pub struct Worker {
    pub store: Store,
    pub id: ProcessId,
    /// What each engine should stay within.
    pub memory_mib: u64,
}

/// What one core keeps from job to job.
struct Core<'a> {
    engine: &'a mut Engine,
    program: Option<Arc<Program>>,
}

impl Worker {
    /// Keeps each of `engines` busy for as long as it is polled. Afterwards, [`Store::retire`] hands its
    /// unfinished jobs on without delay.
    pub async fn serve(&self, inbox: &Inbox, engines: &mut [Engine]) {
        let cores = engines.iter_mut().map(|engine| async move {
            let mut core = Core { engine, program: None };
            while let Ok(delivery) = inbox.recv().await {
                if let Err(error) = self.settle(&mut core, &delivery.job).await {
                    tracing::warn!(job = delivery.job.id, "a job is left to be published again: {error:#}");
                }
                // Dying before this point causes a redelivery, which the missing job row absorbs.
                delivery.ack().await;
            }
        });
        futures::future::join_all(cores).await;
    }

    async fn settle(&self, core: &mut Core<'_>, job: &Job) -> anyhow::Result<()> {
        let Some(claim) = self.store.claim(job.id, self.id).await? else { return Ok(()) };
        let span = tracing::info_span!("job", run = claim.run_name, program = claim.job.program, id = job.id);
        let result = tokio::select! {
            result = self.work(core, &claim, job).instrument(span) => result,
            never = self.store.hold(&claim, self.id) => never,
        };
        if let Err(error) = &result {
            core.engine.stop().await;
            self.store.fail(&claim, self.id, &format!("{error:#}")).await?;
        }
        result
    }

    async fn work(&self, core: &mut Core<'_>, claim: &Claim, job: &Job) -> anyhow::Result<()> {
        let config = &claim.config;
        ensure!(job.episodes.len() == claim.job.ranks().len(), "the message does not match its job");

        let Precedent { mut report, baselines: known, start_nanoseconds } = match config.measure.reuse {
            true => self.store.precedent(claim, &job.episodes).await?,
            false => Precedent::default(),
        };
        let new: Vec<_> = job
            .episodes
            .iter()
            .filter(|episode| !report.traces.contains_key(&episode.number))
            .cloned()
            .collect();
        // The first and the last job of a program each measure one baseline.
        let ranks = claim.job.ranks();
        let wanted = [ranks.start == 0, ranks.end == config.episodes].map(|wanted| wanted && known.is_none());
        let mut baselines = [None, None];
        if !new.is_empty() || wanted.contains(&true) {
            let program = self.program(core, claim).await?;
            // A job can grow an engine by some hundreds of mebibytes, so it starts with room to spare.
            core.engine.stop_if_above(self.memory_mib / 2).await;
            report.absorb(core.engine.observe(&program, config, &new).await?);
            baselines = core.engine.baselines(&program, config, wanted).await?;
        }

        let measured = report.states.values_mut().chain(baselines.iter_mut().flatten());
        let timings = measured.filter_map(|measured| measured.runtime.as_mut()).collect();
        self.store.share_timings(claim, timings, start_nanoseconds).await?;
        let [o3_cost, oz_cost] = baselines.map(|measured| Some(measured?.cost(config.reward)? as i64));
        self.store
            .record(claim, &job.episodes, &report, known.unwrap_or(BaselineCosts { o3_cost, oz_cost }))
            .await
    }

    async fn program(&self, core: &mut Core<'_>, claim: &Claim) -> anyhow::Result<Arc<Program>> {
        // A program may have been tried since it was fetched.
        let serves = |program: &Arc<Program>| {
            program.id == claim.program()
                && (program.standing.reference().is_some() || !claim.config.measure.runs_program())
        };
        let program = match core.program.take().filter(serves) {
            Some(program) => program,
            None => Arc::new(self.store.program(claim.program()).await?),
        };
        Ok(core.program.insert(program).clone())
    }
}
