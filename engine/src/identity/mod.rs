//! State ids.
//!
//! An id is the hash of the function bodies' hashes, in order, and of a sum with one term for each global
//! and one for the module's own properties. Being a sum, it ignores the order of declarations and literals,
//! and the fast path can update it without the module.

mod hasher;

pub use hasher::{Hasher, References, mix};
use phasemill_schema::ENGINE_VERSION;
use phasemill_schema::id::{StateId, digest};

use crate::llvm::{Attributes, Class, Module, Value};

pub fn state_id(globals: u128, bodies: &[u128]) -> StateId {
    StateId(mix(&[ENGINE_VERSION.into(), globals, mix(bodies)]))
}

/// The part of a global that a function pass may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Facet {
    Attributes(Attributes),
    Alignment(u32),
    Nothing,
}

impl Facet {
    pub fn of(global: Value) -> Self {
        match global.class() {
            Class::Function => Self::Attributes(global.attributes()),
            Class::Variable => Self::Alignment(global.alignment()),
            _ => Self::Nothing,
        }
    }

    pub fn apply_to(self, global: Value) {
        match self {
            Self::Attributes(attributes) => global.set_function_attributes(attributes),
            Self::Alignment(bytes) => global.set_alignment(bytes),
            Self::Nothing => {}
        }
    }
}

impl Hasher {
    /// All of a global but its facet, its body and its place in the module.
    pub fn unplaced(&mut self, global: Value) -> u128 {
        self.begin();
        let (numbers, strings) = global.properties();
        let mut parts = vec![self.value(global), self.ty(global.ty()), self.ty(global.value_type())];
        parts.extend([digest([bytemuck::cast_slice::<_, u8>(&numbers)]), digest(strings)]);
        // A function that has lost its personality keeps null operands until it is reloaded.
        let operands = global
            .operands()
            .filter(|operand| global.class() != Class::Function || !operand.is_plain_scalar());
        parts.extend(operands.map(|operand| self.value(operand)));
        if matches!(global.class(), Class::Function | Class::Variable) {
            parts.push(self.attachments(global.attachments().into_iter()));
        }
        if global.class() == Class::Variable {
            parts.push(self.attributes(global.attributes()));
        }
        mix(&parts)
    }

    /// Every global, with the hash of all of it but its facet and its body.
    pub fn placed(&mut self, module: &Module) -> Vec<(Value, u128)> {
        let mut place = 0;
        let placed = module.globals().map(|global| {
            let hash = self.unplaced(global);
            if global.is_declaration() || global.is_literal() {
                return (global, hash);
            }
            place += 1;
            (global, mix(&[hash, place]))
        });
        placed.collect()
    }

    /// One global's term of the sum.
    pub fn term(&mut self, fixed: u128, facet: Facet) -> u128 {
        let facet = match facet {
            Facet::Attributes(attributes) => self.attributes(attributes),
            Facet::Alignment(bytes) => bytes.into(),
            Facet::Nothing => 0,
        };
        mix(&[fixed, facet])
    }

    /// The sum for `module`, whose globals are `placed`.
    pub fn globals(&mut self, module: &Module, placed: &[(Value, u128)]) -> u128 {
        self.begin();
        let mut header = vec![digest([module.triple(), module.layout(), module.assembly()])];
        for (name, nodes) in module.named_metadata() {
            header.push(digest([name]));
            header.extend(nodes.into_iter().map(|node| self.metadata(node).0));
        }
        let terms = placed.iter().map(|(global, fixed)| self.term(*fixed, Facet::of(*global)));
        terms.fold(mix(&header), u128::wrapping_add)
    }
}
