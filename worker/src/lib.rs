//! Takes jobs, has engines evaluate them, stores the results, and only then acknowledges them.
//!
//! A worker holds nothing that matters: programs come from Postgres, and a job whose worker dies is
//! published again. LLVM runs only in its children, one for each core.

mod baselines;
mod child;
mod engine;
mod folder;
mod host;
mod lanes;
mod probe;
mod search;
mod walk;

use std::sync::Arc;
use std::time::Instant;

use anyhow::ensure;
pub use child::ENGINE_COMMAND;
pub use engine::{Engine, Refusal};
use folder::{ScratchIsFull, require_room};
pub use folder::{create as scratch_folder, sweep};
pub use host::memory_limit_mib;
use metrics::{counter, gauge, histogram};
use phasemill_schema::config::{Measure, RunConfig};
use phasemill_schema::engine::ReplayStep;
use phasemill_schema::job::{Episode, Job};
use phasemill_schema::observation::Measurements;
use phasemill_schema::outcome::Report;
use phasemill_schema::program::Program;
use phasemill_services::queue::{Delivery, Inbox};
use phasemill_services::store::{
    BaselineCosts, Claim, DatabaseError, LastConfig, Precedent, ProcessId, Store,
};
use phasemill_services::store::{is_disk_full, persistently};
use tokio::sync::RwLock;
use tracing::Instrument;
pub use walk::Walk;

pub struct Worker {
    store: Store,
    id: ProcessId,
    /// What each engine should stay within.
    memory_mib: u64,
    /// Jobs share it, and a suspect holds it alone.
    floor: RwLock<()>,
    unstored: baselines::Unstored,
}

/// What one core keeps from job to job.
struct Core<'a> {
    engine: &'a mut Engine,
    lane: u16,
    /// Each by its run and position, the last used first.
    programs: Vec<((i32, i32), Arc<Program>)>,
    config: LastConfig,
}

impl<'a> Core<'a> {
    fn new(engine: &'a mut Engine, lane: u16) -> Self {
        Self { engine, lane, programs: Vec::new(), config: LastConfig::default() }
    }

    fn has(&self, place: (i32, i32)) -> bool {
        self.programs.iter().any(|(known, _)| *known == place)
    }
}

/// Whether a process was killed or died. An engine that lives to refuse a job would refuse any part of it too.
fn is_death(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(Refusal(reason)) => reason.contains("killed from outside"),
        None => !error.is::<DatabaseError>(),
    }
}

impl Worker {
    pub fn new(store: Store, id: ProcessId, memory_mib: u64) -> Self {
        Self { store, id, memory_mib, floor: RwLock::new(()), unstored: Default::default() }
    }

    /// Keeps each of `engines` busy until `inbox` is closed and the jobs in hand are done. It fails if a full
    /// disk leaves it nothing else to do. Afterwards, [`Store::retire`] hands unfinished jobs on without delay.
    pub async fn serve(&self, inbox: &Inbox, engines: &mut [Engine]) -> anyhow::Result<()> {
        gauge!("phasemill_cores").set(engines.len() as f64);
        let cores = engines.iter_mut().map(|engine| async move {
            let mut core = Core::new(engine, 0);
            while let Ok(delivery) = inbox.recv().await {
                if !inbox.is_closed() {
                    self.settle(&mut core, &delivery).await?;
                }
                // Dying before this point causes a redelivery, which the missing job row absorbs.
                delivery.ack().await;
            }
            Ok(())
        });
        futures::future::try_join_all(cores).await.map(drop)
    }

    async fn claim(&self, core: &mut Core<'_>, delivery: &Delivery) -> anyhow::Result<Option<Claim>> {
        let claim = self.store.claim(delivery.job.id, self.id, &mut core.config).await?;
        if claim.is_none() && delivery.redelivered {
            self.store.report_lost_worker(delivery.job.id, self.id).await?;
        }
        Ok(claim)
    }

    async fn settle(&self, core: &mut Core<'_>, delivery: &Delivery) -> anyhow::Result<()> {
        let job = &delivery.job;
        let claim = match persistently(async || self.claim(core, delivery).await).await {
            Ok(Some(claim)) => claim,
            Ok(None) => {
                counter!("phasemill_jobs_total", "outcome" => "stale").increment(1);
                return Ok(());
            }
            Err(error) => return Err(error.context("cannot claim a job")),
        };
        // At this level the span shows on warnings under the default filter.
        let span =
            tracing::error_span!("job", run = claim.job.run_name, program = claim.job.program, job = job.id);
        gauge!("phasemill_busy_cores").increment(1);
        let result = tokio::select! {
            biased;
            result = self.work(core, &claim, job).instrument(span.clone()) => result,
            () = self.store.hold(&claim, self.id).instrument(span.clone()) => Ok(false),
        };
        gauge!("phasemill_busy_cores").decrement(1);
        let outcome = match result {
            Ok(true) => "stored",
            Ok(false) => "abandoned",
            Err(_) => "failed",
        };
        counter!("phasemill_jobs_total", "outcome" => outcome).increment(1);
        let Err(error) = result else { return Ok(()) };
        core.engine.stop().await;
        self.give_back(&claim, error).instrument(span).await
    }

    async fn give_back(&self, claim: &Claim, error: anyhow::Error) -> anyhow::Result<()> {
        let text = format!("{error:#}");
        if is_disk_full(&error) {
            return persistently(async || self.store.park_for_room(claim.job.run, &error).await).await;
        } else if error.is::<ScratchIsFull>() {
            return Err(error);
        } else if !error.is::<DatabaseError>() && folder::tells_of_full_disk(&text) {
            return Err(error.context(ScratchIsFull::new()));
        }
        tracing::warn!("a job is left to be published again: {text}");
        let given = match is_death(&error) {
            true => self.store.report_death(claim, self.id, &text).await,
            false => self.store.fail(claim, self.id, &text).await,
        };
        given.unwrap_or_else(|error| tracing::warn!("that will wait until its hold has run out: {error}"));
        Ok(())
    }

    /// Says whether the results were stored. They are not if another worker was first, or the run has stopped.
    async fn work(&self, core: &mut Core<'_>, claim: &Claim, job: &Job) -> anyhow::Result<bool> {
        let _floor = match claim.suspect {
            true => (None, Some(self.floor.write().await)),
            false => (Some(self.floor.read().await), None),
        };
        let began = Instant::now();
        let steps = match claim.config.tuning() {
            _ if claim.is_for_agents() => self.step(core, claim).await?,
            Some(tuning) => self.tune(core, claim, tuning).await?,
            None => self.evaluate(core, claim, job).await?,
        };
        let Some(steps) = steps else { return Ok(false) };
        counter!("phasemill_steps_total").increment(steps);
        histogram!("phasemill_job_seconds").record(began.elapsed());
        tracing::info!(steps, seconds = began.elapsed().as_secs_f64(), "stored");
        Ok(true)
    }

    /// Takes the episodes of a bulk job. Returns how many steps they had, if they were stored.
    async fn evaluate(&self, core: &mut Core<'_>, claim: &Claim, job: &Job) -> anyhow::Result<Option<u64>> {
        let (config, began) = (&*claim.config, Instant::now());
        ensure!(
            job.episodes.len() == claim.job.ranks().len(),
            Refusal("the message does not match its job".to_owned())
        );

        let (mut episodes, mut searched, mut precedent) =
            (job.episodes.clone(), Vec::new(), Precedent::default());
        if let Some(search) = config.searching() {
            searched = self.search(core, claim, search, &mut episodes).await?;
        } else if config.measure.reuse {
            precedent = persistently(async || self.store.precedent(claim, &episodes).await).await?;
        }
        let Precedent { mut report, baselines: known, start_nanoseconds } = precedent;
        let new: Vec<_> =
            episodes.iter().filter(|episode| !report.traces.contains_key(&episode.number)).cloned().collect();
        // The first and the last job of a program each measure one baseline.
        let ranks = claim.job.ranks();
        let wanted = [ranks.start == 0, ranks.end == config.episodes].map(|wanted| wanted && known.is_none());
        let (mut baselines, taken_over) = ([None, None], report.states.len().max(1));
        if !new.is_empty() || wanted.contains(&true) {
            self.note(claim, "loading the program").await?;
            let program = self.program(core, claim).await?;
            // A job can grow an engine by some hundreds of mebibytes, so it starts with room to spare.
            core.engine.stop_if_above(self.memory_mib / 2).await;
            report.absorb(match &new[..] {
                [episode] if claim.suspect => {
                    self.rehearse(core.engine, claim, &program, episode).await?;
                    let measure = Measure { reuse: false, ..config.measure.clone() };
                    core.engine.observe(&program, &RunConfig { measure, ..config.clone() }, &new).await?
                }
                _ => core.engine.observe(&program, config, &new).await?,
            });
            self.note(claim, "the baselines -O3 and -Oz").await?;
            baselines = core.engine.baselines(&program, config, wanted).await?;
        }
        let measured = self.conclude(claim, &mut report, wanted, &mut baselines, start_nanoseconds).await?;
        let baselines = known.unwrap_or(measured);
        // The start state is no step's.
        let effort = (report.states.len().saturating_sub(taken_over), began.elapsed());
        persistently(async || {
            self.store.record(claim, (&episodes, &searched), &report, baselines, effort).await
        })
        .await
    }

    /// Makes a report and the `baselines` that were `wanted` ready to be stored, and returns the latter's costs.
    async fn conclude(
        &self,
        claim: &Claim,
        report: &mut Report,
        wanted: [bool; 2],
        baselines: &mut [Option<Measurements>; 2],
        start_nanoseconds: Option<i64>,
    ) -> anyhow::Result<BaselineCosts> {
        let RunConfig { measure, reward, .. } = &*claim.config;
        // A program that could not write its files looks like one that a pass has broken.
        if report.traces.values().any(|trace| trace.failure.is_some())
            || wanted.iter().zip(&*baselines).any(|(wanted, measured)| *wanted && measured.is_none())
        {
            require_room(if measure.runs_program() { measure.limits.output_mib } else { 1 })?;
        }
        self.note(claim, "storing the results").await?;
        persistently(async || {
            let measured = report.states.values_mut().chain(baselines.iter_mut().flatten());
            let timings = measured.filter_map(|measured| measured.runtime.as_mut()).collect();
            self.store.share_timings(claim, timings, start_nanoseconds).await
        })
        .await?;
        let [o3_cost, oz_cost] =
            baselines.each_ref().map(|measured| Some(measured.as_ref()?.cost(*reward)? as i64));
        Ok(BaselineCosts { o3_cost, oz_cost })
    }

    async fn note(&self, claim: &Claim, attempt: &str) -> anyhow::Result<()> {
        if claim.suspect {
            persistently(async || self.store.note_attempt(claim, attempt).await).await?;
            tracing::info!("trying {attempt}");
        }
        Ok(())
    }

    /// Takes a suspect's steps one by one, and tells Postgres of each beforehand.
    async fn rehearse(
        &self,
        engine: &mut Engine,
        claim: &Claim,
        program: &Arc<Program>,
        Episode { number, actions, .. }: &Episode,
    ) -> anyhow::Result<()> {
        let mut walk = Walk::new(program.clone(), &claim.config);
        let actions = actions.iter().map(|action| claim.config.space.actions.get(usize::from(*action)));
        for (step, action) in [None].into_iter().chain(actions).enumerate() {
            let name = action.map_or("the start state", |action| &action.name);
            self.note(claim, &format!("episode {number}, step {step} ({name})")).await?;
            if walk.take(engine, action.cloned().map(ReplayStep::Apply)).await?.is_err() {
                break;
            }
        }
        self.note(claim, &format!("episode {number}")).await
    }

    async fn program(&self, core: &mut Core<'_>, claim: &Claim) -> anyhow::Result<Arc<Program>> {
        let program = match core.programs.extract_if(.., |(place, _)| *place == claim.place()).next() {
            Some((_, program)) if program.id == claim.program() => program,
            _ => Arc::new(persistently(async || self.store.program(claim.program()).await).await?),
        };
        core.programs.truncate(core.engine.capacity() - 1);
        core.programs.insert(0, (claim.place(), program.clone()));
        Ok(program)
    }
}
