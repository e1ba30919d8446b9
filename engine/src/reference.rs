//! The definition of a step: read the state's bitcode, run the action, verify, write.
//!
//! It is what one call of `opt -preserve-bc-uselistorder=false` does. Every step gets a new context and new
//! pass managers, so nothing but the bitcode carries over.

use anyhow::Context as _;
use phasemill_schema::action::{Action, CONSTPROP};
use phasemill_schema::id::StateId;
use phasemill_schema::outcome::{Failure, Patch, Status};

use crate::constprop;
use crate::features::Features;
use crate::identity::{Hasher, state_id};
use crate::llvm::{Context, Listing, Module, Names, Passes, Value};
use crate::patch;

pub struct State {
    pub id: StateId,
    pub bitcode: Vec<u8>,
    pub features: Features,
    /// The two parts of the id.
    globals: u128,
    bodies: Vec<u128>,
    names: Names,
}

impl State {
    /// `names` is what the states that follow from this one do with local names.
    pub fn read(bitcode: &[u8], names: Names) -> anyhow::Result<Self> {
        let module = Context::new(names).parse("state", bitcode).map_err(anyhow::Error::msg)?;
        Ok(Self::describe(&module, bitcode.to_vec(), names))
    }

    fn describe(module: &Module, bitcode: Vec<u8>, names: Names) -> Self {
        let mut hasher = Hasher::new(module);
        let mut features = Features::of_functions(module.functions().count());
        let mut listing = Listing::default();
        let bodies = module.definitions().map(|function| {
            listing.read(function);
            listing.number();
            features.add(&Features::of_body(module, &listing));
            hasher.body(&listing)
        });
        let bodies: Vec<_> = bodies.collect();
        let placed = hasher.placed(module);
        let globals = hasher.globals(module, &placed);
        Self { id: state_id(globals, &bodies), bitcode, features, globals, bodies, names }
    }

    /// Only a module that passes the verifier becomes a state.
    fn next(&self, module: &Module) -> Result<Self, Failure> {
        module.verify().map_err(|message| Failure::new(Status::InvalidIr, message))?;
        Ok(Self::describe(module, module.bitcode(), self.names))
    }

    pub fn module(&self) -> Result<Module, Failure> {
        let module = Context::new(self.names).parse("program", &self.bitcode);
        module.map_err(|message| Failure::new(Status::InvalidIr, message))
    }

    pub fn apply(&self, passes: &Passes, action: &Action) -> Result<Self, Failure> {
        let module = self.module()?;
        transform(passes, &module, action)?;
        self.next(&module)
    }

    /// Applies a nondeterministic action, and gives the patches that [`Self::restore`] needs to repeat it.
    pub fn apply_and_record(&self, passes: &Passes, action: &Action) -> Result<(Self, Vec<Patch>), Failure> {
        let module = self.module()?;
        let before: Vec<_> = module.definitions().map(Listing::of).collect();
        transform(passes, &module, action)?;
        let next = self.next(&module)?;

        let functions =
            (0..).zip(module.definitions()).zip(&before).zip(self.bodies.iter().zip(&next.bodies));
        let patches =
            functions.filter(|(_, (old, new))| old != new).map(|(((place, function), before), _)| {
                // A patch makes new blocks, and so would lose the addresses of the old ones.
                let bytes = patch::describe(before, &Listing::of(function))?.into();
                (!function.blocks().any(Value::is_block_address_taken))
                    .then_some(Patch { function: Some(place), bytes })
            });
        let patches = (self.globals == next.globals).then(|| patches.collect()).flatten();
        let patches =
            patches.unwrap_or_else(|| vec![Patch { function: None, bytes: next.bitcode.clone().into() }]);
        Ok((next, patches))
    }

    pub fn restore(&self, patches: &[Patch]) -> anyhow::Result<Self> {
        let module = self.module()?;
        for Patch { function, bytes } in patches {
            let Some(place) = function else { return Self::read(bytes, self.names) };
            let function = module
                .definitions()
                .nth(*place as usize)
                .context("a stored patch names a missing function")?;
            let spare = module.declare_like(function, b"");
            patch::apply(function, spare, bytes)?;
            spare.erase_global();
        }
        Ok(self.next(&module)?)
    }
}

fn transform(passes: &Passes, module: &Module, action: &Action) -> Result<(), Failure> {
    for attribute in &action.attributes {
        module.definitions().for_each(|function| function.add_function_attribute(attribute));
    }
    if action.pipeline == CONSTPROP {
        module.definitions().for_each(|function| constprop::run(passes, function, &Listing::of(function)));
        return Ok(());
    }
    passes.run_on_module(&action.pipeline, module).map_err(|message| Failure::new(Status::PassCrash, message))
}
