//! Builds programs with counters and runs them in the sandbox.
//!
//! The variables are one object and each function body is another, so the fast path can link a new body
//! once and use it in every state that has it. Both paths lay memory out alike.

mod compiler;
mod counts;
mod cycles;
mod graph;
mod plan;
mod runner;
mod symbols;

use std::collections::hash_map::Entry;
use std::ffi::CStr;
use std::ops::Range;

use anyhow::Context;
use compiler::Compiler;
pub use counts::Counts;
use graph::Graph;
pub use graph::Jumps;
use phasemill_schema::config::Limits;
use phasemill_schema::id::digest;
use phasemill_schema::outcome::{Failure, Status};
use phasemill_schema::program::Program;
use plan::Plan;
pub use runner::{Runner, require_host};
use rustc_hash::FxHashMap;
pub use symbols::Symbols;

use crate::extract::{BODY, Extract};
use crate::identity::Hasher;
use crate::launcher::{Launcher, is_cxx};
use crate::llvm::{Counters, Listing, Module, Value};
use crate::sandbox::{Outcome, layout};

pub const COUNTERS: &CStr = c"phasemill.counters";

pub struct Executor {
    pub launcher: Launcher,
    compiler: Compiler,
    hot_functions: Vec<String>,
    functions: Vec<Function>,
    counters_used: usize,
    unwinds: bool,
    listing: Listing,
    /// The counters after each run, by the addresses of its bodies.
    runs: FxHashMap<u128, Box<[u64]>>,
}

/// One of the module's definitions.
struct Function {
    name: String,
    size: usize,
    /// Its stub and its loaded body. It has neither if a library's copy is the one that runs.
    stub: Option<usize>,
    code: Option<Code>,
    /// The counters that its bodies share.
    counters: Range<usize>,
    /// The address and unwind table of each further body, by the hash of what was compiled.
    linked: FxHashMap<u128, (usize, Option<usize>)>,
}

/// A body to compile.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub module: &'a Module,
    pub symbols: &'a Symbols,
    /// The function's place among the module's definitions.
    pub place: usize,
    pub function: Value,
    pub listing: &'a Listing,
    /// For each block, whether it may be compiled as a trap. Empty if none may.
    pub unvisited: &'a [bool],
}

/// One linked body.
pub struct Code {
    address: usize,
    unwind_table: Option<usize>,
    plan: Plan,
    first_counter: usize,
}

pub struct Run {
    pub outcome: Outcome,
    pub counts: Counts,
}

impl Code {
    fn counters(&self) -> Range<usize> {
        self.first_counter..self.first_counter + self.plan.counters()
    }
}

/// Runs `bodies`, one for each of `functions`, and returns their counters end to end.
fn launch(
    launcher: &mut Launcher,
    functions: &[Function],
    bodies: &[Option<&Code>],
) -> anyhow::Result<(Outcome, Box<[u64]>)> {
    for (function, code) in
        functions.iter().zip(bodies).filter_map(|(function, code)| Some((function, (*code)?)))
    {
        function.stub.into_iter().for_each(|stub| launcher.linker.point(stub, code.address));
        launcher.linker.sandbox.counters()[code.counters()].fill(0);
    }
    let outcome =
        launcher.run(&bodies.iter().flatten().filter_map(|code| code.unwind_table).collect::<Vec<_>>())?;
    let counters = &*launcher.linker.sandbox.counters();
    Ok((outcome, bodies.iter().flatten().flat_map(|code| &counters[code.counters()]).copied().collect()))
}

fn tally(
    functions: &[Function],
    bodies: &[Option<&Code>],
    mut counters: &[u64],
    by_function: bool,
) -> Counts {
    let counted =
        bodies.iter().map(|code| Some((&(*code)?.plan, counters.split_off(..(*code)?.plan.counters())?)));
    Counts::tally(functions.iter().map(|function| &*function.name).zip(counted), by_function)
}

impl Executor {
    pub fn new(launcher: Launcher, hot_functions: Vec<String>) -> Self {
        Self {
            launcher,
            compiler: Compiler::default(),
            hot_functions,
            functions: Vec::new(),
            counters_used: 0,
            unwinds: false,
            listing: Listing::default(),
            runs: FxHashMap::default(),
        }
    }

    /// For the states of a runnable program.
    pub fn checked(program: &Program, limits: Limits) -> anyhow::Result<Self> {
        let hot_functions = program.standing.reference().map(|reference| reference.hot_functions.clone());
        Ok(Self::new(Launcher::checked(program, limits)?, hot_functions.unwrap_or_default()))
    }

    /// Adds counters to `locals`, the values of the source's body or of a copy, which live in `module`.
    fn instrument(
        &mut self,
        source: Source,
        module: &Module,
        locals: &[Option<Value>],
    ) -> Result<Code, Failure> {
        let range = &mut self.functions[source.place].counters;
        let plan = Plan::instrument(
            source.listing,
            source.unvisited,
            locals,
            &Counters::new(module, COUNTERS),
            |count| {
                if count > range.len() {
                    *range = self.counters_used..self.counters_used + count + count / 2;
                    self.counters_used = range.end;
                }
                let first = (self.counters_used * 8 <= layout::COUNTERS.len()).then_some(range.start);
                first.ok_or_else(|| Failure::new(Status::BuildFailed, "it has too many branches to count"))
            },
        )?;
        Ok(Code { address: 0, unwind_table: None, plan, first_counter: range.start })
    }

    /// The body with its counters, as a module of its own.
    fn extract(&mut self, source: Source) -> Result<(Code, Module, Value), Failure> {
        let mirror = |into: &Module, global| source.symbols.mirror(into, global);
        let mut extract = Extract::new(source.module, source.function, mirror);
        let locals = extract.abridge_body(source.listing, source.unvisited);
        extract.copy_personality(source.function);
        if !self.unwinds {
            extract.function.remove_function_attribute("uwtable");
            extract.function.add_function_attribute("nounwind");
        }
        let code = self.instrument(source, &extract.module, &locals)?;
        Ok((code, extract.module, extract.function))
    }

    fn compile(&mut self, place: usize, module: Module) -> Result<Vec<u8>, Failure> {
        self.compiler.compile(module, self.hot_functions.contains(&self.functions[place].name))
    }

    fn link(&mut self, (code, object): (Code, Vec<u8>)) -> anyhow::Result<Code> {
        let linked = self.launcher.linker.link(&object, false)?;
        Ok(Code { address: linked.functions[BODY], unwind_table: linked.unwind_table, ..code })
    }

    /// Compiles and links another body for a function of the loaded module.
    ///
    /// Half of all bodies differ from an earlier one only in what their copies leave out, and share its code.
    pub fn add_body(&mut self, source: Source, hasher: &mut Hasher) -> anyhow::Result<Code> {
        let (code, module, function) = self.extract(source)?;
        self.listing.read(function);
        self.listing.number();
        let hash = hasher.foreign_body(&self.listing);
        if let Some(&(address, unwind_table)) = self.functions[source.place].linked.get(&hash) {
            return Ok(Code { address, unwind_table, ..code });
        }
        let object = self.compile(source.place, module)?;
        let code = self.link((code, object))?;
        self.functions[source.place].linked.insert(hash, (code.address, code.unwind_table));
        Ok(code)
    }

    /// Whether another job could run out of room for its bodies.
    pub fn is_crowded(&self) -> bool {
        self.launcher.linker.fullness() > 0.5
    }

    /// Starts an empty image, in which only the stubs of `module` are defined. The first counters are its `own`.
    fn begin(&mut self, module: &Module, own: usize) -> anyhow::Result<Symbols> {
        self.launcher.begin(module)?;
        self.unwinds =
            is_cxx(module) || module.definitions().any(|function| function.personality().is_some());
        self.counters_used = own.max(1);
        self.functions.clear();
        self.runs.clear();
        let symbols = Symbols::new(module, &mut self.launcher)?;
        let linker = &mut self.launcher.linker;
        linker.define(COUNTERS.to_bytes(), layout::COUNTERS.start);
        for function in module.definitions() {
            let (symbol, name) =
                (symbols.of(function), String::from_utf8_lossy(function.name()).into_owned());
            let stub = symbol.own.then(|| linker.add_stub()).transpose()?;
            stub.into_iter().for_each(|stub| linker.define(&symbol.name, stub));
            self.functions.push(Function {
                name,
                size: 0,
                stub,
                code: None,
                counters: 0..0,
                linked: FxHashMap::default(),
            });
        }
        Ok(symbols)
    }

    /// Builds `module` as the program to run, in place of any earlier one.
    pub fn load(&mut self, module: Module) -> anyhow::Result<()> {
        self.load_with_counters(module, 0)
    }

    fn load_with_counters(&mut self, module: Module, own: usize) -> anyhow::Result<()> {
        let symbols = self.begin(&module, own)?;
        let (mut apart, mut in_place, mut emptied) = (Vec::new(), Vec::new(), Vec::new());
        let mut listing = Listing::default();
        for (place, function) in module.definitions().enumerate() {
            listing.read(function);
            listing.number();
            self.functions[place].size = listing.insts().len();
            let source = Source {
                module: &module,
                symbols: &symbols,
                place,
                function,
                listing: &listing,
                unvisited: &[],
            };
            if self.functions[place].stub.is_none() {
                emptied.push(function);
            } else if function.blocks().any(Value::is_block_address_taken) {
                // Variables may hold the addresses of its blocks, so it is compiled with them.
                let code =
                    self.instrument(source, &module, &listing.locals().map(Some).collect::<Vec<_>>())?;
                in_place.push((place, code, &symbols.of(function).name));
            } else {
                let (code, copy, _) = self.extract(source)?;
                apart.push((place, (code, self.compile(place, copy)?)));
                emptied.push(function);
            }
        }

        symbols.keep_variables(&module, &emptied)?;
        let variables = self.launcher.linker.link(&self.compiler.compile(module, false)?, true)?;
        for (order, (place, code, symbol)) in in_place.into_iter().enumerate() {
            let address =
                *variables.functions.get(symbol).context("a function is missing from its object")?;
            let unwind_table = variables.unwind_table.filter(|_| order == 0);
            self.functions[place].code = Some(Code { address, unwind_table, ..code });
        }
        for (place, compiled) in apart {
            self.functions[place].code = Some(self.link(compiled)?);
        }
        Ok(self.launcher.finish(&variables, self.functions.len())?)
    }

    /// Runs the loaded program.
    pub fn run(&mut self, by_function: bool) -> anyhow::Result<Run> {
        let bodies: Vec<_> = self.functions.iter().map(|function| function.code.as_ref()).collect();
        let (outcome, counters) = launch(&mut self.launcher, &self.functions, &bodies)?;
        Ok(Run { outcome, counts: tally(&self.functions, &bodies, &counters, by_function) })
    }

    /// Builds and runs a module that keeps counts of its own in the first `own` of [`COUNTERS`], and returns those.
    pub fn run_with_counters(&mut self, module: Module, own: usize) -> anyhow::Result<Vec<u64>> {
        self.load_with_counters(module, own)?;
        self.launcher.linker.sandbox.counters()[..own].fill(0);
        self.run(false)?;
        Ok(self.launcher.linker.sandbox.counters()[..own].to_vec())
    }

    /// The place of the definition that a pointer of the loaded program stands for.
    pub fn function_at(&self, address: u64) -> Option<usize> {
        self.functions.iter().position(|function| function.stub == Some(address as usize))
    }

    /// The way that the last run took through a loaded definition, of which `listing` shows a copy.
    pub fn jumps(&mut self, place: usize, listing: &Listing) -> Option<Jumps> {
        let code = self.functions[place].code.as_ref()?;
        let counters = &self.launcher.linker.sandbox.counters()[code.first_counter..];
        Some(Graph::of(listing, &[]).with_counts(code.plan.solver.solve(counters)))
    }

    /// What the loaded program does with the body that `choose` gives for a definition in place of its own.
    /// Bodies that share their code share a run too.
    pub fn count<'a>(
        &mut self,
        choose: impl Fn(usize) -> Option<&'a Code>,
        by_function: bool,
    ) -> anyhow::Result<Counts> {
        let bodies: Vec<_> =
            (0..).zip(&self.functions).map(|(place, own)| choose(place).or(own.code.as_ref())).collect();
        let key = digest(bodies.iter().flatten().map(|code| code.address.to_le_bytes()));
        let counters = match self.runs.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(launch(&mut self.launcher, &self.functions, &bodies)?.1),
        };
        Ok(tally(&self.functions, &bodies, counters, by_function))
    }

    /// For each block of a loaded definition, whether the last run never entered it.
    pub fn unvisited(&mut self, place: usize) -> Box<[bool]> {
        let counters = self.launcher.linker.sandbox.counters();
        self.functions[place]
            .code
            .as_ref()
            .map(|code| code.plan.unvisited(&counters[code.first_counter..]))
            .unwrap_or_default()
    }

    /// The functions that are hot by `counts`, which are by function.
    pub fn hot_functions(&self, counts: &Counts) -> Vec<String> {
        let sizes = self
            .functions
            .iter()
            .zip(&counts.ran)
            .filter(|(_, ran)| **ran)
            .map(|(function, _)| function.size);
        let hot = sizes
            .zip(&counts.functions)
            .filter(|(size, (_, profile))| compiler::is_hot(*size, counts::executed(profile)));
        hot.map(|(_, (name, _))| name.clone()).collect()
    }

    /// The functions that would probably have been hot, had the last run not been cut short.
    pub fn busy_functions(&mut self) -> Vec<String> {
        let counters = self.launcher.linker.sandbox.counters();
        let busy =
            |function: &&Function| counters[function.counters.clone()].iter().any(|count| *count > 2000);
        self.functions.iter().filter(busy).map(|function| function.name.clone()).collect()
    }
}
