//! Takes an episode one step at a time on the reference path, each from the module that the last one gave.

use std::sync::Arc;

use phasemill_schema::config::{Measure, RunConfig};
use phasemill_schema::engine::{ReplayStep, Replayed};
use phasemill_schema::id::StateId;
use phasemill_schema::observation::{Measurements, Observation};
use phasemill_schema::outcome::Failure;
use phasemill_schema::program::Program;

use crate::Engine;

pub struct Walk<'a> {
    /// The program, with the state that has been reached as its module.
    program: Arc<Program>,
    config: &'a RunConfig,
    measure: Measure,
}

impl<'a> Walk<'a> {
    /// It reuses nothing, and makes every observation of `config` but `runtime`, which never repeats.
    pub fn new(program: Arc<Program>, config: &'a RunConfig) -> Self {
        let mut measure = Measure { reuse: false, ..config.measure.clone() };
        measure.observe.remove(&Observation::Runtime);
        Self { program, config, measure }
    }

    /// Takes `step`, or with none stays where it is, and measures the state.
    pub async fn take(
        &mut self,
        engine: &mut Engine,
        step: Option<ReplayStep>,
    ) -> anyhow::Result<Result<(StateId, Measurements), Failure>> {
        let replayed = engine.replay(&self.program, Vec::from_iter(step), self.measure.clone(), None).await?;
        let (module, mut measured) = match replayed {
            Ok(Replayed { module, measurements: Ok(measured), .. }) => (module, measured),
            Ok(Replayed { measurements: Err(failure), .. }) | Err(failure) => return Ok(Err(failure)),
        };
        if self.measure.wants(Observation::Probe) {
            measured.probe =
                engine.probe_module(module.clone(), &self.config.space.actions, &self.measure).await?;
        }
        let state = module.state;
        if state != self.program.module.state {
            self.program = Arc::new(Program { module, ..Program::clone(&self.program) });
        }
        Ok(Ok((state, measured)))
    }
}
