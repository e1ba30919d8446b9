//! Command lines that repeat a list of actions with LLVM's own `opt`.

use std::path::Path;
use std::process::{Output, Stdio};
use std::sync::Arc;

use anyhow::Context;
use phasemill_schema::action::Action;
use phasemill_schema::config::{Limits, Measure};
use phasemill_schema::id::StateId;
use phasemill_schema::pipeline::{self, Pass};
use phasemill_schema::program::{Program, StartModule};
use phasemill_worker::{Engine, Refusal};

pub const OPT: &str = "opt-22";
pub const START_FILE: &str = "start.bc";
const STATE_FILE: &str = "state.bc";

/// They leave use lists in another order each time. Within one call the next pass would see that, so a check
/// of such a call could pass by luck.
const SHUFFLING: [&str; 2] = ["newgvn", "gvn-hoist"];

/// `word` as a shell reads it.
pub fn quote(word: &str) -> String {
    shlex::try_quote(word).expect("arguments, paths and pipelines hold no NUL").into_owned()
}

/// The calls of LLVM that `actions` come to, if they are all on whole modules and stock LLVM has them.
pub fn passes(actions: &[Action]) -> Option<Vec<Pass>> {
    let forms = Action::all_forms(actions).ok()?;
    forms.iter().map(|form| form.as_pass().filter(|pass| pass.is_stock()).cloned()).collect()
}

/// One call that runs `passes`, less its files.
pub fn call(passes: &[Pass]) -> String {
    let names = if passes.iter().any(Pass::reads_local_names) { " -discard-value-names" } else { "" };
    let text = if passes.is_empty() { "verify".to_owned() } else { pipeline::print(passes) };
    format!("{OPT}{names} -passes={}", quote(&text))
}

/// A call for each of `passes`, as steps are defined.
fn pipe(passes: &[Pass]) -> String {
    let calls = passes.chunks(1).enumerate().map(|(place, pass)| match place {
        0 => format!("{} {START_FILE}", call(pass)),
        _ => call(pass),
    });
    calls.collect::<Vec<_>>().join(" -preserve-bc-uselistorder=false | ") + " -o " + STATE_FILE
}

pub fn require(tool: &str) -> anyhow::Result<()> {
    which::which(tool).map(drop).with_context(|| format!("this needs {tool} (apt install llvm-22)"))
}

/// Runs a command line of ours in `folder`, with each of its processes held to `limits`.
pub async fn shell(line: &str, folder: &Path, limits: &Limits) -> anyhow::Result<Output> {
    let (seconds, kib) = (limits.pass_seconds.ceil(), limits.pass_memory_mib << 10);
    let mut shell = tokio::process::Command::new("sh");
    shell.arg("-c").arg(format!("ulimit -c 0; ulimit -t {seconds}; ulimit -d {kib}; {line}"));
    shell.current_dir(folder).env("LLVM_DISABLE_SYMBOLIZATION", "1").stdin(Stdio::null()).kill_on_drop(true);
    shell.output().await.context("cannot run sh")
}

/// Whether `line` turns the program's start into `state`.
async fn gives(
    line: &str,
    program: &Program,
    state: StateId,
    limits: Limits,
    engine: &mut Engine,
) -> anyhow::Result<bool> {
    let folder = tempfile::TempDir::with_prefix("phasemill-opt-")?;
    std::fs::write(folder.path().join(START_FILE), &program.module.bitcode)?;
    if !shell(line, folder.path(), &limits).await?.status.success() {
        return Ok(false);
    }
    let bitcode = std::fs::read(folder.path().join(STATE_FILE))?.into();
    let result = Arc::new(Program { module: StartModule { bitcode, ..program.module }, ..program.clone() });
    match engine.replay(&result, Vec::new(), Measure::plain([], limits), None).await {
        Err(error) if error.is::<Refusal>() => Ok(false),
        read => Ok(read?.is_ok_and(|read| read.module.state == state)),
    }
}

/// The shortest line that has been seen to give `state`, which `actions` lead to: one call, or else a pipe of
/// them. Nondeterministic actions get the pipe unchecked.
pub async fn command(
    actions: &[Action],
    program: &Program,
    state: StateId,
    limits: Limits,
    engine: &mut Engine,
) -> anyhow::Result<Option<String>> {
    let Some(passes) = passes(actions) else { return Ok(None) };
    if actions.iter().any(|action| !action.deterministic) {
        return Ok(Some(pipe(&passes)));
    }
    require(OPT)?;
    let shuffles = passes.iter().rev().skip(1).any(|pass| pass.has_any(&SHUFFLING));
    let single = (!shuffles).then(|| format!("{} {START_FILE} -o {STATE_FILE}", call(&passes)));
    // Linux takes no argument longer than this.
    for line in single
        .into_iter()
        .chain((passes.len() > 1).then(|| pipe(&passes)))
        .filter(|line| line.len() < 130_000)
    {
        if gives(&line, program, state, limits, engine).await? {
            return Ok(Some(line));
        }
    }
    Ok(None)
}
