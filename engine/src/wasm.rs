//! WebAssembly objects: their size, and for a generated `ssa` program, whether they compute what its IR says.
//!
//! Such a program is a straight line of calls. Each operation is imported as a function that notes its arguments
//! and returns values that no other has, so any value that reaches the wrong place shows in the notes.

use anyhow::{Context, bail};
use phasemill_schema::observation::Size;
use phasemill_schema::outcome::{Failure, Status};
use rustc_hash::FxHashMap;
use wasmi::{Engine, Extern, ExternType, Func, Global, Instance, Memory, Ref, Store, Table, Val};
use wasmparser::{Parser, Payload};

use crate::llvm::{Listing, Module, Opcode};

const ENTRY: &str = "phasemill.entry";
/// The results of the n-th call are the numbers from n times this.
const RESULTS_PER_CALL: i32 = 1000;

pub fn size(object: &[u8]) -> anyhow::Result<Size> {
    let mut size = Size::default();
    for payload in Parser::new(0).parse_all(object) {
        match payload.context("reading a WebAssembly object")? {
            Payload::CodeSectionEntry(body) => size.text += body.as_bytes().len() as u64,
            Payload::DataSection(segments) => {
                for segment in segments {
                    // The format has no segment that takes no room, so zeros are stored.
                    let data = segment?.data;
                    *(if data.iter().all(|byte| *byte == 0) { &mut size.bss } else { &mut size.data }) +=
                        data.len() as u64;
                }
            }
            _ => {}
        }
    }
    Ok(size)
}

/// The calls that a program makes, in order, each with its arguments.
#[derive(Default)]
pub struct Calls(Vec<(String, Vec<i32>)>);

impl Calls {
    /// Returns the call's first result.
    fn note(&mut self, name: &str, arguments: Vec<i32>) -> i32 {
        self.0.push((name.to_owned(), arguments));
        self.0.len() as i32 * RESULTS_PER_CALL
    }

    /// Interprets `module`, if it is one function that only passes results between operations.
    pub fn of(module: &Module) -> Option<Self> {
        let [function] = module.definitions().collect::<Vec<_>>()[..] else { return None };
        let (listing, mut calls, mut values) = (Listing::of(function), Self::default(), FxHashMap::default());
        for inst in listing.insts() {
            let known = |count| {
                let operands = listing.operands(inst)[..count].iter();
                operands.map(|entry| values.get(&entry.value()).copied()).collect::<Option<Vec<i32>>>()
            };
            let value = match inst.opcode {
                Opcode::Call => {
                    let name = str::from_utf8(listing.callee(inst)?.name())
                        .ok()
                        .filter(|name| name.starts_with("op_"))?;
                    calls.note(name, known(inst.operands().len() - 1)?)
                }
                Opcode::ExtractValue => known(1)?[0] + listing.entries()[inst.extras()][0].number() as i32,
                Opcode::Ret if inst.operands().is_empty() => break,
                _ => return None,
            };
            values.insert(inst.value, value);
        }
        (function.arguments().next().is_none() && !calls.0.is_empty()).then_some(calls)
    }

    /// Makes the function of `module` one that [`Self::check`] can call. Its code stays the same.
    pub fn expose(module: &Module) {
        module
            .definitions()
            .for_each(|function| function.set_text_attribute("wasm-export-name", ENTRY.as_bytes()));
    }

    /// An object is a whole module already, which imports its memory and its stack pointer.
    fn run(object: &[u8]) -> Result<Self, wasmi::Error> {
        let engine = Engine::default();
        let (module, mut store) =
            (wasmi::Module::new(&engine, object)?, Store::new(&engine, Self::default()));
        let mut imports = Vec::<Extern>::new();
        for import in module.imports() {
            let name = import.name().to_owned();
            imports.push(match import.ty() {
                ExternType::Memory(_) => Memory::new(&mut store, wasmi::MemoryType::new(1, None))?.into(),
                ExternType::Global(ty) => Global::new(&mut store, Val::I32(1 << 16), ty.mutability()).into(),
                ExternType::Table(ty) => Table::new(&mut store, *ty, Ref::null(ty.element()))?.into(),
                ExternType::Func(ty) => {
                    Func::new(&mut store, ty.clone(), move |mut caller, arguments, results| {
                        let first =
                            caller.data_mut().note(&name, arguments.iter().filter_map(Val::i32).collect());
                        results.iter_mut().zip(first..).for_each(|(result, value)| *result = Val::I32(value));
                        Ok(())
                    })
                    .into()
                }
            });
        }
        Instance::new(&mut store, &module, &imports)?
            .get_typed_func::<(), ()>(&store, ENTRY)?
            .call(&mut store, ())?;
        Ok(store.into_data())
    }

    /// Fails unless `object` makes these calls.
    pub fn check(&self, object: &[u8]) -> anyhow::Result<()> {
        let made = Self::run(object).map_err(|error| {
            Failure::new(Status::RunCrash, format!("the WebAssembly does not run: {error}"))
        })?;
        let mut places = 0..self.0.len().max(made.0.len());
        let Some(place) = places.find(|place| self.0.get(*place) != made.0.get(*place)) else {
            return Ok(());
        };
        let [due, made] = [self, &made].map(|calls| {
            calls
                .0
                .get(place)
                .map_or("nothing".to_owned(), |(name, arguments)| format!("{name}{arguments:?}"))
        });
        let detail = format!("call {} is {made} in the WebAssembly, and {due} in the IR", place + 1);
        bail!(Failure::new(Status::WrongOutput, detail))
    }
}

#[cfg(test)]
mod tests {
    use phasemill_schema::architecture::Architecture;

    use super::*;
    use crate::llvm::{Context, Names};
    use crate::size::Sizer;

    const PROGRAM: &[u8] = b"declare {i32, i32} @op_0_to_2()
        declare void @op_2_to_0(i32, i32)
        define void @f() {
          %pair = call {i32, i32} @op_0_to_2()
          %first = extractvalue {i32, i32} %pair, 0
          %second = extractvalue {i32, i32} %pair, 1
          call void @op_2_to_0(i32 %second, i32 %first)
          ret void
        }";

    #[test]
    fn two_operands_that_are_swapped_in_the_code_are_caught() {
        let module = Context::new(Names::Keep).parse("f", PROGRAM).unwrap();
        module.set_target(Architecture::Wasm32);
        let calls = Calls::of(&module).unwrap();
        Calls::expose(&module);
        let mut object = Sizer::new(2).object(module).unwrap();
        calls.check(&object).unwrap();

        let reads_two_locals = |code: &[u8]| matches!(code, [0x20, 0 | 1, 0x20, 0 | 1, 0x10]);
        let place = object.windows(5).position(reads_two_locals).unwrap();
        object.swap(place + 1, place + 3);
        let error = calls.check(&object).unwrap_err().to_string();
        assert!(
            error.contains("op_2_to_0[1000, 1001] in the WebAssembly, and op_2_to_0[1001, 1000]"),
            "{error}"
        );
    }
}
