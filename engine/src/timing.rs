//! `runtime`: times a whole-program build with no counters.
//!
//! Hosts differ, and so does one host from second to second. So a state runs in turn with the start state,
//! and what is measured is the ratio of the two. The time is the run's CPU time, from fork to exit.

use anyhow::Context;
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget};
use phasemill_schema::config::Measure;
use phasemill_schema::id::{CodeId, digest};
use phasemill_schema::observation::Timing;
use phasemill_schema::outcome::{Failure, Status};
use phasemill_schema::program::Program;
use rustc_hash::FxHashMap;

use crate::launcher::Launcher;
use crate::linker::is_loaded;
use crate::llvm::{Class, Emitter, Level, Linkage, Module};

/// Timing stops when the 95% interval of the median ratio is this close around it, or the budget is spent.
const TIGHT: f64 = 0.01;
const BUDGET_SECONDS: f64 = 0.5;
const FEWEST_PAIRS: usize = 3;
/// Fewer pairs than this can look tight by luck.
const PAIRS_TO_TRUST: usize = 7;
const MOST_PAIRS: usize = 100;
const CACHE_LINE: u32 = 64;

/// A program that is ready to run.
struct Native {
    launcher: Launcher,
    unwind_table: Option<usize>,
}

pub struct Timer {
    emitter: Emitter,
    start: Native,
    start_code: CodeId,
    state: Native,
    known: FxHashMap<CodeId, Timing>,
}

/// Hashes what an object puts in memory, and not the names of its own symbols.
fn code_id(object: &[u8]) -> anyhow::Result<CodeId> {
    let object = object::File::parse(object).context("reading an object file")?;
    let mut parts = Vec::new();
    for section in object.sections().filter(is_loaded) {
        parts.push(digest([section.data()?, &section.size().to_le_bytes(), &section.align().to_le_bytes()]));
        for (offset, relocation) in section.relocations() {
            let RelocationTarget::Symbol(symbol) = relocation.target() else { continue };
            let symbol = object.symbol_by_index(symbol)?;
            let place = [
                offset,
                relocation.addend() as u64,
                symbol.address(),
                symbol.section_index().map_or(0, |index| index.0 as u64),
            ];
            parts.push(digest([
                bytemuck::cast_slice(&place),
                if symbol.is_undefined() { symbol.name_bytes()? } else { &[] },
            ]));
        }
    }
    Ok(CodeId(digest([bytemuck::cast_slice::<_, u8>(&parts)])))
}

/// The value below which the share `rank` of `values` lies.
fn quantile(values: impl Iterator<Item = f64>, rank: f64) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    let place = rank * (values.len() - 1) as f64;
    let (low, high) = (values[place.floor() as usize], values[place.ceil() as usize]);
    low + (high - low) * place.fract()
}

/// The median of the ratios, and half the width of its 95% interval as a share of it (McGill's notch).
fn ratio_and_spread(pairs: &[[f64; 2]]) -> (f64, f64) {
    let [low, median, high] =
        [0.25, 0.5, 0.75].map(|rank| quantile(pairs.iter().map(|[start, state]| state / start), rank));
    (median, 1.58 * (high - low) / (pairs.len() as f64).sqrt() / median)
}

impl Native {
    fn compile(&mut self, emitter: &mut Emitter, module: Module) -> anyhow::Result<Vec<u8>> {
        self.launcher.begin(&module)?;
        for global in module.globals().filter(|global| !global.is_intrinsic()) {
            let own = self.launcher.supplies(global)?;
            if own
                && matches!(
                    global.linkage(),
                    Linkage::LLVMAvailableExternallyLinkage | Linkage::LLVMCommonLinkage
                )
            {
                global.set_linkage(Linkage::LLVMExternalLinkage);
            }
            global.set_near(own);
            if own && global.class() == Class::Function {
                // Otherwise a change to one function would speed up or slow down those that it shifts.
                global.set_alignment(global.alignment().max(CACHE_LINE));
            }
        }
        crate::thread_locals::lower(&module);
        Ok(emitter.emit(module).map_err(|message| Failure::new(Status::BuildFailed, message))?)
    }

    fn link(&mut self, object: &[u8]) -> anyhow::Result<()> {
        let linked = self.launcher.linker.link(object, true)?;
        self.unwind_table = linked.unwind_table;
        Ok(self.launcher.finish(&linked, 1)?)
    }

    fn seconds(&mut self) -> anyhow::Result<f64> {
        Ok(self.launcher.run(self.unwind_table.as_slice())?.cpu.as_secs_f64().max(1e-6))
    }
}

impl Timer {
    pub fn new(program: &Program, measure: &Measure, start_module: Module) -> anyhow::Result<Self> {
        let native = || {
            anyhow::Ok(Native { launcher: Launcher::checked(program, measure.limits)?, unwind_table: None })
        };
        let (mut emitter, mut start) = (Emitter::native(Level::numbered(measure.setup.level)), native()?);
        let object = start.compile(&mut emitter, start_module)?;
        start.link(&object)?;
        Ok(Self {
            emitter,
            start,
            start_code: code_id(&object)?,
            state: native()?,
            known: FxHashMap::default(),
        })
    }

    /// Equal machine code is timed once.
    pub fn time(&mut self, module: Module) -> anyhow::Result<Timing> {
        let object = self.state.compile(&mut self.emitter, module)?;
        let code = code_id(&object)?;
        if let Some(known) = self.known.get(&code) {
            return Ok(known.clone());
        }
        self.state.link(&object)?;
        // One run each fills the caches.
        let mut spent = self.start.seconds()? + self.state.seconds()?;
        let mut pairs = Vec::new();
        let (ratio, spread) = loop {
            // Taking turns to go first cancels any drift.
            let early = (pairs.len() % 2 == 1).then(|| self.state.seconds()).transpose()?;
            let pair = [self.start.seconds()?, early.map_or_else(|| self.state.seconds(), Ok)?];
            pairs.push(pair);
            spent += pair[0] + pair[1];
            let (ratio, spread) = ratio_and_spread(&pairs);
            let tight = pairs.len() >= PAIRS_TO_TRUST && spread <= TIGHT;
            if tight || pairs.len() >= MOST_PAIRS || pairs.len() >= FEWEST_PAIRS && spent >= BUDGET_SECONDS {
                break (ratio, spread);
            }
        };
        let nanoseconds = |seconds: f64| (seconds * 1e9).round() as u64;
        let timing = Timing {
            code,
            relative: if code == self.start_code { 1.0 } else { ratio },
            start_nanoseconds: nanoseconds(quantile(pairs.iter().map(|[start, _]| *start), 0.5)),
            samples: pairs.iter().map(|[_, state]| nanoseconds(*state)).collect(),
            spread,
            host: nix::sys::utsname::uname()?.nodename().to_string_lossy().into_owned(),
        };
        Ok(self.known.entry(code).or_insert(timing).clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_disturbed_run_does_not_move_the_ratio() {
        let pairs = [[2.0, 1.0], [4.0, 2.0], [2.0, 9.0], [2.0, 1.0], [6.0, 3.0]];
        assert_eq!(ratio_and_spread(&pairs), (0.5, 0.0));
        let (ratio, spread) = ratio_and_spread(&[[1.0, 1.0], [1.0, 2.0], [1.0, 3.0], [1.0, 4.0]]);
        assert_eq!((ratio, spread), (2.5, 1.58 * 1.5 / 2.0 / 2.5));
    }
}
