//! The definition of a step: read the state's bitcode, run the action, verify, write.
//!
//! It is what one call of `opt -preserve-bc-uselistorder=false` does. Every step gets a new context and new
//! pass managers, so nothing but the bitcode carries over.

use std::collections::BTreeMap;

use phasemill_schema::action::{Action, CONSTPROP};
use phasemill_schema::id::{PatchId, StateId};
use phasemill_schema::outcome::{Failure, Patch, Status};

use crate::constprop;
use crate::features::Features;
use crate::identity::{Hasher, state_id};
use crate::llvm::{Context, Listing, Module, Names, Passes};
use crate::patch::{self, Before};

pub struct State {
    pub id: StateId,
    pub bitcode: Vec<u8>,
    pub features: Features,
    names: Names,
}

pub type Patches = BTreeMap<PatchId, Patch>;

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
        Self { id: state_id(hasher.globals(module, &placed), &bodies), bitcode, features, names }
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
    pub fn apply_and_record(&self, passes: &Passes, action: &Action) -> Result<(Self, Patches), Failure> {
        let module = self.module()?;
        let mut hasher = Hasher::new(&module);
        let placed = hasher.placed(&module);
        let globals = hasher.globals(&module, &placed);
        let bodies = module.definitions().enumerate();
        let bodies: Vec<_> =
            bodies.map(|(place, function)| Before::of(&mut hasher, place, &Listing::of(function))).collect();
        transform(passes, &module, action)?;
        let next = self.next(&module)?;
        if next.id == self.id {
            return Ok((next, Patches::new()));
        }

        let (was_irregular, mut hasher) = (hasher.saw_irregular(), Hasher::new(&module));
        let placed = hasher.placed(&module);
        let only_bodies = hasher.globals(&module, &placed) == globals && !was_irregular;
        let patches = module.definitions().zip(&bodies).filter_map(|(function, before)| {
            let listing = Listing::of(function);
            let hash = hasher.body(&listing);
            (hash != before.hash).then(|| before.patch(&module, function, &listing, hash))
        });
        let whole =
            || [(PatchId(next.id.0), Patch { function: None, bitcode: next.bitcode.clone().into() })].into();
        let patches =
            only_bodies.then(|| patches.collect::<Option<Patches>>()).flatten().unwrap_or_else(whole);
        Ok((next, patches))
    }

    pub fn restore(&self, patches: &[Patch]) -> anyhow::Result<Self> {
        Ok(self.next(&patches.iter().try_fold(self.module()?, patch::restore)?)?)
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
