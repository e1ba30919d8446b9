//! Evaluates a search's sequences on one program, and keeps the list of them.

use std::borrow::Cow;
use std::sync::Arc;

use phasemill_schema::action::{Action, Space};
use phasemill_schema::config::{Measure, RunConfig};
use phasemill_schema::engine::ReplayStep;
use phasemill_schema::id::StateId;
use phasemill_schema::job::{Episode, Stride};
use phasemill_schema::observation::Observation;
use phasemill_schema::outcome::{Failure, Patch, Report};
use phasemill_schema::program::Program;
use phasemill_schema::search::Tried;

use crate::Engine;

/// A state that did not fail.
#[derive(Clone, Debug)]
pub struct Reached {
    pub cost: u64,
    pub state: StateId,
    /// It has no idle step, and passes no state twice.
    pub way: Vec<Stride>,
}

impl Reached {
    pub fn actions(&self) -> Vec<u16> {
        self.way.iter().map(|stride| stride.action).collect()
    }

    /// The lower, the better.
    pub fn rank(&self) -> (u64, usize) {
        (self.cost, self.way.len())
    }

    /// The first `steps` of its way, and then `actions`.
    pub fn branch(&self, steps: usize, actions: impl Into<Vec<u16>>) -> Episode {
        Episode { past: self.way[..steps].to_vec(), ..Episode::from_start(0, actions.into()) }
    }
}

pub struct Lab<'a> {
    pub engine: &'a mut Engine,
    pub config: &'a RunConfig,
    /// The run's, and then the steps that were made for this program.
    pub space: Cow<'a, Space>,
    pub program: Arc<Program>,
    /// CPU seconds after which a step is given up on. That is a failure only at the run's own limit.
    pub patience: f64,
    /// Every evaluation, on any of the program's inputs.
    pub count: u64,
    memory_mib: u64,
    /// The first time of the start state. Each runtime is a multiple of it.
    scale: Option<u64>,
    log: Vec<Tried>,
}

impl<'a> Lab<'a> {
    pub fn new(
        engine: &'a mut Engine,
        config: &'a RunConfig,
        program: Arc<Program>,
        memory_mib: u64,
    ) -> Self {
        let patience = config.measure.limits.pass_seconds;
        let space = Cow::Borrowed(&config.space);
        Self { engine, config, space, program, patience, count: 0, memory_mib, scale: None, log: Vec::new() }
    }

    pub fn take_log(&mut self) -> Vec<Tried> {
        std::mem::take(&mut self.log)
    }

    /// Makes an action of `pipeline`, unless it is too long for one.
    pub fn add_own(&mut self, pipeline: String) -> Option<u16> {
        self.space.number(&pipeline).or_else(|| {
            let action =
                self.config.space.action(&phasemill_schema::pipeline::parse(&pipeline).ok()?).ok()?;
            let number = i16::try_from(self.space.actions.len()).ok()?;
            self.space.to_mut().actions.push(action);
            Some(number as u16)
        })
    }

    pub fn measure(&self, observe: impl IntoIterator<Item = Observation>) -> Measure {
        let mut measure = Measure { observe: observe.into_iter().collect(), ..self.config.measure.clone() };
        measure.limits.pass_seconds = self.patience;
        measure
    }

    fn read(&mut self, report: &Report, episode: &Episode, cost: Observation) -> Result<Reached, Failure> {
        let (trace, start) = (&report.traces[&episode.number], self.program.module.state);
        self.count += 1;
        if let Some(failure) = &trace.failure {
            return Err(failure.clone());
        }
        let state = trace.states.last().copied().unwrap_or(episode.origin(start));
        let measured = &report.states[&state];
        let cost = match &measured.runtime {
            Some(timing) => {
                (timing.relative * *self.scale.get_or_insert(timing.start_nanoseconds) as f64).round() as u64
            }
            None => measured.cost(cost).expect("the cost was asked for"),
        };
        Ok(Reached { cost, state, way: episode.way(start, trace, trace.states.len()) })
    }

    /// Like [`Self::read`], and adds the evaluation to the list.
    fn note(&mut self, report: &Report, episode: &Episode, observation: Observation) -> Option<Reached> {
        let result = self.read(report, episode, observation);
        let steps = episode.past.len() + report.traces[&episode.number].states.len() + 1;
        let actions = (0..steps).map_while(|step| episode.action(step)).collect();
        let is_impatience = |failure: &Failure| {
            failure.detail.ends_with(" s of CPU") && self.patience < self.config.measure.limits.pass_seconds
        };
        if !result.as_ref().is_err_and(is_impatience) {
            let outcome = result.as_ref().map(|reached| (reached.state, reached.cost)).map_err(Clone::clone);
            self.log.push(Tried { actions, observation, outcome });
        }
        result.ok()
    }

    /// The reward's cost after each of `episodes`. If the run executes the program at all, so does this.
    pub async fn batch(&mut self, mut episodes: Vec<Episode>) -> anyhow::Result<Vec<Option<Reached>>> {
        let RunConfig { reward, space, measure, .. } = self.config;
        let check = (measure.runs_program() && !reward.runs_program()).then_some(Observation::Executed);
        let measure = self.measure(check.into_iter().chain([*reward]));
        (0..).zip(&mut episodes).for_each(|(number, episode)| episode.number = number);
        self.engine.stop_if_above(self.memory_mib).await;
        let report = self.engine.evaluate(&self.program, &space.actions, &measure, &episodes).await?;
        Ok(episodes.iter().map(|episode| self.note(&report, episode, *reward)).collect())
    }

    /// Measures only the last state of `episode`.
    pub async fn end(&mut self, episode: &Episode, cost: Observation) -> anyhow::Result<Option<Reached>> {
        let (actions, measure) = (&self.space.actions, self.measure([cost]));
        self.engine.stop_if_above(self.memory_mib).await;
        let report = self.engine.evaluate_end(&self.program, actions, &measure, episode).await?;
        Ok(self.note(&report, episode, cost))
    }

    /// Like [`Self::end`], in another engine, so that this one's memo lasts, and on any of the program's inputs.
    pub async fn aside(
        &mut self,
        engine: &mut Engine,
        input: &Arc<Program>,
        actions: &[u16],
        cost: Observation,
    ) -> anyhow::Result<Option<Reached>> {
        let (episode, measure) = (Episode::from_start(0, actions.to_vec()), self.measure([cost]));
        let steps = actions.iter().map(|action| &self.space.actions[usize::from(*action)]);
        if !Arc::ptr_eq(input, &self.program) && steps.clone().any(Action::needs_profile) {
            return self
                .transplant(engine, input, steps.cloned().map(ReplayStep::Apply).collect(), cost)
                .await;
        }
        let report = engine.evaluate_end(input, &self.space.actions, &measure, &episode).await?;
        if Arc::ptr_eq(input, &self.program) {
            return Ok(self.note(&report, &episode, cost));
        }
        Ok(self.read(&report, &episode, cost).ok())
    }

    /// Measures on `input` the code that `steps` make of the program itself. Steps that were taken on `input`
    /// would go by its own profile, and so never show a guess that fails.
    async fn transplant(
        &mut self,
        engine: &mut Engine,
        input: &Arc<Program>,
        steps: Vec<ReplayStep>,
        cost: Observation,
    ) -> anyhow::Result<Option<Reached>> {
        let Ok(built) = engine.replay(&self.program, steps, self.measure([]), None).await? else {
            return Ok(None);
        };
        let patches = vec![Patch { function: None, bytes: built.module.bitcode }];
        let past = vec![Stride { action: 0, state: built.module.state, patches }];
        let (episode, stand_in) =
            (Episode { past, ..Episode::from_start(0, Vec::new()) }, Action::llvm("verify"));
        let actions = [Action { deterministic: false, ..stand_in }];
        let report = engine.evaluate_end(input, &actions, &self.measure([cost]), &episode).await?;
        Ok(self.read(&report, &episode, cost).ok())
    }
}
