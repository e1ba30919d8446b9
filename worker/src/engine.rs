//! Gets results out of engine children, whatever happens to them.
//!
//! A failure counts only once it has been seen in two processes. A death is pinned on the attempt that was
//! under way; after the second, the next child is told to fail that attempt without making it.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{anyhow, bail};
use phasemill_schema::Toolchain;
use phasemill_schema::action::Action;
use phasemill_schema::activity::{Attempt, Stage};
use phasemill_schema::config::{Limits, Measure, RunConfig};
use phasemill_schema::engine::{
    Evaluation, Fatal, Format, Replay, ReplayStep, Replayed, Request, Response, Route, Slot,
};
use phasemill_schema::job::Episode;
use phasemill_schema::observation::{Measurements, Observation};
use phasemill_schema::outcome::{Failure, Report};
use phasemill_schema::program::{Draft, Loaded, Program, Standing};
use phasemill_schema::search::{Ordered, Ordering};

use crate::child::{Child, Death};

/// How many programs an engine keeps open for agents, who tend to pick one at random for each episode.
const AGENTS_PROGRAMS: usize = 64;

/// One core's engine. Its process starts when it is first needed, and again after each death.
#[derive(Default)]
pub struct Engine {
    child: Option<Child>,
    /// The programs that the child has, the last used first.
    open: Vec<(Slot, Arc<Program>)>,
    role: Role,
    /// The CPU seconds of the children that have gone.
    spent: f64,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Role {
    #[default]
    Plain,
    /// It gives way to the engines that serve agents.
    Background,
    Agents,
}

/// The engine understood the request, and said no.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

#[derive(Default)]
struct Suspects {
    once: HashSet<Attempt>,
    fatal: Fatal,
}

impl Suspects {
    fn note(&mut self, Death { attempt, failure }: Death) -> anyhow::Result<()> {
        if self.once.insert(attempt) {
            return Ok(());
        } else if attempt.stage == Stage::Other {
            bail!("an engine keeps failing between steps: {}", failure.detail);
        }
        self.fatal.push((attempt, failure));
        Ok(())
    }
}

impl Engine {
    pub fn for_agents() -> Self {
        Self { role: Role::Agents, ..Self::default() }
    }

    /// For bulk work beside agents'.
    pub fn in_background() -> Self {
        Self { role: Role::Background, ..Self::default() }
    }

    /// Another engine, with the same priority.
    pub(crate) fn sibling(&self) -> Self {
        Self { role: self.role, ..Self::default() }
    }

    /// What all its children have used, with the programs that they ran.
    pub(crate) fn cpu_seconds(&mut self) -> f64 {
        self.spent + self.child.as_mut().map_or(0.0, Child::cpu_seconds)
    }

    /// How many programs it keeps open.
    pub(crate) fn capacity(&self) -> usize {
        if self.role == Role::Agents { AGENTS_PROGRAMS } else { 1 }
    }

    pub async fn stop(&mut self) {
        self.open.clear();
        self.spent = self.cpu_seconds();
        if let Some(child) = self.child.take() {
            child.stop().await;
        }
    }

    /// An LLVM context only grows, so a large child is replaced between jobs.
    pub async fn stop_if_above(&mut self, mib: u64) {
        if self.child.as_ref().is_some_and(|child| child.resident_mib() > mib) {
            self.stop().await;
        }
    }

    /// Partial reports go to `report`. If the future is dropped, the child is killed.
    async fn ask(
        &mut self,
        request: &Request,
        limits: &Limits,
        report: &mut Report,
    ) -> anyhow::Result<Result<Response, Death>> {
        let open = std::mem::take(&mut self.open);
        let mut child = self.child.take().map_or_else(|| Child::start(self.role == Role::Background), Ok)?;
        child.send(request).await;
        loop {
            match child.receive(limits).await? {
                Ok(Response::Partial(partial)) => report.absorb(partial),
                Ok(response) => {
                    (self.child, self.open) = (Some(child), open);
                    return match response {
                        Response::Refused(reason) => Err(Refusal(reason).into()),
                        response => Ok(Ok(response)),
                    };
                }
                Err(death) => {
                    self.spent += child.cpu_seconds();
                    return Ok(Err(death));
                }
            }
        }
    }

    /// For requests that have no steps to blame: a second death is a refusal.
    async fn ask_twice(&mut self, request: &Request, limits: &Limits) -> anyhow::Result<Response> {
        if let Ok(response) = self.ask(request, limits, &mut Report::default()).await? {
            return Ok(response);
        }
        let answer = self.ask(request, limits, &mut Report::default()).await?;
        Ok(answer.map_err(|death| Refusal(format!("LLVM failed on it: {}", death.failure.detail)))?)
    }

    async fn open(&mut self, program: &Arc<Program>, limits: &Limits) -> anyhow::Result<Slot> {
        let slot = match self.open.iter().position(|(_, open)| Arc::ptr_eq(open, program)) {
            Some(place) => self.open.remove(place).0,
            None => {
                self.open.truncate(self.capacity() - 1);
                let slot =
                    (0..).find(|slot| self.open.iter().all(|(taken, _)| taken != slot)).unwrap_or_default();
                self.ask_twice(&Request::Open(slot, program.clone()), limits).await?;
                slot
            }
        };
        self.open.insert(0, (slot, program.clone()));
        Ok(slot)
    }

    /// Fails with a [`Refusal`] if LLVM does not know the action's pipeline.
    pub async fn check(&mut self, action: &Action) -> anyhow::Result<()> {
        self.ask_twice(&Request::Check(action.clone()), &Limits::default()).await.map(drop)
    }

    /// Makes a program of `draft`, without running it. Fails with a [`Refusal`] if its IR is bad.
    pub async fn load(
        &mut self,
        draft: &mut Draft,
        toolchain: &Toolchain,
        limits: &Limits,
    ) -> anyhow::Result<Program> {
        let request = Request::Load(std::mem::take(&mut draft.modules), draft.architecture);
        let Response::Loaded(loaded) = self.ask_twice(&request, limits).await? else {
            bail!("an engine answered out of turn")
        };
        Ok(Program::new(loaded, draft, toolchain))
    }

    /// Each function of `program` by name, as a module of its own or with the reason why it cannot be one.
    pub async fn split(
        &mut self,
        program: &Program,
        limits: &Limits,
    ) -> anyhow::Result<Vec<(String, Result<Loaded, String>)>> {
        match self.ask_twice(&Request::Split(program.module.bitcode.clone()), limits).await? {
            Response::Split(functions) => Ok(functions),
            _ => bail!("an engine answered out of turn"),
        }
    }

    /// Finds out what a program that was loaded from `draft` does, or why it cannot run. Unless `patient`,
    /// one that runs for long stays untried.
    pub async fn trial(
        &mut self,
        program: &mut Program,
        draft: Draft,
        limits: Limits,
        patient: bool,
    ) -> anyhow::Result<()> {
        if draft.obstacle.is_some() {
            return Ok(());
        }
        let (bitcode, inputs) = (program.module.bitcode.clone(), program.inputs.clone());
        let request = Request::Trial { bitcode, inputs, expected: draft.expected, limits, patient };
        program.standing = match self.ask_twice(&request, &limits).await {
            Ok(Response::Tried(reference)) => reference.map_or(Standing::Untried, Standing::Runnable),
            Ok(_) => bail!("an engine answered out of turn"),
            Err(error) => Standing::NotRunnable(error.downcast::<Refusal>()?.0.replace('\0', "")),
        };
        // On a full disk, the verdict would be the disk's and not the program's.
        crate::folder::require_room(program.standing.obstacle().map_or(1, |_| limits.output_mib))
    }

    /// Evaluates `episodes`, and reports on every one.
    pub async fn evaluate(
        &mut self,
        program: &Arc<Program>,
        actions: &[Action],
        measure: &Measure,
        episodes: &[Episode],
    ) -> anyhow::Result<Report> {
        self.evaluate_by(Route::Modules, program, actions, measure, episodes).await
    }

    /// Evaluates `episode` on whole modules, and measures only the state at which it ends.
    pub(crate) async fn evaluate_end(
        &mut self,
        program: &Arc<Program>,
        actions: &[Action],
        measure: &Measure,
        episode: &Episode,
    ) -> anyhow::Result<Report> {
        self.evaluate_by(Route::Ends, program, actions, measure, std::slice::from_ref(episode)).await
    }

    /// `route` takes what the fast path does not.
    async fn evaluate_by(
        &mut self,
        route: Route,
        program: &Arc<Program>,
        actions: &[Action],
        measure: &Measure,
        episodes: &[Episode],
    ) -> anyhow::Result<Report> {
        let request = |slot, route, episodes: &[Episode], fatal: &Fatal| {
            let (actions, episodes, measure, fatal) =
                (actions.to_vec(), episodes.to_vec(), measure.clone(), fatal.clone());
            Request::Evaluate(slot, Evaluation { route, actions, episodes, measure, fatal })
        };
        let mut report = Report::default();
        let mut quick = if measure.reuse && route != Route::Ends { episodes.to_vec() } else { Vec::new() };
        while !quick.is_empty() {
            let slot = self.open(program, &measure.limits).await?;
            match self
                .ask(&request(slot, Route::Functions, &quick, &Fatal::new()), &measure.limits, &mut report)
                .await?
            {
                // The fast path cannot tell which episodes a death concerns, but it knows the action.
                Err(Death { attempt: Attempt { stage: Stage::Pass, action, .. }, .. }) => {
                    quick.retain(|episode| {
                        (0..).map_while(|step| episode.action(step)).all(|other| other != action)
                    });
                }
                _ => break,
            }
        }

        let mut slow: Vec<_> =
            episodes.iter().filter(|episode| !report.traces.contains_key(&episode.number)).cloned().collect();
        tracing::debug!(episodes = episodes.len(), reference = slow.len(), "evaluating");
        let (mut suspects, mut failed_once) = (Suspects::default(), HashSet::new());
        while !slow.is_empty() {
            let slot = self.open(program, &measure.limits).await?;
            let mut round = Report::default();
            let answer =
                self.ask(&request(slot, route, &slow, &suspects.fatal), &measure.limits, &mut round).await?;
            answer.err().map_or(Ok(()), |death| suspects.note(death))?;
            // The episode that was under way comes first next time, so it meets a process that is new.
            slow.sort_by_key(|episode| round.traces.contains_key(&episode.number));
            round.traces.retain(|number, trace| trace.failure.is_none() || !failed_once.insert(*number));
            slow.retain(|episode| !round.traces.contains_key(&episode.number));
            report.absorb(round);
            if !slow.is_empty() {
                self.stop().await;
            }
        }
        Ok(report)
    }

    /// Evaluates episodes of a run, with every observation that it asks for.
    pub async fn observe(
        &mut self,
        program: &Arc<Program>,
        config: &RunConfig,
        episodes: &[Episode],
    ) -> anyhow::Result<Report> {
        let (actions, measure) = (&config.space.actions, &config.measure);
        let mut report = self.evaluate(program, actions, measure, episodes).await?;
        if measure.wants(Observation::Probe) {
            self.probe(program, actions, measure, episodes, &mut report).await?;
        }
        Ok(report)
    }

    /// Measures the reward's cost after -O3 and after -Oz, where `wanted` and where that does not fail.
    pub async fn baselines(
        &mut self,
        program: &Arc<Program>,
        config: &RunConfig,
        wanted: [bool; 2],
    ) -> anyhow::Result<[Option<Measurements>; 2]> {
        let mut measured = [None, None];
        for (place, action) in [&config.baselines.o3, &config.baselines.oz]
            .into_iter()
            .enumerate()
            .filter(|(place, _)| wanted[*place])
        {
            measured[place] = self.baseline(program, config, action).await?;
        }
        Ok(measured)
    }

    pub(crate) async fn baseline(
        &mut self,
        program: &Arc<Program>,
        config: &RunConfig,
        action: &Action,
    ) -> anyhow::Result<Option<Measurements>> {
        let setup = config.measure.setup.clone();
        let measure = Measure { setup, ..Measure::plain([config.reward], config.measure.limits) };
        let replayed = self.replay(program, vec![ReplayStep::Apply(action.clone())], measure, None).await?;
        Ok(replayed.and_then(|replayed| replayed.measurements).ok())
    }

    /// Takes one turn of a search for orders from the start of `program`. If the child dies, this says of what.
    pub(crate) async fn order(
        &mut self,
        program: &Arc<Program>,
        ordering: &Ordering,
        limits: &Limits,
    ) -> anyhow::Result<Result<Option<Ordered>, Attempt>> {
        let request = Request::Order(self.open(program, limits).await?, ordering.clone());
        match self.ask(&request, limits, &mut Report::default()).await? {
            Ok(Response::Ordered(ordered)) => Ok(Ok(ordered)),
            Ok(_) => bail!("an engine answered out of turn"),
            Err(death) => Ok(Err(death.attempt)),
        }
    }

    /// Takes `steps` on the reference path, and measures the state that they lead to.
    pub async fn replay(
        &mut self,
        program: &Arc<Program>,
        steps: Vec<ReplayStep>,
        measure: Measure,
        emit: Option<Format>,
    ) -> anyhow::Result<Result<Replayed, Failure>> {
        let (mut suspects, mut failed_once) = (Suspects::default(), false);
        loop {
            let slot = self.open(program, &measure.limits).await?;
            let replay = Replay {
                steps: steps.clone(),
                measure: measure.clone(),
                emit,
                fatal: suspects.fatal.clone(),
            };
            match self.ask(&Request::Replay(slot, replay), &measure.limits, &mut Report::default()).await? {
                Ok(Response::Replayed(result)) => {
                    let failed = !result.as_ref().is_ok_and(|replayed| replayed.measurements.is_ok());
                    if !failed || std::mem::replace(&mut failed_once, true) {
                        return Ok(result.map(|replayed| *replayed));
                    }
                    self.stop().await;
                }
                Ok(_) => return Err(anyhow!("an engine answered out of turn")),
                Err(death) => suspects.note(death)?,
            }
        }
    }
}
