//! Actions that bet on what a program will do, and those that tidy up around them. docs/speculation.md
//! describes each.
//!
//! A function has an optimistic version, and behind each guard a fallback that carries on from the same point
//! without the guess. Both are blocks of the one function, so no runtime is needed. Nothing is remembered
//! between actions: `guards` reads the versions from the IR, as LLVM's passes have left it.

mod flow;
mod fork;
mod guards;
mod hoist;
mod inline;
mod lifetimes;
mod prune;
mod values;

pub use guards::Guards;
use phasemill_schema::pipeline::Pass;

use crate::counted::Runner;
use crate::llvm::{Listing, Module, Opcode, Passes, Value};

/// No action here grows a function beyond this many instructions.
const LARGEST: usize = 20_000;

#[derive(Clone, Copy)]
pub enum Speculation {
    PruneArm { arm: bool, pinned: bool },
    PruneCold,
    SpecializeValue,
    HoistGuards,
    DropFallbacks,
    HoistDrop,
    MinLive,
    Inline(inline::Budget),
}

/// Whether its blocks can be copied and its values spilled without changing what it does.
fn is_plain(function: Value, listing: &Listing) -> bool {
    use Opcode::*;
    let is_tied = |inst: &crate::llvm::Inst| {
        let is_tied_call = || {
            ["returns_twice", "convergent", "noduplicate"].iter().any(|name| inst.value.call_has(name))
                || listing.callee(inst).is_some_and(|callee| callee.name() == b"llvm.eh.sjlj.setjmp")
        };
        matches!(inst.opcode, IndirectBr | CallBr | LandingPad | CleanupPad | CatchPad | CatchSwitch)
            || inst.ty.is_token()
            || inst.opcode == Call && is_tied_call()
    };
    !function.has_function_attribute("naked")
        && function.garbage_collector().is_empty()
        && !listing.block_values().iter().any(|block| block.is_block_address_taken())
        && !listing.insts().iter().any(is_tied)
}

impl Speculation {
    pub fn of(pass: &Pass) -> Option<Self> {
        let mut parameters = pass.parameters.as_deref().filter(|_| pass.nested.is_none())?.split(';');
        parameters.next().filter(|version| *version == "v1")?;
        let numbers: Vec<usize> = parameters.map(|number| number.parse().ok()).collect::<Option<_>>()?;
        Some(match (pass.name.strip_prefix("phasemill-")?, &numbers[..]) {
            ("prune-true", []) => Self::PruneArm { arm: true, pinned: false },
            ("prune-false", []) => Self::PruneArm { arm: false, pinned: false },
            ("prune-false-no-hoist", []) => Self::PruneArm { arm: false, pinned: true },
            ("prune-cold", []) => Self::PruneCold,
            ("specialize-value", []) => Self::SpecializeValue,
            ("hoist-guards", []) => Self::HoistGuards,
            ("drop-fallbacks", []) => Self::DropFallbacks,
            ("hoist-drop", []) => Self::HoistDrop,
            ("min-live", []) => Self::MinLive,
            ("inline", &[depth, sites, size]) => Self::Inline(inline::Budget { depth, sites, size }),
            _ => return None,
        })
    }

    /// Acts on those of the module's plain functions that are `admitted`.
    pub fn run(
        self,
        passes: &Passes,
        runner: &mut Runner,
        module: &Module,
        admitted: impl Fn(&Value) -> bool,
    ) -> anyhow::Result<()> {
        let definitions = module.definitions().enumerate().filter(|(_, function)| admitted(function));
        let bodies =
            definitions.map(|(place, function)| Body { place, function, listing: Listing::of(function) });
        let bodies = bodies.filter(|body| is_plain(body.function, &body.listing));
        match self {
            Self::PruneArm { arm, pinned } => {
                bodies.for_each(|body| prune::first(module, &body, arm, pinned))
            }
            Self::PruneCold => prune::cold(runner, module, bodies)?,
            Self::SpecializeValue => values::specialize(runner, module, bodies)?,
            Self::HoistGuards => bodies.for_each(|body| hoist::run(module, &body)),
            Self::DropFallbacks => bodies.for_each(|body| guards::drop_unguarded(&body)),
            Self::HoistDrop => bodies.for_each(|body| lifetimes::run(module, &body, false)),
            Self::MinLive => bodies.for_each(|body| lifetimes::run(module, &body, true)),
            Self::Inline(budget) => inline::run(passes, module, bodies.map(|body| body.function), budget),
        }
        Ok(())
    }
}

/// A function, as it was before the action.
struct Body {
    /// Among the module's definitions.
    place: usize,
    function: Value,
    listing: Listing,
}
