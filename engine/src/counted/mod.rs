//! Builds programs with counters and runs them in the sandbox.
//!
//! The variables are one object and each function body is another, so the fast path can link a new body
//! once and use it in every state that has it. Both paths lay memory out alike.

mod compiler;
mod cycles;
mod graph;
mod linker;
mod plan;

use std::ffi::CStr;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, bail};
use compiler::Compiler;
use linker::Linker;
use phasemill_schema::config::Limits;
use phasemill_schema::features::{KINDS, PROFILE_LEN, total_counter};
use phasemill_schema::observation::Profile;
use phasemill_schema::outcome::{Failure, Status};
use phasemill_schema::program::{Behaviour, Inputs};
use plan::{CYCLES, Plan, Totals};
use rustc_hash::FxHashMap;

use crate::extract::{BODY, Extract};
use crate::llvm::{Class, Counters, Linkage, Listing, Module, Value};
use crate::sandbox::layout::{self, Request, Words};
use crate::sandbox::{Outcome, Sandbox};

const COUNTERS: &CStr = c"phasemill.counters";

/// What one run executed.
#[derive(Clone, PartialEq)]
pub struct Counts {
    pub executed: u64,
    pub cycles: u64,
    pub profile: Profile,
    /// Empty unless asked for.
    pub functions: Vec<(String, Profile)>,
    /// For each of the module's definitions, whether it ran.
    pub ran: Vec<bool>,
}

pub struct Run {
    pub outcome: Outcome,
    pub counts: Counts,
}

/// One linked body.
pub struct Code {
    address: usize,
    unwind_table: Option<usize>,
    plan: Plan,
    first_counter: usize,
}

/// One of the module's definitions.
struct Function {
    name: String,
    size: usize,
    hot: bool,
    /// Its stub and its loaded body. It has neither if a library's copy is the one that runs.
    stub: Option<usize>,
    code: Option<Code>,
    /// The counters that its bodies share.
    counters: Range<usize>,
}

/// The symbols of a module's globals. Equal modules get equal symbols, in any context.
pub struct Symbols(FxHashMap<Value, (Vec<u8>, bool)>);

/// How a program is built and judged.
pub struct Terms {
    pub hot_functions: Vec<String>,
    pub time_limit: Duration,
    /// What every run has to do, if that is known.
    pub behaviour: Option<Behaviour>,
}

pub struct Executor {
    linker: Linker,
    compiler: Compiler,
    arguments: Vec<String>,
    pub terms: Terms,
    functions: Vec<Function>,
    counters_used: usize,
    unwinds: bool,
    launch: Request,
}

fn aliased(mut global: Value) -> Value {
    while let Some(target) =
        global.operands().next().filter(|target| global.class() == Class::Alias && target.class().is_global())
    {
        global = target;
    }
    global
}

fn sparse(totals: &Totals) -> Profile {
    (0..)
        .zip(&totals[..PROFILE_LEN])
        .filter(|(_, total)| **total != 0)
        .map(|(index, total)| (index, *total))
        .collect()
}

fn executed(profile: &Profile) -> u64 {
    let totals = total_counter(0)..total_counter(KINDS.len() as u8);
    profile
        .iter()
        .filter(|(index, _)| totals.contains(index))
        .fold(0, |sum, (_, count)| sum.wrapping_add(*count))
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

impl Executor {
    pub fn new(inputs: &Inputs, limits: Limits, terms: Terms) -> anyhow::Result<Self> {
        Ok(Self {
            linker: Linker::new(Sandbox::new(inputs, limits)?),
            compiler: Compiler::default(),
            arguments: ["program".to_owned()].into_iter().chain(inputs.args.clone()).collect(),
            terms,
            functions: Vec::new(),
            counters_used: 0,
            unwinds: false,
            launch: Request::default(),
        })
    }

    /// Each global's symbol, and whether the program itself supplies it.
    pub fn symbols(&mut self, module: &Module) -> anyhow::Result<Symbols> {
        let mut symbols = FxHashMap::default();
        for (place, global) in module.globals().enumerate().filter(|(_, global)| !global.is_intrinsic()) {
            let name = match global.name() {
                name if global.has_local_linkage() || name.is_empty() => {
                    format!("local.{place}").into_bytes()
                }
                name => name.strip_prefix(b"\x01").unwrap_or(name).to_vec(),
            };
            // An inline function that no library has would be inlined by any real build.
            let own = match global.linkage() {
                Linkage::LLVMAvailableExternallyLinkage => self.linker.find(&name)? == 0,
                _ => !global.is_declaration(),
            };
            symbols.insert(global, (name, own));
        }
        Ok(Symbols(symbols))
    }

    /// Adds counters to `locals`, a copy of the listed body of definition `place` that lives in `module`.
    fn instrument(
        &mut self,
        place: usize,
        listing: &Listing,
        module: &Module,
        locals: &[Value],
    ) -> Result<Code, Failure> {
        let range = &mut self.functions[place].counters;
        let plan = Plan::instrument(listing, locals, &Counters::new(module, COUNTERS), |count| {
            if count > range.len() {
                *range = self.counters_used..self.counters_used + count + count / 2;
                self.counters_used = range.end;
            }
            let fits = self.counters_used * 8 <= layout::COUNTERS.len();
            fits.then_some(range.start)
                .ok_or_else(|| Failure::new(Status::BuildFailed, "it has too many branches to count"))
        })?;
        Ok(Code { address: 0, unwind_table: None, plan, first_counter: range.start })
    }

    fn compile(&mut self, source: Source) -> Result<(Code, Vec<u8>), Failure> {
        let Source { module, symbols, place, function, listing } = source;
        let mut extract = Extract::new(module, function, |into: &Module, global: Value| {
            let global = aliased(global);
            let known = symbols.0.get(&global);
            let name = known.map_or(global.name(), |(name, _)| name);
            let mirror = into.global(name).unwrap_or_else(|| into.declare_like(global, name));
            match (known, global.constant_initializer()) {
                // A pass has added this literal since the program was loaded.
                (None, Some(content)) => {
                    mirror.set_constant_initializer(content);
                    mirror.set_linkage(Linkage::LLVMPrivateLinkage);
                    mirror.set_alignment(16);
                }
                _ if global.linkage() == Linkage::LLVMExternalWeakLinkage => {
                    mirror.set_linkage(global.linkage())
                }
                _ => mirror.make_plain(known.is_some_and(|(_, own)| *own)),
            }
            mirror
        });
        let locals = extract.copy_body(listing);
        extract.copy_personality(function);
        if !self.unwinds {
            extract.function.remove_function_attribute("uwtable");
            extract.function.add_function_attribute("nounwind");
        }
        let code = self.instrument(place, listing, &extract.module, &locals)?;
        Ok((code, self.compiler.compile(extract.module, self.functions[place].hot)?))
    }

    fn link(&mut self, (code, object): (Code, Vec<u8>)) -> anyhow::Result<Code> {
        let linked = self.linker.link(&object, false)?;
        Ok(Code { address: linked.functions[BODY], unwind_table: linked.unwind_table, ..code })
    }

    /// Compiles and links another body for a function of the loaded module.
    pub fn add_body(&mut self, source: Source) -> anyhow::Result<Code> {
        let compiled = self.compile(source)?;
        self.link(compiled)
    }

    /// Whether another job could run out of room for its bodies.
    pub fn is_crowded(&self) -> bool {
        self.linker.fullness() > 0.5
    }

    /// Starts an empty image, in which only the arguments and the stubs of `module` are defined.
    fn begin(&mut self, module: &Module) -> anyhow::Result<Symbols> {
        self.linker.clear();
        let is_cxx =
            |name: &[u8]| [&b"_Z"[..], b"__cxa_", b"__gxx_"].iter().any(|prefix| name.starts_with(prefix));
        let cxx = module.globals().any(|global| is_cxx(global.name()));
        if cxx && !self.linker.sandbox.open_library("libstdc++.so.6")? {
            bail!("the library libstdc++.so.6 is not installed");
        }
        self.unwinds = cxx || module.definitions().any(|function| function.personality().is_some());

        let mut pointers = Vec::new();
        for argument in &self.arguments {
            pointers.push(self.linker.add_data(&[argument.as_bytes(), &[0]].concat())?);
        }
        pointers.push(0);
        let arguments = Words {
            address: self.linker.add_data(bytemuck::cast_slice(&pointers))?,
            count: self.arguments.len(),
        };
        self.launch = Request { arguments, ..Request::default() };
        self.linker.define(b"__dso_handle", arguments.address);
        self.linker.define(COUNTERS.to_bytes(), layout::COUNTERS.start);
        self.counters_used = 1;

        let symbols = self.symbols(module)?;
        self.functions.clear();
        for function in module.definitions() {
            let ((symbol, own), name) =
                (&symbols.0[&function], String::from_utf8_lossy(function.name()).into_owned());
            let stub = own.then(|| self.linker.add_stub()).transpose()?;
            stub.into_iter().for_each(|stub| self.linker.define(symbol, stub));
            self.launch.main = stub.filter(|_| symbol == b"main").unwrap_or(self.launch.main);
            let hot = self.terms.hot_functions.contains(&name);
            self.functions.push(Function { name, size: 0, hot, stub, code: None, counters: 0..0 });
        }
        Ok(symbols)
    }

    /// Builds `module` as the program to run, in place of any earlier one.
    pub fn load(&mut self, module: Module) -> anyhow::Result<()> {
        let symbols = self.begin(&module)?;
        if self.launch.main == 0 {
            bail!(Failure::new(Status::BuildFailed, "it has no main function"));
        }
        let (mut apart, mut in_place, mut emptied) = (Vec::new(), Vec::new(), Vec::new());
        let mut listing = Listing::default();
        for (place, function) in module.definitions().enumerate() {
            listing.read(function);
            listing.number();
            self.functions[place].size = listing.insts().len();
            if self.functions[place].stub.is_none() {
                emptied.push(function);
            } else if function.blocks().any(Value::is_block_address_taken) {
                // Variables may hold the addresses of its blocks, so it is compiled with them.
                let code =
                    self.instrument(place, &listing, &module, &listing.locals().collect::<Vec<_>>())?;
                in_place.push((place, code, &symbols.0[&function].0));
            } else {
                apart.push((
                    place,
                    self.compile(Source {
                        module: &module,
                        symbols: &symbols,
                        place,
                        function,
                        listing: &listing,
                    })?,
                ));
                emptied.push(function);
            }
        }

        keep_variables(&module, &symbols, &emptied)?;
        let object = self.compiler.compile(module, false)?;
        let variables = self.linker.link(&object, true)?;
        for (order, (place, code, symbol)) in in_place.into_iter().enumerate() {
            let address =
                *variables.functions.get(symbol).context("a function is missing from its object")?;
            let unwind_table = variables.unwind_table.filter(|_| order == 0);
            self.functions[place].code = Some(Code { address, unwind_table, ..code });
        }
        for (place, compiled) in apart {
            self.functions[place].code = Some(self.link(compiled)?);
        }
        self.launch.constructors = self.linker.add_words(&variables.constructors)?;
        self.launch.destructors = self.linker.add_words(&variables.destructors)?;
        self.launch.frames = self.linker.add_words(&vec![0; self.functions.len()])?;
        Ok(())
    }

    /// Runs the loaded program, with the body that `choose` gives for a definition in place of its own.
    pub fn run<'a>(
        &mut self,
        choose: impl Fn(usize) -> Option<&'a Code>,
        by_function: bool,
    ) -> anyhow::Result<Run> {
        let bodies = self
            .functions
            .iter()
            .enumerate()
            .map(|(place, function)| choose(place).or(function.code.as_ref()));
        let bodies: Vec<_> = bodies.collect();
        for (function, code) in self.functions.iter().zip(&bodies) {
            function
                .stub
                .zip(*code)
                .into_iter()
                .for_each(|(stub, code)| self.linker.point(stub, code.address));
        }
        let tables: Vec<_> = bodies.iter().filter_map(|code| (*code)?.unwind_table).collect();
        let frames = self.linker.write_words(self.launch.frames.address, &tables);

        let sandbox = &mut self.linker.sandbox;
        sandbox.counters()[..self.counters_used].fill(0);
        let outcome = sandbox.run(Request { frames, ..self.launch }, self.terms.time_limit)?;
        if let Some(failure) =
            self.terms.behaviour.as_ref().and_then(|expected| difference(expected, &outcome.behaviour))
        {
            bail!(sandbox.heap_ran_out().unwrap_or(failure));
        }

        let (mut totals, mut functions, mut ran) = ([0; _], Vec::new(), Vec::new());
        for (function, code) in self.functions.iter().zip(bodies) {
            let counters = code
                .map_or(&[][..], |code| &sandbox.counters()[code.first_counter..][..code.plan.counters()]);
            let code = code.filter(|_| counters.iter().any(|count| *count != 0));
            ran.push(code.is_some());
            let Some(code) = code else { continue };
            code.plan.tally(counters, &mut totals);
            if by_function {
                let mut own = [0; _];
                code.plan.tally(counters, &mut own);
                functions.push((function.name.clone(), sparse(&own)));
            }
        }
        let profile = sparse(&totals);
        let counts = Counts {
            executed: executed(&profile),
            cycles: totals[CYCLES].div_ceil(100),
            profile,
            functions,
            ran,
        };
        Ok(Run { outcome, counts })
    }

    /// The functions that are hot by `counts`, which are by function.
    pub fn hot_functions(&self, counts: &Counts) -> Vec<String> {
        let functions =
            self.functions.iter().zip(&counts.ran).filter(|(_, ran)| **ran).zip(&counts.functions);
        let hot = functions
            .filter(|((function, _), (_, profile))| compiler::is_hot(function.size, executed(profile)));
        hot.map(|(_, (name, _))| name.clone()).collect()
    }

    /// The functions that would probably have been hot, had the last run not been cut short.
    pub fn busy_functions(&mut self) -> Vec<String> {
        let counters = self.linker.sandbox.counters();
        let busy =
            |function: &&Function| counters[function.counters.clone()].iter().any(|count| *count > 2000);
        self.functions.iter().filter(busy).map(|function| function.name.clone()).collect()
    }

    pub fn last_error_line(&self) -> Option<String> {
        self.linker.sandbox.last_error_line()
    }
}

/// A body to compile.
pub struct Source<'a> {
    pub module: &'a Module,
    pub symbols: &'a Symbols,
    /// The function's place among the module's definitions.
    pub place: usize,
    pub function: Value,
    pub listing: &'a Listing,
}

/// Drops the `emptied` bodies, and makes every global a plain symbol that other objects can refer to.
fn keep_variables(module: &Module, symbols: &Symbols, emptied: &[Value]) -> Result<(), Failure> {
    for global in module.globals().collect::<Vec<_>>() {
        match global.class() {
            Class::Alias if aliased(global).class() != Class::Alias => {
                global.replace_uses_with(aliased(global));
                global.erase_global();
            }
            Class::Alias | Class::IFunc => {
                return Err(Failure::new(Status::BuildFailed, "it has an ifunc, or an alias with an offset"));
            }
            _ => {}
        }
    }
    emptied.iter().for_each(|function| function.delete_body());
    for (global, (name, own)) in module.globals().filter_map(|global| Some((global, symbols.0.get(&global)?)))
    {
        global.set_name(name);
        if *own || global.is_declaration() {
            global.make_plain(*own);
        }
        if *own && global.class() == Class::Variable && !global.section().starts_with(b".init_array") {
            global.set_section(c"");
            // Passes raise alignments, and no address should move when they do.
            global.set_alignment(module.effective_alignment(global).max(16));
        }
    }
    Ok(())
}
