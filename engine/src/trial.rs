//! Finds out what a start state does when it runs, or why the program is not runnable.

use std::time::Duration;

use anyhow::{bail, ensure};
use phasemill_schema::architecture::Architecture;
use phasemill_schema::config::Limits;
use phasemill_schema::outcome::{Failure, Status};
use phasemill_schema::program::{Expected, Inputs, NO_MAIN, Reference};

use crate::counted::{Executor, Run};
use crate::expectation::mismatch;
use crate::launcher::Launcher;
use crate::llvm::Module;
use crate::watch::verdict;

/// A program that needs longer than this is started again with its busy functions optimised.
const GLIMPSE: Duration = Duration::from_millis(100);

/// Why `module` cannot run, if that is clear without trying.
pub fn obstacle(module: &Module) -> Option<String> {
    match module.architecture() {
        Architecture::X86 if module.function(b"main").is_some_and(|main| !main.is_declaration()) => None,
        Architecture::X86 => Some(NO_MAIN.to_owned()),
        other => Some(format!("it is for {other}, and only x86-64 code is run")),
    }
}

struct Trial<'a> {
    bitcode: &'a [u8],
    inputs: &'a Inputs,
    limits: Limits,
}

impl Trial<'_> {
    /// Each build has a sandbox of its own, so that all that can differ between workers differs here too.
    fn build(
        &self,
        module: Module,
        hot_functions: &[String],
        time_limit: Duration,
    ) -> anyhow::Result<Executor> {
        let mut executor =
            Executor::new(Launcher::new(self.inputs, self.limits, time_limit)?, hot_functions.to_vec());
        executor.load(module)?;
        Ok(executor)
    }

    /// A build that gets the whole time limit.
    fn build_in_full(&self, hot_functions: &[String]) -> anyhow::Result<Executor> {
        self.build(
            Module::read(self.bitcode)?,
            hot_functions,
            Duration::from_secs_f64(self.limits.run_seconds),
        )
    }

    fn run(&self, hot_functions: &[String]) -> anyhow::Result<(Executor, Run)> {
        let mut executor = self.build_in_full(hot_functions)?;
        let run = executor.run(true)?;
        Ok((executor, run))
    }

    fn first_run(&self, patient: bool) -> anyhow::Result<Option<(Executor, Run)>> {
        let module = Module::read(self.bitcode)?;
        if let Some(reason) = obstacle(&module) {
            bail!(reason);
        }
        let mut executor =
            self.build(module, &[], GLIMPSE.min(Duration::from_secs_f64(self.limits.run_seconds)))?;
        match executor.run(true) {
            Err(error)
                if error
                    .downcast_ref()
                    .is_some_and(|failure: &Failure| failure.status == Status::RunTimeout) =>
            {
                patient.then(|| self.run(&executor.busy_functions())).transpose()
            }
            run => Ok(Some((executor, run?))),
        }
    }
}

/// The error is the reason why the program is not runnable. Unless `patient`, a long program gets no verdict.
pub fn reference(
    bitcode: &[u8],
    inputs: &Inputs,
    expected: &Expected,
    limits: Limits,
    patient: bool,
) -> anyhow::Result<Option<Reference>> {
    let trial = Trial { bitcode, inputs, limits };
    let Some((executor, mut first)) = trial.first_run(patient)? else { return Ok(None) };
    if first.outcome.behaviour.exit_code != expected.exit_code {
        let last_words = executor
            .launcher
            .linker
            .sandbox
            .last_error_line()
            .map(|line| format!(": {line}"))
            .unwrap_or_default();
        bail!("it exits with code {}{last_words}", first.outcome.behaviour.exit_code);
    } else if let Some(mismatch) =
        expected.stdout.as_ref().and_then(|text| mismatch(text, &first.outcome.stdout, expected.exit_code))
    {
        bail!(mismatch);
    }

    let hot_functions = executor.hot_functions(&first.counts);
    let mut executor = trial.build_in_full(&hot_functions)?;
    executor.launcher.shift_stack();
    let agrees =
        |run: &Run| (&run.outcome.behaviour, &run.counts) == (&first.outcome.behaviour, &first.counts);
    let shifted = verdict(executor.run(true))?.ok().filter(agrees);
    // The stack's place is the same for every worker, so a program that notices it gets two more runs.
    let sees_stack = shifted.is_none();
    let second = match shifted {
        Some(second) => second,
        None => {
            (_, first) = trial.run(&hot_functions)?;
            trial.run(&hot_functions)?.1
        }
    };
    ensure!(
        first.outcome.behaviour == second.outcome.behaviour,
        "it is unstable: two runs gave different output"
    );
    Ok(Some(Reference {
        behaviour: second.outcome.behaviour,
        executed: second.counts.executed,
        noisy: first.counts != second.counts,
        sees_stack,
        cpu_seconds: second.outcome.cpu.as_secs_f64(),
        hot_functions,
    }))
}
