//! Starts a linked program in its sandbox, and holds each run to what the start state did.

use std::time::Duration;

use anyhow::{anyhow, bail};
use phasemill_schema::config::Limits;
use phasemill_schema::outcome::{Failure, Status};
use phasemill_schema::program::{Behaviour, Inputs, Program};

use crate::linker::{Linked, Linker};
use crate::llvm::{Linkage, Module, Value};
use crate::sandbox::layout::{Request, Words};
use crate::sandbox::{Outcome, Sandbox};

pub struct Launcher {
    pub linker: Linker,
    arguments: Vec<String>,
    time_limit: Duration,
    /// What every run has to do, if that is known.
    expected: Option<Behaviour>,
    request: Request,
}

fn difference(expected: &Behaviour, actual: &Behaviour) -> Option<Failure> {
    let detail = if actual.exit_code != expected.exit_code {
        format!("it exited with code {}, and the start state with {}", actual.exit_code, expected.exit_code)
    } else if actual.stdout != expected.stdout {
        "its output differs from the start state's".to_owned()
    } else if actual.files != expected.files {
        "the files that it wrote differ from the start state's".to_owned()
    } else {
        return None;
    };
    Some(Failure::new(Status::WrongOutput, detail))
}

pub fn is_cxx(module: &Module) -> bool {
    let prefixes = [&b"_Z"[..], b"__cxa_", b"__gxx_"];
    module.globals().any(|global| prefixes.iter().any(|prefix| global.name().starts_with(prefix)))
}

impl Launcher {
    /// For a program of which nothing is known yet.
    pub fn new(inputs: &Inputs, limits: Limits, time_limit: Duration) -> anyhow::Result<Self> {
        let arguments = ["program".to_owned()].into_iter().chain(inputs.args.clone()).collect();
        let linker = Linker::new(Sandbox::new(inputs, limits)?);
        Ok(Self { linker, arguments, time_limit, expected: None, request: Request::default() })
    }

    /// For the states of a runnable program.
    pub fn checked(program: &Program, limits: Limits) -> anyhow::Result<Self> {
        let reference = program.standing.reference().ok_or_else(|| anyhow!("the program is not runnable"))?;
        let launcher = Self::new(&program.inputs, limits, reference.time_limit(&limits))?;
        Ok(Self { expected: Some(reference.behaviour.clone()), ..launcher })
    }

    /// Empties the memory for `module`, and loads what it needs beside itself.
    pub fn begin(&mut self, module: &Module) -> anyhow::Result<()> {
        self.linker.clear();
        if is_cxx(module) && !self.linker.sandbox.open_library("libstdc++.so.6")? {
            bail!("the library libstdc++.so.6 is not installed");
        }
        let mut pointers = Vec::new();
        for argument in &self.arguments {
            pointers.push(self.linker.add_data(&[argument.as_bytes(), &[0]].concat())?);
        }
        pointers.push(0);
        let address = self.linker.add_data(bytemuck::cast_slice(&pointers))?;
        self.request =
            Request { arguments: Words { address, count: self.arguments.len() }, ..Request::default() };
        self.linker.define(b"__dso_handle", address);
        Ok(())
    }

    /// Whether the program itself has to supply a global. That goes for an inline function that no library
    /// has, too: any real build would have inlined it.
    pub fn supplies(&mut self, global: Value) -> anyhow::Result<bool> {
        Ok(match global.linkage() {
            Linkage::LLVMAvailableExternallyLinkage => self.linker.find(global.name())? == 0,
            _ => !global.is_declaration(),
        })
    }

    /// Makes the program ready to run, with room for so many unwind `tables`. `variables` is its main object.
    pub fn finish(&mut self, variables: &Linked, tables: usize) -> Result<(), Failure> {
        self.request.main = self
            .linker
            .defined(b"main")
            .ok_or(Failure::new(Status::BuildFailed, "it has no main function"))?;
        self.request.constructors = self.linker.add_words(&variables.constructors)?;
        self.request.destructors = self.linker.add_words(&variables.destructors)?;
        self.request.frames = self.linker.add_words(&vec![0; tables])?;
        Ok(())
    }

    /// Moves the stack of the loaded program, by an amount that changes the low bits of its addresses.
    pub fn shift_stack(&mut self) {
        self.request.stack_shift = 0x1ab70;
    }

    pub fn run(&mut self, unwind_tables: &[usize]) -> anyhow::Result<Outcome> {
        let frames = self.linker.write_words(self.request.frames.address, unwind_tables);
        let outcome = self.linker.sandbox.run(Request { frames, ..self.request }, self.time_limit)?;
        match self.expected.as_ref().and_then(|expected| difference(expected, &outcome.behaviour)) {
            Some(failure) => bail!(self.linker.sandbox.heap_ran_out().unwrap_or(failure)),
            None => Ok(outcome),
        }
    }
}
