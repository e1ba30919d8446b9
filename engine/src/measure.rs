//! Gathers a state's observations, on either path, and measures whole modules for the reference path.

use std::sync::Arc;

use phasemill_schema::activity::{Attempt, Stage};
use phasemill_schema::architecture::Architecture;
use phasemill_schema::config::Measure;
use phasemill_schema::observation::{Measurements, Observation, Size, Timing};
use phasemill_schema::program::Program;

use crate::counted::{Counts, Runner, require_host};
use crate::features::Features;
use crate::llvm::{Module, Passes};
use crate::reference::State;
use crate::size::Sizer;
use crate::timing::Timer;
use crate::transform::Tools;
use crate::wasm::Calls;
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
        function_cycles: counts(Observation::FunctionCycles).map(|counts| counts.function_cycles.clone()),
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
        guards: counts(Observation::Guards).map(|counts| counts.guards),
        ..costs
    }
}

/// Measures whole modules of one program.
pub struct Meter {
    program: Arc<Program>,
    pub measure: Measure,
    pub tools: Tools,
    sizer: Sizer,
    timer: Option<Timer>,
    /// What its WebAssembly has to do, if that can be checked.
    calls: Option<Calls>,
}

fn build(state: &State) -> Attempt {
    Attempt { stage: Stage::Build, state: state.id, action: 0 }
}

impl Meter {
    pub fn new(program: Arc<Program>, measure: Measure, start: &State) -> anyhow::Result<Self> {
        let wasm = (start.architecture == Architecture::Wasm32).then(|| start.module()).transpose()?;
        Ok(Self {
            tools: Tools {
                passes: Passes::new(start.architecture),
                runner: Runner::new(program.clone(), &measure),
            },
            program,
            sizer: Sizer::new(measure.setup.level),
            measure,
            timer: None,
            calls: wasm.as_ref().and_then(Calls::of),
        })
    }

    /// The state after the finish, if there is one.
    pub fn finish(&mut self, watch: &Watch, state: &State) -> anyhow::Result<Option<State>> {
        (0..).zip(&self.measure.finish).try_fold(None, |last: Option<State>, (number, action)| {
            let state = last.as_ref().unwrap_or(state);
            let attempt = Attempt { stage: Stage::Finish, state: state.id, action: number };
            watch.attempt(attempt, || Ok(Some(state.apply(&mut self.tools, action)?)))
        })
    }

    /// Runs `state` if one of `needs` is observed.
    fn counts(
        &mut self,
        watch: &Watch,
        state: &State,
        needs: &[Observation],
    ) -> anyhow::Result<Option<Counts>> {
        if !needs.iter().any(|need| self.measure.wants(*need)) {
            return Ok(None);
        }
        let executor = self.tools.runner.executor()?;
        watch.attempt(build(state), || executor.load(state.module()?))?;
        Ok(Some(executor.run(self.measure.is_by_function())?.counts))
    }

    /// The object file that `text-size` is measured on.
    pub fn object(&mut self, watch: &Watch, state: &State) -> anyhow::Result<Vec<u8>> {
        watch.attempt(build(state), || Ok(self.sizer.object(state.module()?)?))
    }

    fn size(&mut self, module: Module) -> anyhow::Result<Size> {
        let Some(calls) = &self.calls else { return self.sizer.module(module) };
        Calls::expose(&module);
        let object = self.sizer.object(module)?;
        calls.check(&object)?;
        crate::wasm::size(&object)
    }

    fn time(&mut self, state: &State) -> anyhow::Result<Timing> {
        let timer = match &mut self.timer {
            Some(timer) => timer,
            vacant => {
                require_host(&self.measure.setup)?;
                let start = Module::read(&self.program.module.bitcode)?;
                vacant.insert(Timer::new(&self.program, &self.measure, start)?)
            }
        };
        timer.time(state.module()?)
    }

    pub fn costs(&mut self, watch: &Watch, state: &State) -> anyhow::Result<(Measurements, Option<Counts>)> {
        let counts = self.counts(
            watch,
            state,
            &[Observation::Executed, Observation::EstCycles, Observation::FunctionCycles],
        )?;
        let size = self.measure.wants(Observation::TextSize);
        let size = size.then(|| watch.attempt(build(state), || self.size(state.module()?))).transpose()?;
        let runtime = self.measure.wants(Observation::Runtime);
        let runtime = runtime.then(|| watch.attempt(build(state), || self.time(state))).transpose()?;
        Ok((Measurements { runtime, ..costs(&self.measure, &state.features, size, counts.as_ref()) }, counts))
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
            None => self.counts(
                watch,
                state,
                &[Observation::Profile, Observation::FunctionProfile, Observation::Guards],
            )?,
            known => known,
        };
        Ok(with_features(costs, &self.measure, &state.features, counts.as_ref()))
    }
}
