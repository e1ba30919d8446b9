//! Runs one pass of the pipeline language on a module, be it LLVM's or our own, and checks pipelines.
//!
//! A scope lists the functions that the `only` forms around a pass name. An empty one admits every function.

use anyhow::{anyhow, bail, ensure};
use phasemill_schema::action::{ATTRIBUTES, Action, CONSTPROP, TARGETING};
use phasemill_schema::architecture::Architecture;
use phasemill_schema::outcome::{Failure, Status};
use phasemill_schema::pipeline::{Form, Pass};

use crate::constprop;
use crate::counted::Runner;
use crate::llvm::{Listing, Module, Passes, Value};
use crate::speculative::Speculation;
use crate::target::Target;

const SETTABLE: [&str; 2] = ["optsize", "minsize"];

enum Transform<'a> {
    ConstProp,
    Attributes(Vec<&'a str>),
    Target(Target<'a>),
    Speculative(Speculation),
    Llvm(String),
}

impl<'a> Transform<'a> {
    fn of(pass: &'a Pass) -> Self {
        let mut parameters = pass.parameters.as_deref().unwrap_or_default().split(';');
        match pass.to_string() {
            text if text == CONSTPROP => Self::ConstProp,
            _ if pass.name == ATTRIBUTES && pass.nested.is_none() => Self::Attributes(parameters.collect()),
            _ if pass.name == TARGETING && pass.nested.is_none() => Self::Target(Target {
                cpu: parameters.next().unwrap_or_default(),
                features: parameters.collect(),
            }),
            text => Speculation::of(pass).map_or(Self::Llvm(text), Self::Speculative),
        }
    }
}

/// What passes are run with. Those that go by a profile have the program run.
pub struct Tools {
    pub passes: Passes,
    pub runner: Runner,
}

pub fn run(
    Tools { passes, runner }: &mut Tools,
    module: &Module,
    pass: &Pass,
    scope: &[&str],
) -> anyhow::Result<()> {
    let admitted = |function: &Value| scope.iter().all(|name| function.name() == name.as_bytes());
    let functions = || module.definitions().filter(admitted);
    let ran = match Transform::of(pass) {
        Transform::ConstProp => {
            functions().for_each(|function| constprop::run(passes, function, &Listing::of(function)));
            Ok(())
        }
        Transform::Attributes(names) => {
            functions()
                .for_each(|function| names.iter().for_each(|name| function.add_function_attribute(name)));
            Ok(())
        }
        Transform::Target(_) if module.architecture() != Architecture::X86 => {
            Err("`cpu` and `features` are for x86-64; give clang's own flags in --cflags".to_owned())
        }
        Transform::Target(target) => {
            functions().for_each(|function| target.apply(function));
            Ok(())
        }
        Transform::Speculative(action) => return action.run(passes, runner, module, admitted),
        Transform::Llvm(text) if scope.is_empty() => passes.run_on_module(&text, module),
        Transform::Llvm(text) => functions().try_for_each(|function| {
            let fresh = Passes::new(module.architecture());
            fresh.run_on_function(fresh.function_pipeline(&format!("function({text})"))?, function)
        }),
    };
    ran.map_err(|message| Failure::new(Status::PassCrash, message).into())
}

fn check_forms(passes: &Passes, forms: &[Form], scoped: bool) -> anyhow::Result<()> {
    for form in forms {
        match form.as_pass().map(Transform::of) {
            None => check_forms(passes, form.body(), scoped || matches!(form, Form::Only { .. }))?,
            Some(Transform::ConstProp | Transform::Speculative(_)) => {}
            Some(Transform::Attributes(names)) => {
                ensure!(
                    names.iter().all(|name| SETTABLE.contains(name)),
                    "{ATTRIBUTES} takes {}",
                    SETTABLE.join(" and ")
                )
            }
            Some(Transform::Target(target)) => target.check()?,
            Some(Transform::Llvm(text)) => {
                passes.check(&text).map_err(|message| anyhow!(message))?;
                if scoped && passes.function_pipeline(&format!("function({text})")).is_err() {
                    bail!("`{text}` works across functions, so `only` cannot limit it to one");
                }
            }
        }
    }
    Ok(())
}

/// Fails with the reason if `action` could not be run.
pub fn check(action: &Action) -> anyhow::Result<()> {
    check_forms(&Passes::default(), &action.forms()?, false)
}
