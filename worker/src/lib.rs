//! Takes jobs, has engines evaluate them, stores the results, and only then acknowledges them.
//!
//! A worker holds nothing that matters: programs come from Postgres, and a job whose worker dies is
//! published again. LLVM runs only in its children, one for each core.

mod child;
mod engine;

use std::sync::Arc;

use anyhow::ensure;
pub use child::ENGINE_COMMAND;
pub use engine::{Engine, Refusal};
use phasemill_schema::action::Action;
use phasemill_schema::config::{Measure, RunConfig};
use phasemill_schema::engine::ReplayStep;
use phasemill_schema::job::Job;
use phasemill_schema::program::Program;
use phasemill_services::queue::Inbox;
use phasemill_services::store::{BaselineCosts, Claim, ProcessId, Store};
use tracing::Instrument;

pub struct Worker {
    pub store: Store,
    pub id: ProcessId,
    /// An engine that holds more than this between jobs is replaced.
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

        let program = match core
            .program
            .take()
            .filter(|program| program.id == claim.program() && program.reference.is_ok())
        {
            Some(program) => program,
            None => Arc::new(self.store.program(claim.program()).await?),
        };
        core.program = Some(program.clone());
        core.engine.stop_if_above(self.memory_mib).await;
        let report =
            core.engine.evaluate(&program, &config.space.actions, &config.measure, &job.episodes).await?;

        // The first and the last job of a program each measure one baseline.
        let mut baselines = BaselineCosts::default();
        if claim.job.ranks().start == 0 {
            baselines.o3 = baseline(core.engine, &program, config, &config.baselines.o3).await?;
        }
        if claim.job.ranks().end == config.episodes {
            baselines.oz = baseline(core.engine, &program, config, &config.baselines.oz).await?;
        }
        self.store.record(claim, &job.episodes, &report, baselines).await
    }
}

/// The cost after a stock pipeline alone. There is none if that fails.
async fn baseline(
    engine: &mut Engine,
    program: &Arc<Program>,
    config: &RunConfig,
    action: &Action,
) -> anyhow::Result<Option<u64>> {
    let measure = Measure::plain([config.reward], config.measure.limits);
    let replayed = engine.replay(program, vec![ReplayStep::Apply(action.clone())], measure, None).await?;
    Ok(replayed
        .and_then(|replayed| replayed.measurements)
        .ok()
        .and_then(|measured| measured.cost(config.reward)))
}
