//! Turns users' modules into a start state, or into one for each function.

use anyhow::{Context as _, anyhow, ensure};
use phasemill_schema::activity::Stage;
use phasemill_schema::architecture::Architecture;
use phasemill_schema::program::{Loaded, ONE_FUNCTION};

use crate::extract::Extract;
use crate::llvm::{Class, Context, Linkage, Listing, Module, Names, Value};
use crate::reference::State;
use crate::watch::Watch;

/// A module that names no target gets the `wanted` one.
fn read(context: &Context, name: &str, bytes: &[u8], wanted: Option<Architecture>) -> anyhow::Result<Module> {
    let module = context
        .parse(name, bytes)
        .map_err(|message| anyhow!("not valid LLVM IR or bitcode: {}", message.trim()))?;
    let triple = String::from_utf8_lossy(module.triple());
    let own = if triple.is_empty() { Some(wanted.unwrap_or_default()) } else { Architecture::of(&triple) };
    let own = own.with_context(|| {
        format!(
            "it is for the target {triple}, and not for x86-64 Linux, aarch64 or riscv64 with ELF, wasm32 or spir64"
        )
    })?;
    ensure!(
        wanted.is_none_or(|wanted| wanted == own),
        "it is for {own}, and not for {}",
        wanted.unwrap_or(own)
    );
    module.set_target(own);
    module.anonymise();
    module.verify().map_err(|message| anyhow!("the IR is invalid: {}", message.trim()))?;
    Ok(module)
}

fn describe(module: &Module) -> anyhow::Result<Loaded> {
    let state = State::read(&module.bitcode(), Names::Discard)?;
    Ok(Loaded {
        module: state.as_start(),
        architecture: state.architecture,
        obstacle: crate::trial::obstacle(module),
    })
}

pub fn load(files: &[(String, impl AsRef<[u8]>)], wanted: Option<Architecture>) -> anyhow::Result<Loaded> {
    let (context, ((name, bytes), others)) =
        (Context::new(Names::Keep), files.split_first().context("there are no sources")?);
    let module = read(&context, name, bytes.as_ref(), wanted)?;
    for (name, bytes) in others {
        let other = read(&context, name, bytes.as_ref(), Some(module.architecture()))
            .with_context(|| name.clone())?;
        module.link(other).map_err(|message| anyhow!("the sources do not link, at {name}: {message}"))?;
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
    join_kernels(&module);
    describe(&module)
}

/// clang gives each OpenCL kernel a twin that has its body, for other kernels to call. Where none does, the body
/// goes back where it was written.
fn join_kernels(module: &Module) {
    for twin in Vec::from_iter(module.definitions()) {
        let kernel =
            twin.name().strip_prefix(b"__clang_ocl_kern_imp_").and_then(|name| module.function(name));
        let Some(kernel) = kernel.filter(|kernel| kernel.value_type() == twin.value_type()) else { continue };
        let is_own =
            |user: Value| matches!(user.class(), Class::Instruction(_)) && user.parent_function() == kernel;
        if twin.users().next().is_some() && twin.users().all(is_own) {
            kernel.erase_blocks();
            twin.move_body_to(kernel);
            twin.erase_global();
        }
    }
}

/// `function` with the constant data that it refers to, and a declaration of all else.
fn isolate(module: &Module, function: Value) -> anyhow::Result<Loaded> {
    ensure!(
        !function.blocks().any(Value::is_block_address_taken),
        "it has computed gotos, which tie it to its module"
    );
    let mut extract = Extract::new(module, function, |into: &Module, global: Value| {
        let mirror = into.declare_like(global, global.name());
        mirror.address_like(global);
        if global.class() == Class::Variable {
            mirror.set_alignment(global.alignment());
        }
        let is_fixed = global.has_local_linkage() || global.linkage() == Linkage::LLVMExternalLinkage;
        if let Some(content) =
            global.constant_initializer().filter(|content| is_fixed && content.class().is_data())
        {
            mirror.set_constant_initializer(content);
            mirror.set_linkage(global.linkage());
        }
        mirror
    });
    extract.function.set_name(function.name());
    extract.function.set_near(function.is_near());
    extract.mirrors.insert(function, extract.function);
    extract.copy_body(&Listing::of(function));
    extract.copy_personality(function);
    extract.module.anonymise();
    extract.module.verify().map_err(|message| anyhow!("it cannot stand alone: {}", message.trim()))?;
    let obstacle = Some(ONE_FUNCTION.to_owned());
    describe(&extract.module).map(|loaded| Loaded { obstacle, ..loaded })
}

pub fn split(watch: &Watch, bitcode: &[u8]) -> anyhow::Result<Vec<(String, Result<Loaded, String>)>> {
    let module = Context::new(Names::Keep).parse("program", bitcode).map_err(anyhow::Error::msg)?;
    let own =
        module.definitions().filter(|function| function.linkage() != Linkage::LLVMAvailableExternallyLinkage);
    let parts = own.enumerate().map(|(place, function)| {
        watch.note(Stage::Other, 0);
        let name = String::from_utf8_lossy(function.name());
        let name = if name.is_empty() { place.to_string() } else { name.into_owned() };
        (name, isolate(&module, function).map_err(|error| error.to_string()))
    });
    Ok(parts.collect())
}
