//! Stores and restores what a nondeterministic action did, since running it again may do something else.
//!
//! A patch is bitcode that holds one function's new body. It names each global by its place among the
//! references of the old body, because the names of literals depend on the route to a state.

use anyhow::Context;
use phasemill_schema::id::PatchId;
use phasemill_schema::outcome::Patch;

use crate::extract::{BODY, Extract};
use crate::identity::{Hasher, References, mix};
use crate::llvm::{Listing, Module, Value};

/// A function as it was before the action.
pub struct Before {
    pub place: usize,
    pub hash: u128,
    pub references: References,
}

impl Before {
    pub fn of(hasher: &mut Hasher, place: usize, listing: &Listing) -> Self {
        Self { place, hash: hasher.body(listing), references: hasher.references().clone() }
    }

    /// The patch to the listed body, whose hash is `hash`. There is none if it refers to a new global.
    pub fn patch(
        &self,
        module: &Module,
        function: Value,
        listing: &Listing,
        hash: u128,
    ) -> Option<(PatchId, Patch)> {
        let mut extract = Extract::new(module, function, |into: &Module, global| {
            let place = self.references.get_index_of(&global).unwrap_or(usize::MAX);
            into.declare_like(global, place.to_string().as_bytes())
        });
        extract.copy_body(listing);
        extract.mirrors.keys().all(|global| self.references.contains(global)).then(|| {
            let patch = Patch { function: Some(self.place as u32), bitcode: extract.module.bitcode().into() };
            (PatchId(mix(&[self.place as u128, self.hash, hash])), patch)
        })
    }
}

pub fn restore(module: Module, patch: &Patch) -> anyhow::Result<Module> {
    let Some(place) = patch.function else {
        return module.context().fresh().parse("patch", &patch.bitcode).map_err(anyhow::Error::msg);
    };
    let function = module.definitions().nth(place as usize).context("a patch names a missing function")?;
    let before = Before::of(&mut Hasher::new(&module), place as usize, &Listing::of(function));
    let stored = module.context().parse("patch", &patch.bitcode).map_err(anyhow::Error::msg)?;
    let body = stored.function(BODY).context("a patch has no body")?;

    let globals = stored.globals().filter(|mirror| *mirror != body).map(|mirror| {
        let place = str::from_utf8(mirror.name()).ok().and_then(|name| name.parse().ok());
        let global = place.map_or_else(
            || module.function(mirror.name()),
            |place| before.references.get_index(place).copied(),
        );
        global.map(|global| [mirror, global]).context("a patch names a missing global")
    });
    body.settle(&globals.collect::<Result<Vec<_>, _>>()?);
    function.erase_blocks();
    Listing::of(body).copy_into(function, |_| None);
    Ok(module)
}
