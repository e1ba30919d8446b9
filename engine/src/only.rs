//! Runs many `only` forms on one live module. Reading and writing all of it for each pass on one function would
//! take time by the square of its size.
//!
//! That is exact for the passes that the fast path takes, and for the same reason: with its use lists sorted, a
//! body acts as a reloaded one does.

use anyhow::ensure;
use phasemill_schema::outcome::{Failure, Status};
use phasemill_schema::pipeline::{Form, Pass};
use rustc_hash::FxHashMap;

use crate::functions::is_local;
use crate::llvm::{Listing, Module, Passes};
use crate::reference::verify;

/// Whether [`run`] takes it.
pub fn is_plain(form: &Form) -> bool {
    matches!(form, Form::Only { body, .. } if body.iter().all(|form| form.as_pass().is_some_and(is_local)))
}

pub fn run(module: &Module, forms: &[Form]) -> Result<(), Failure> {
    let (passes, mut pipelines) = (Passes::new(module.architecture()), FxHashMap::default());
    let crash = |message| Failure::new(Status::PassCrash, message);
    for form in forms {
        let Form::Only { function, body } = form else { continue };
        let Some(function) = module.function(function.as_bytes()).filter(|found| !found.is_declaration())
        else {
            continue;
        };
        for text in body.iter().filter_map(Form::as_pass).map(Pass::to_string) {
            let parse = |text: &String| passes.function_pipeline(&format!("function({text})"));
            let pipeline = pipelines.entry(text).or_insert_with_key(parse).clone().map_err(crash)?;
            passes.run_on_function(pipeline, function).map_err(crash)?;
            if !function.is_valid_function() {
                verify(module)?;
            }
            Listing::of(function).sort_uses();
        }
    }
    Ok(())
}

/// For a build, since `opt` cannot keep a pass to one function. `forms` are all `only`.
pub fn apply_only(bitcode: &[u8], forms: &[Form]) -> anyhow::Result<Vec<u8>> {
    ensure!(forms.iter().all(is_plain), "in a recipe, `only` takes just the passes that see one function");
    let module = Module::read(bitcode)?;
    run(&module, forms)?;
    verify(&module)?;
    Ok(module.bitcode())
}
