//! One program's executor, which is started only once something has to run.

use std::sync::Arc;

use anyhow::bail;
use phasemill_schema::config::{Limits, Measure, Setup};
use phasemill_schema::program::{Program, Standing};

use super::Executor;
use crate::target::Target;

pub struct Runner {
    program: Arc<Program>,
    limits: Limits,
    setup: Setup,
    executor: Option<Executor>,
}

/// The fast path needs no such check: an episode that crashes there goes down the reference path.
pub fn require_host(setup: &Setup) -> anyhow::Result<()> {
    Target { cpu: &setup.cpu, features: setup.features.iter().map(String::as_str).collect() }.require_host()
}

impl Runner {
    pub fn new(program: Arc<Program>, measure: &Measure) -> Self {
        Self { program, limits: measure.limits, setup: measure.setup.clone(), executor: None }
    }

    pub fn executor(&mut self) -> anyhow::Result<&mut Executor> {
        Ok(match &mut self.executor {
            Some(executor) => executor,
            vacant => {
                require_host(&self.setup)?;
                vacant.insert(Executor::checked(&self.program, self.limits)?)
            }
        })
    }

    /// The executor, if the program gives the same counts on every run. An action that went by any other counts
    /// could not be repeated.
    pub fn profiler(&mut self) -> anyhow::Result<Option<&mut Executor>> {
        match &self.program.standing {
            Standing::Untried => bail!("an action needs the program's profile, and it has never been run"),
            Standing::Runnable(reference) if !reference.noisy => self.executor().map(Some),
            _ => Ok(None),
        }
    }
}
