//! Turns users' modules into a start state.

use anyhow::{Context as _, anyhow, ensure};
use phasemill_schema::program::StartModule;

use crate::llvm::{Context, Module, Names, Value};
use crate::reference::State;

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

    // Upgrading old IR leaves declarations behind that the original did not have.
    let is_leftover = |function: &Value| {
        function.name().starts_with(b"llvm.lifetime.") && function.name().ends_with(b".i64")
    };
    module
        .functions()
        .filter(is_leftover)
        .collect::<Vec<_>>()
        .into_iter()
        .filter(|function| function.users().next().is_none())
        .for_each(Value::erase_global);

    // clang -O0 marks every function so, and passes would then skip them all.
    for function in module.functions().filter(|function| function.has_function_attribute("optnone")) {
        function.remove_function_attribute("optnone");
        function.remove_function_attribute("noinline");
    }
    let state = State::read(&module.bitcode(), Names::Discard)?;
    Ok(StartModule { state: state.id, ir_count: state.features.ir_count(), bitcode: state.bitcode.into() })
}
