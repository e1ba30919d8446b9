//! `run`, `wait` and `resume`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail, ensure};
use phasemill_corpus::Options;
use phasemill_schema::action::Baselines;
use phasemill_schema::config::{Policy, RunConfig};
use phasemill_services::private::Server;
use phasemill_services::store::{Member, NoSuchRun, ProcessId, Progress, Store, is_passing};
use phasemill_worker::Engine;

use super::config::{Version, derive};
use super::{dry_run, require_runnable, summary, tune};
use crate::args::{RunArgs, WaitArgs, Workers};
use crate::import::{Imported, Importer};
use crate::output::print_line;
use crate::progress::Bar;
use crate::selection::Selection;
use crate::site::Site;
use crate::workforce::{Engines, Workforce};
use crate::{Interrupted, interruptible, interruptible_with};

/// The least time between two looks at a run, however fast its jobs end.
const GLANCE: Duration = Duration::from_millis(20);

/// What a command in local mode works on its run with.
struct Own {
    coordinator: ProcessId,
    workers: (Workers, Engines),
}

/// How a run is started.
pub struct Launch<'a> {
    pub name: Option<&'a str>,
    pub detach: bool,
    pub workers: Workers,
    pub selection: &'a Selection,
}

/// A run that has finished, and what this command saw of it.
pub struct Ended {
    pub last: Progress,
    steps: i64,
    elapsed: Duration,
}

impl Launch<'_> {
    /// Checks all else that can be checked before the run exists, and imports its programs.
    pub async fn import(
        &self,
        programs: &[PathBuf],
        options: Options,
        config: &RunConfig,
        site: &mut Site,
        engines: &mut Engines,
    ) -> anyhow::Result<(Store, Imported)> {
        let store = site.store().await?;
        store.check_name_is_free(self.name).await?;
        if self.detach && config.policy != Policy::Agent && !site.is_cluster() {
            ensure!(
                store.capacity().await?.coordinators > 0,
                "--detach needs a cluster, or `phasemill up` to be running"
            );
        }
        let importer = Importer {
            store: &store,
            options,
            limits: config.measure.limits,
            reuse: config.measure.reuse,
            patient: config.measure.runs_program()
                || config.tuning().is_some()
                || config.profiles()
                || self.selection.needs_trials(),
            adding: None,
        };
        let mut imported = importer.import(programs, engines).await?;
        self.selection.apply(&store, &mut imported.programs).await?;
        require_runnable(
            &config.measure,
            imported.programs.iter().map(|program| (&*program.name, program.not_runnable.as_ref())),
        )?;
        let imported = derive(&store, &config.measure, imported, engines).await?;
        Ok((store, imported))
    }

    /// Creates the run, and follows it unless it is detached.
    pub async fn start(
        &self,
        site: &mut Site,
        store: &Store,
        config: &RunConfig,
        programs: &[Member],
        tests: &[bool],
        mut engines: Engines,
    ) -> anyhow::Result<Option<Ended>> {
        let coordinator = (!site.is_cluster() && !self.detach).then(ProcessId::random);
        let name = store.create_run(self.name, config, (programs, tests), coordinator).await?;
        let own = match coordinator {
            Some(coordinator) => Some(Own { coordinator, workers: (self.workers, engines) }),
            None => {
                engines.stop().await;
                None
            }
        };
        if self.detach {
            print_line(&name).map(|()| None)
        } else {
            follow(site, store, &name, own).await.map(Some)
        }
    }
}

impl Ended {
    async fn print(&self, store: &Store, skipped: usize) -> anyhow::Result<()> {
        match self.last.config.tuning() {
            Some(_) => tune::report::print(store, &self.last, &Default::default(), skipped).await,
            None => summary::print(store, &self.last, self.steps, self.elapsed, skipped).await,
        }
    }
}

pub async fn run(args: RunArgs, site: &mut Site) -> anyhow::Result<()> {
    let mut engines = Engines::new(args.workers.count());
    let for_agents = args.policy == Policy::Agent;
    ensure!(!(for_agents && args.dry_run), "--dry-run cannot tell what agents will do");
    let config = interruptible(config(&args, site, &mut engines.0[0])).await?;
    ensure!(!(config.searching().is_some() && args.dry_run), "--dry-run cannot tell what a search will do");
    let launch = Launch {
        name: args.name.as_deref(),
        detach: args.detach || for_agents,
        workers: args.workers,
        selection: &args.selection,
    };
    let options = args.measuring.build.options()?;
    let (store, imported) =
        interruptible(launch.import(&args.programs, options, &config, site, &mut engines)).await?;
    if args.dry_run {
        engines.stop().await;
        return interruptible(dry_run::print(&store, &config, &imported.programs)).await;
    }
    match launch.start(site, &store, &config, &imported.programs, &[], engines).await? {
        Some(ended) => ended.print(&store, imported.skipped).await,
        None => Ok(()),
    }
}

async fn config(args: &RunArgs, site: &mut Site, engine: &mut Engine) -> anyhow::Result<RunConfig> {
    let space = crate::pipelines::space(&args.measuring.space, engine).await?;
    let settings = args.measuring.editing.settings(Version::Current, &space, site, engine).await?;
    let mut config = RunConfig {
        episodes: 0,
        length: args.length,
        seed: args.seed,
        policy: args.policy,
        without: crate::policies::names(&args.without),
        reward: args.reward,
        measure: args.measuring.measure(settings, args.reward),
        space,
        baselines: Baselines::default(),
        search: None,
        winners_only: false,
    };
    args.policies.apply(&mut config, args.episodes, engine).await?;
    config.check()?;
    Ok(config)
}

pub async fn wait(WaitArgs { run, workers }: WaitArgs, site: &mut Site, resume: bool) -> anyhow::Result<()> {
    let store = site.store().await?;
    let progress = store.progress(&run).await?;
    if resume {
        store.resume(progress.key).await?;
    }
    if progress.config.policy == Policy::Agent {
        ensure!(resume, "a run for agents has no end to wait for; `phasemill cancel` closes it");
        return Ok(());
    }
    let own = (!site.is_cluster())
        .then(|| Own { coordinator: ProcessId::random(), workers: (workers, Engines::new(workers.count())) });
    let (theirs, ours) = (&progress.toolchain, store.toolchain().to_string());
    let stuck = own.is_some() && progress.episodes_done < progress.episodes && *theirs != ours;
    ensure!(!stuck, "that run was started with {theirs}, and cannot go on with {ours}");
    follow(site, &store, &run, own).await?.print(&store, 0).await
}

/// Shows progress until the run is no longer running.
async fn watch(site: &mut Site, store: &Store, first: &Progress) -> anyhow::Result<Progress> {
    let (unit, each) = first.config.searching().map_or(("steps", first.config.length), |_| ("searches", 1));
    let steps = |episodes: i64| episodes as u64 * u64::from(each);
    let bar = Bar::resumed(&first.name, unit, steps(first.episodes_done), steps(first.episodes));
    let (mut changes, mut shown, mut quiet_since) = (store.changes(), first.episodes_done, Instant::now());
    loop {
        match store.progress(&first.name).await {
            Ok(progress) if !progress.is_running() => return Ok(progress),
            Ok(progress) => {
                bar.advance(steps(progress.episodes_done - shown));
                shown = progress.episodes_done;
            }
            Err(error) if is_passing(&error) => {
                tracing::warn!("cannot reach Postgres: {error}");
                // This starts a private server again, or else says why that cannot be done.
                if !site.is_cluster() {
                    site.join(Server::Postgres)?;
                }
            }
            Err(error) => return Err(error),
        }
        if site.is_cluster() && quiet_since.elapsed() > Duration::from_secs(3) {
            quiet_since = Instant::now();
            match store.capacity().await {
                Ok(live) if live.coordinators == 0 => bar.note("waiting for a coordinator to start"),
                Ok(live) if live.workers == 0 => bar.note("waiting for a worker to start"),
                _ => {}
            }
        }
        tokio::join!(changes.wait(Duration::from_secs(1)), tokio::time::sleep(GLANCE));
    }
}

async fn follow(site: &mut Site, store: &Store, name: &str, own: Option<Own>) -> anyhow::Result<Ended> {
    let (first, began) = (store.progress(name).await?, Instant::now());
    let quoted = shlex::try_quote(name)?;
    let advice = match own {
        Some(_) => format!("; what was stored is kept, and `phasemill resume {quoted}` goes on from there"),
        None => format!("; the run goes on, and `phasemill wait {quoted}` follows it"),
    };
    let end = interruptible_with(&advice, watch(site, store, &first));
    let (coordinator, workers) = own.map(|own| (own.coordinator, own.workers)).unzip();
    let last =
        Workforce { coordinator, workers, broker: None, only: Some(first.key) }.work_until(store, end).await;
    let last = match last {
        Err(error) if !error.is::<Interrupted>() && !error.is::<NoSuchRun>() => {
            return Err(anyhow!("{error:#}{advice}"));
        }
        last => last?,
    };
    match &*last.status {
        "parked" => bail!(
            "the run is parked after {} of {} episodes: {}\nMend that, and `phasemill resume {quoted}` goes on.",
            last.episodes_done,
            last.episodes,
            last.error.unwrap_or_default()
        ),
        "cancelled" => bail!("the run was cancelled; `phasemill resume {quoted}` goes on with it"),
        "deleting" => {
            bail!("the run is being deleted; if that was interrupted, repeat `phasemill delete {quoted}`")
        }
        _ => {}
    }
    Ok(Ended { steps: last.steps_done - first.steps_done, elapsed: began.elapsed(), last })
}
