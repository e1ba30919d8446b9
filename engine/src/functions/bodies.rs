//! All that is known of the versions of one function.

use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::inert::Traits;
use super::symbols::{Change, Symbol};
use crate::counted::Code;
use crate::features::Features;
use crate::llvm::{Packed, Value};
use phasemill_schema::observation::Size;

/// A place in [`Function::bodies`].
pub type BodyId = u32;

/// A place in the list of environments. Zero is the start's.
pub type EnvironmentId = u32;

/// The body that the function has in the start state.
pub const START: BodyId = 0;

/// One pass on one body, with all else that decides its result.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Step {
    pub body: BodyId,
    pub action: u16,
    pub environment: EnvironmentId,
}

#[derive(Clone)]
pub struct Transition {
    pub body: BodyId,
    pub changes: Option<Rc<[Change]>>,
    pub patch: Option<Rc<[u8]>>,
}

pub struct Body {
    pub hash: u128,
    pub features: Features,
    pub traits: Traits,
    pub visible: Box<[Symbol]>,
    /// The step that first gave it, by which it can be made again.
    pub origin: Option<Step>,
    /// It cannot be made again, so its IR is never freed.
    pub pinned: bool,
    pub packed: Option<Packed>,
    /// When it was last in the function, by the workshop's clock.
    pub used_at: u64,
    /// For each block, whether it is expected never to run. Empty if that is not followed.
    pub unvisited: Box<[bool]>,
    pub code: Option<Code>,
}

pub struct Function {
    pub value: Value,
    /// Its place among the module's definitions.
    pub place: usize,
    pub bodies: Vec<Body>,
    pub by_hash: FxHashMap<u128, BodyId>,
    /// `None` marks what has to be left to the reference path.
    pub transitions: FxHashMap<Step, Option<Transition>>,
    pub sizes: FxHashMap<(BodyId, EnvironmentId), Option<Size>>,
    /// Whether the program ever calls it. If not, its bodies need no code.
    pub runs: bool,
    /// All that any of its bodies can see.
    pub seen: BTreeSet<Symbol>,
    /// The version that is in the module, if it is not a stub.
    pub loaded: Option<BodyId>,
    /// The size of the packed bodies that could be made again.
    pub spare_bytes: usize,
}

impl Function {
    /// Returns the new body's id.
    pub fn add(&mut self, body: Body) -> BodyId {
        self.seen.extend(&body.visible);
        self.by_hash.insert(body.hash, self.bodies.len() as BodyId);
        self.bodies.push(body);
        self.bodies.len() as BodyId - 1
    }

    pub fn keep(&mut self, id: BodyId, packed: Option<Packed>) {
        let body = &mut self.bodies[id as usize];
        let bytes =
            |packed: &Option<Packed>| packed.as_ref().filter(|_| !body.pinned).map_or(0, Packed::bytes);
        self.spare_bytes = self.spare_bytes + bytes(&packed) - bytes(&body.packed);
        body.packed = packed;
    }
}

impl std::ops::Index<BodyId> for Function {
    type Output = Body;

    fn index(&self, body: BodyId) -> &Body {
        &self.bodies[body as usize]
    }
}

impl std::ops::IndexMut<BodyId> for Function {
    fn index_mut(&mut self, body: BodyId) -> &mut Body {
        &mut self.bodies[body as usize]
    }
}
