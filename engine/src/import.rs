//! Turns users' modules into a start state, and finds out what it does when it runs.

use anyhow::{Context as _, anyhow, bail, ensure};
use phasemill_schema::config::Limits;
use phasemill_schema::program::{Expected, Inputs, Reference, StartModule};

use crate::counted::Executor;
use crate::llvm::{Context, Module, Names};
use crate::reference::State;

/// Executions for each instruction above which the time saved by optimised machine code, over the few runs
/// that one body sees, outweighs the slower code generation.
const HOT: u64 = 4000;

fn read(context: &Context, name: &str, bytes: &[u8]) -> anyhow::Result<Module> {
    let module = context
        .parse(name, bytes)
        .map_err(|message| anyhow!("not valid LLVM IR or bitcode: {}", message.trim()))?;
    let triple = String::from_utf8_lossy(module.triple());
    let ours = triple.is_empty()
        || triple.starts_with("x86_64") && triple.contains("linux") && !triple.ends_with("x32");
    ensure!(ours, "it is for the target {triple}, and only x86-64 Linux is supported");
    module.set_target();
    module.anonymise();
    module.verify().map_err(|message| anyhow!("the IR is invalid: {}", message.trim()))?;
    Ok(module)
}

pub fn load(files: &[(String, impl AsRef<[u8]>)]) -> anyhow::Result<StartModule> {
    let context = Context::new(Names::Keep);
    let mut modules = files.iter().map(|(name, bytes)| read(&context, name, bytes.as_ref()));
    let module = modules.next().context("there are no sources")??;
    for other in modules {
        module.link(other?).map_err(|message| anyhow!("the sources do not link: {message}"))?;
    }
    ensure!(module.definitions().next().is_some(), "it defines no function");

    // clang -O0 marks every function so, and passes would then skip them all.
    for function in module.functions().filter(|function| function.has_function_attribute("optnone")) {
        function.remove_function_attribute("optnone");
        function.remove_function_attribute("noinline");
    }
    let state = State::read(&module.bitcode(), Names::Discard)?;
    Ok(StartModule { state: state.id, ir_count: state.features.ir_count(), bitcode: state.bitcode.into() })
}

/// The first line that differs. Editors change line endings and trailing space, so those do not count.
fn mismatch(expected: &[u8], actual: &[u8]) -> Option<String> {
    let [expected, actual] = [expected, actual].map(String::from_utf8_lossy);
    let [mut expected, mut actual] =
        [&expected, &actual].map(|text| text.trim_end().lines().map(str::trim_end));
    let lines =
        std::iter::from_fn(|| Some((expected.next(), actual.next())).filter(|pair| *pair != (None, None)));
    let (number, (expected, actual)) = (1..).zip(lines).find(|(_, (expected, actual))| expected != actual)?;
    let show = |line: Option<&str>| line.map_or("missing".to_owned(), |line| format!("`{line:.80}`"));
    Some(format!(
        "line {number} of its output is {}, and of the expected output {}",
        show(actual),
        show(expected)
    ))
}

/// Runs a start module twice. The error is the reason why the program is not runnable.
pub fn trial(
    bitcode: &[u8],
    inputs: &Inputs,
    expected: &Expected,
    limits: Limits,
) -> anyhow::Result<Reference> {
    let module = Context::new(Names::Discard).parse("program", bitcode).map_err(anyhow::Error::msg)?;
    ensure!(module.function(b"main").is_some_and(|main| !main.is_declaration()), "it has no main function");

    // Each run has a sandbox of its own, so that all that can differ between workers differs here too.
    let mut executor = Executor::new(inputs, limits, None)?;
    executor.load(module)?;
    let first = executor.run(|_| None, true)?;
    if first.outcome.behaviour.exit_code != expected.exit_code {
        let last_words = executor.last_error_line().map(|line| format!(": {line}")).unwrap_or_default();
        bail!("it exits with code {}{last_words}", first.outcome.behaviour.exit_code);
    } else if let Some(mismatch) =
        expected.stdout.as_ref().and_then(|expected| mismatch(expected, &first.outcome.stdout))
    {
        bail!(mismatch);
    }
    let hot_functions = executor.functions_run_more_than(HOT, &first.counts);

    let mut executor = Executor::new(inputs, limits, None)?;
    executor.load(Context::new(Names::Discard).parse("program", bitcode).map_err(anyhow::Error::msg)?)?;
    let second = executor.run(|_| None, true)?;
    ensure!(
        first.outcome.behaviour == second.outcome.behaviour,
        "it is unstable: two runs gave different output"
    );
    Ok(Reference {
        behaviour: first.outcome.behaviour,
        executed: first.counts.executed,
        noisy: first.counts != second.counts,
        cpu_seconds: first.outcome.cpu.max(second.outcome.cpu).as_secs_f64(),
        hot_functions,
    })
}
