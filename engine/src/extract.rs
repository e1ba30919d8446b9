//! Copies one function into a module of its own, to be compiled without the rest.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::llvm::{Entry, Listing, Module, Value};

/// The name of the copy. No C or C++ symbol has a dot.
pub const BODY: &[u8] = b"phasemill.body";

pub struct Extract<F> {
    pub module: Module,
    pub function: Value,
    /// Each global that the copy refers to, and what stands for it here.
    pub mirrors: IndexMap<Value, Value, FxBuildHasher>,
    declare: F,
}

impl<F: FnMut(&Module, Value) -> Value> Extract<F> {
    /// Starts with an empty copy of `function`. `declare` makes the mirror of any global but an intrinsic.
    pub fn new(source: &Module, function: Value, declare: F) -> Self {
        let module = source.empty_copy();
        let function = module.declare_like(function, BODY);
        Self { module, function, mirrors: IndexMap::default(), declare }
    }

    fn mirror_entry(&mut self, entry: &Entry) -> Option<Value> {
        (entry.class().is_global() || entry.class().is_compound()).then(|| self.mirror(entry.value()))
    }

    pub fn copy_body(&mut self, listing: &Listing) {
        listing.copy_into(self.function, |entry| self.mirror_entry(entry));
    }

    /// See [`Listing::abridge_into`].
    pub fn abridge_body(&mut self, listing: &Listing, unvisited: &[bool]) -> Vec<Option<Value>> {
        listing.abridge_into(self.function, unvisited, |entry| self.mirror_entry(entry))
    }

    pub fn copy_personality(&mut self, function: Value) {
        if let Some(routine) = function.personality() {
            let routine = self.mirror(routine);
            self.function.set_personality(routine);
        }
    }

    /// `constant`, with mirrors for the globals in it.
    pub fn mirror(&mut self, constant: Value) -> Value {
        if constant.class().is_compound() {
            let operands: Vec<_> = constant.operands().map(|operand| self.mirror(operand)).collect();
            constant.with_operands(&operands)
        } else if constant.class().is_global() {
            *self.mirrors.entry(constant).or_insert_with(|| match constant.is_intrinsic() {
                true => self.module.declare_like(constant, constant.name()),
                false => (self.declare)(&self.module, constant),
            })
        } else {
            constant
        }
    }
}
