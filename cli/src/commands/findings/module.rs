//! Shrinks a case's module with llvm-reduce.
//!
//! Its test is this binary, so each candidate is judged as a step is: in an engine, within the run's limits, and
//! in the sandbox if it has to run.

use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use phasemill_schema::program::{Draft, Program, StartModule};
use phasemill_schema::wire;
use phasemill_worker::Engine;
use tokio::time::{Instant, timeout_at};

use super::Case;
use crate::site::toolchain;

pub const REDUCER: &str = "llvm-reduce-22";

/// Beside the case's file: the last candidate that passed the test, which is the smallest.
const BEST: &str = "best";

/// Ends llvm-reduce and the test that it is waiting for.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = killpg(self.0, Signal::SIGKILL);
    }
}

/// Succeeds if the module in `candidate` fails as the case in `file` does. One that has to run must also still
/// behave as the program does before the pass.
pub async fn test(file: &Path, candidate: &Path) -> anyhow::Result<()> {
    let (mut case, mut engine): (Case, _) = (wire::decode(&std::fs::read(file)?)?, Engine::default());
    let modules = vec![("candidate".to_owned(), std::fs::read(candidate)?.into())];
    let mut draft = Draft { modules, ..Draft::default() };
    let module = engine.load(&mut draft, &toolchain(), &case.measure.limits).await?.module;
    case.program = Arc::new(Program { module, ..Program::clone(&case.program) });
    let sound = !case.measure.runs_program() || case.failure_after(&[], &mut engine).await?.is_none();
    let shows = sound && case.shows_after(&case.actions, &mut engine).await?;
    engine.stop().await;
    ensure!(shows, "it does not show the finding");
    // This process can be killed at any moment.
    std::fs::write(file.with_file_name("next"), wire::encode(&case.program.module))?;
    Ok(std::fs::rename(file.with_file_name("next"), file.with_file_name(BEST))?)
}

/// Says whether it finished before `deadline`.
pub async fn minimise(case: &mut Case, deadline: Instant) -> anyhow::Result<bool> {
    let folder = tempfile::TempDir::with_prefix("phasemill-reduce-")?;
    let path = |name| folder.path().join(name);
    std::fs::write(path("case"), wire::encode(case))?;
    std::fs::write(path("input.bc"), &case.program.module.bitcode)?;
    let mut reducer = tokio::process::Command::new(REDUCER)
        .arg("--test")
        .arg(std::env::current_exe()?)
        .args([
            "--test-arg=findings",
            "--test-arg=try",
            "--test-arg=./case",
            "--write-tmp-files-as-bitcode",
            "input.bc",
        ])
        .current_dir(folder.path())
        .env("TMPDIR", folder.path())
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .with_context(|| format!("cannot run {REDUCER}"))?;
    let group = Group(Pid::from_raw(reducer.id().context("llvm-reduce ended at once")? as i32));
    let ended = timeout_at(deadline, reducer.wait()).await.ok().transpose()?;
    drop(group);
    reducer.wait().await?;
    if let Some(status) = ended.filter(|status| !status.success()) {
        eprintln!("{REDUCER} ended early, with {status}");
    }
    if path(BEST).exists() {
        let module: StartModule = wire::decode(&std::fs::read(path(BEST))?)?;
        case.program = Arc::new(Program { module, ..Program::clone(&case.program) });
    }
    Ok(ended.is_some_and(|status| status.success()))
}
