//! Running LLVM's passes, on a module as `opt` does or on one function.

use std::ffi::{CString, c_char};
use std::rc::Rc;

use llvm_sys::error::{LLVMDisposeErrorMessage, LLVMGetErrorMessage};
use llvm_sys::transforms::pass_builder::*;
use phasemill_schema::architecture::Architecture;

use super::emit::{Level, Machine};
use super::module::take_error;
use super::{Module, Value, ffi};

pub struct Passes {
    raw: ffi::Opaque,
    machine: Rc<Machine>,
}

/// A function pipeline that has been parsed and is kept alive.
#[derive(Clone, Copy, PartialEq)]
pub struct Pipeline(usize);

fn pipeline_text(text: &str) -> Result<CString, String> {
    CString::new(text).map_err(|error| error.to_string())
}

fn parsed(error: *mut c_char) -> Result<(), String> {
    if error.is_null() { Ok(()) } else { Err(ffi::message(error)) }
}

impl Default for Passes {
    fn default() -> Self {
        Self::new(Architecture::X86)
    }
}

impl Drop for Passes {
    fn drop(&mut self) {
        llvm!(ffi::pm_passes_free(self.raw));
    }
}

impl Passes {
    pub fn new(architecture: Architecture) -> Self {
        let machine = Machine::get(architecture, Level::O2, architecture != Architecture::Wasm32, false);
        Self { raw: llvm!(ffi::pm_passes_new(machine.0)), machine }
    }

    pub fn check(&self, text: &str) -> Result<(), String> {
        parsed(llvm!(ffi::pm_passes_check(self.raw, pipeline_text(text)?.as_ptr())))
    }

    /// Runs a pipeline with pass managers of its own, so nothing carries over from any earlier call.
    pub fn run_on_module(&self, text: &str, module: &Module) -> Result<(), String> {
        let text = pipeline_text(text)?;
        let options = llvm!(LLVMCreatePassBuilderOptions());
        let error = llvm!(LLVMRunPasses(module.raw(), text.as_ptr(), self.machine.0, options));
        llvm!(LLVMDisposePassBuilderOptions(options));
        if error.is_null() {
            return take_error();
        }
        let raw = llvm!(LLVMGetErrorMessage(error));
        let message = String::from_utf8_lossy(ffi::text(raw)).into_owned();
        llvm!(LLVMDisposeErrorMessage(raw));
        Err(message)
    }

    pub fn function_pipeline(&self, text: &str) -> Result<Pipeline, String> {
        let mut index = 0;
        parsed(llvm!(ffi::pm_passes_add(self.raw, pipeline_text(text)?.as_ptr(), &mut index)))?;
        Ok(Pipeline(index))
    }

    /// Analyses are dropped afterwards, because some passes act on whichever they find cached.
    pub fn run_on_function(&self, pipeline: Pipeline, function: Value) -> Result<(), String> {
        llvm!(ffi::pm_passes_run(self.raw, pipeline.0, function));
        llvm!(ffi::pm_passes_forget(self.raw, function));
        take_error()
    }

    /// Whether attributes, targets and the callee's body allow `call` to be inlined.
    pub fn may_inline(&self, call: Value, callee: Value) -> bool {
        llvm!(ffi::pm_may_inline(self.raw, call, callee))
    }

    /// Lends out what LLVM knows of the C library, as seen from `function`.
    pub fn with_library<T>(&self, function: Value, work: impl FnOnce(&Library) -> T) -> T {
        let result = work(&Library(llvm!(ffi::pm_library(self.raw, function))));
        llvm!(ffi::pm_passes_forget(self.raw, function));
        result
    }
}

pub struct Library(ffi::Opaque);

impl Library {
    pub fn knows(&self, name: &[u8]) -> bool {
        llvm!(ffi::pm_library_knows(self.0, name.as_ptr(), name.len()))
    }

    /// The value of an instruction whose operands are all constant, where LLVM can work it out.
    pub fn fold(&self, inst: Value) -> Option<Value> {
        llvm!(ffi::pm_fold(self.0, inst))
    }

    /// Whether an instruction has no uses and no effects.
    pub fn is_dead(&self, inst: Value) -> bool {
        llvm!(ffi::pm_is_dead(self.0, inst))
    }
}
