//! Gathers a state's observations, on either path, and measures whole modules for the reference path.

use std::sync::Arc;

use anyhow::anyhow;
use phasemill_schema::activity::{Attempt, Stage};
use phasemill_schema::config::Measure;
use phasemill_schema::observation::{Measurements, Observation, Size};
use phasemill_schema::program::Program;

use crate::counted::{Counts, Executor, Terms};
use crate::features::Features;
use crate::llvm::Passes;
use crate::reference::State;
use crate::size::Sizer;
use crate::watch::Watch;

/// The costs that `measure` asks for.
pub fn costs(
    measure: &Measure,
    features: &Features,
    size: Option<Size>,
    counts: Option<&Counts>,
) -> Measurements {
    let counts = |observation| counts.filter(|_| measure.wants(observation));
    Measurements {
        ir_count: features.ir_count(),
        size,
        executed: counts(Observation::Executed).map(|counts| counts.executed),
        est_cycles: counts(Observation::EstCycles).map(|counts| counts.cycles),
        ..Measurements::default()
    }
}

/// `costs` with the features that `measure` asks for.
pub fn with_features(
    costs: Measurements,
    measure: &Measure,
    features: &Features,
    counts: Option<&Counts>,
) -> Measurements {
    let counts = |observation| counts.filter(|_| measure.wants(observation));
    Measurements {
        autophase: measure.wants(Observation::Autophase).then(|| features.autophase()),
        instcount: measure.wants(Observation::Instcount).then(|| features.instcount()),
        profile: counts(Observation::Profile).map(|counts| counts.profile.clone()),
        function_profile: counts(Observation::FunctionProfile).map(|counts| counts.functions.clone()),
        ..costs
    }
}

pub fn executor(program: &Program, measure: &Measure) -> anyhow::Result<Executor> {
    let reference =
        program.reference.as_ref().map_err(|reason| anyhow!("the program is not runnable: {reason}"))?;
    let terms = Terms {
        hot_functions: reference.hot_functions.clone(),
        time_limit: reference.time_limit(&measure.limits),
        behaviour: Some(reference.behaviour.clone()),
    };
    Executor::new(&program.inputs, measure.limits, terms)
}

/// Measures whole modules of one program.
pub struct Meter {
    pub program: Arc<Program>,
    pub measure: Measure,
    pub passes: Passes,
    pub sizer: Sizer,
    executor: Option<Executor>,
}

fn build(state: &State) -> Attempt {
    Attempt { stage: Stage::Build, state: state.id, action: 0 }
}

impl Meter {
    pub fn new(program: Arc<Program>, measure: Measure) -> Self {
        Self { program, measure, passes: Passes::default(), sizer: Sizer::default(), executor: None }
    }

    /// The state after the finish, if there is one.
    pub fn finish(&self, watch: &Watch, state: &State) -> anyhow::Result<Option<State>> {
        (0..).zip(&self.measure.finish).try_fold(None, |last: Option<State>, (number, action)| {
            let state = last.as_ref().unwrap_or(state);
            let attempt = Attempt { stage: Stage::Finish, state: state.id, action: number };
            watch.attempt(attempt, || Ok(Some(state.apply(&self.passes, action)?)))
        })
    }

    /// Runs `state` if one of `needs` is observed.
    fn counts(
        &mut self,
        watch: &Watch,
        state: &State,
        needs: [Observation; 2],
    ) -> anyhow::Result<Option<Counts>> {
        if !needs.iter().any(|need| self.measure.wants(*need)) {
            return Ok(None);
        }
        let executor = match &mut self.executor {
            Some(executor) => executor,
            vacant => vacant.insert(executor(&self.program, &self.measure)?),
        };
        watch.attempt(build(state), || executor.load(state.module()?))?;
        Ok(Some(executor.run(|_| None, self.measure.wants(Observation::FunctionProfile))?.counts))
    }

    pub fn costs(&mut self, watch: &Watch, state: &State) -> anyhow::Result<(Measurements, Option<Counts>)> {
        let counts = self.counts(watch, state, [Observation::Executed, Observation::EstCycles])?;
        let size = self.measure.wants(Observation::TextSize);
        let size =
            size.then(|| watch.attempt(build(state), || self.sizer.module(state.module()?))).transpose()?;
        Ok((costs(&self.measure, &state.features, size, counts.as_ref()), counts))
    }

    /// Adds the features of `state` to `costs`. `counts` are the state's own, if it has already run.
    pub fn features(
        &mut self,
        watch: &Watch,
        state: &State,
        costs: Measurements,
        counts: Option<Counts>,
    ) -> anyhow::Result<Measurements> {
        let counts = match counts {
            None => self.counts(watch, state, [Observation::Profile, Observation::FunctionProfile])?,
            known => known,
        };
        Ok(with_features(costs, &self.measure, &state.features, counts.as_ref()))
    }
}
