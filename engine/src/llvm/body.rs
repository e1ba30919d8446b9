//! Moving and copying function bodies, always leaving their use lists in one order.
//!
//! The order of a value's uses changes what passes do, and is no part of a state. The order chosen is the
//! one that the bitcode reader leaves, so a live body acts exactly as a reloaded one does.

use llvm_sys::core::{LLVMAppendBasicBlockInContext, LLVMCountParams, LLVMGetParam};

use super::{Attributes, Entry, Listing, Metadata, Opcode, Type, Value, ffi};

/// An operand that names a local value. The instruction and the value are numbered as in a listing.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub user: u32,
    pub operand: u32,
    pub target: u32,
}

/// Sets the operands that `links` give, which come in the order of the code.
///
/// Setting an operand puts its use first in the list. The reader leaves the uses at or before the
/// definition at the end, earliest first, and the later ones in front of them, latest first.
pub(super) fn connect(locals: &[Value], links: impl DoubleEndedIterator<Item = Link> + Clone) {
    let set = |Link { user, operand, target }| {
        locals[user as usize].set_operand(operand as usize, locals[target as usize])
    };
    links.clone().rev().filter(|link| link.target >= link.user).for_each(set);
    links.filter(|link| link.target < link.user).for_each(set);
}

impl Listing {
    fn links(&self) -> impl DoubleEndedIterator<Item = Link> + Clone {
        self.insts().iter().enumerate().flat_map(move |(index, inst)| {
            let user = (self.first_inst() + index) as u32;
            inst.operands().enumerate().filter_map(move |(operand, entry)| {
                Some(Link { user, operand: operand as u32, target: self.target(entry)? as u32 })
            })
        })
    }

    /// Sorts the use lists of the listed function. Its listing is then no longer identical to this one.
    pub fn sort_uses(&self) {
        connect(&self.locals().collect::<Vec<_>>(), self.links());
    }

    /// Copies the listed body into the empty function `into`. `replace` may give another value for an operand
    /// that is not local.
    pub fn copy_into(&self, into: Value, mut replace: impl FnMut(&Entry) -> Option<Value>) {
        let mut locals = Vec::with_capacity(self.first_inst() + self.insts().len());
        locals.extend(into.arguments().chain(self.blocks().iter().map(|_| into.append_block())));
        for (block, insts) in self.blocks().iter().enumerate() {
            for inst in &self.insts()[insts.clone()] {
                let copy = locals[self.first_block() + block].append_copy(inst.value);
                locals.push(copy);
                for (operand, entry) in (0..).zip(self.operands(inst)) {
                    if let Some(value) =
                        Some(entry).filter(|entry| !entry.class().is_local()).and_then(&mut replace)
                    {
                        copy.set_operand(operand, value);
                    }
                }
                if inst.opcode == Opcode::Phi {
                    for (index, block) in (0..).zip(inst.extras().filter_map(|entry| self.target(entry))) {
                        copy.set_incoming_block(index, locals[block]);
                    }
                }
            }
        }
        connect(&locals, self.links());
    }
}

impl Value {
    /// Moves this function's blocks and arguments to the empty function `to`.
    pub fn move_body_to(self, to: Self) {
        llvm!(ffi::pm_move_body(self, to));
    }

    pub fn arguments(self) -> impl Iterator<Item = Self> {
        (0..llvm!(LLVMCountParams(self.raw())))
            .map(move |index| Self::new(llvm!(LLVMGetParam(self.raw(), index))))
    }

    pub fn append_block(self) -> Self {
        let block = llvm!(LLVMAppendBasicBlockInContext(self.ty().context(), self.raw(), c"".as_ptr()));
        Self::of_block(block).expect("LLVM returned no block")
    }

    /// A block keeps its number while it stays in its function, and a new block gets a higher one.
    pub fn block_number(self) -> u32 {
        llvm!(ffi::pm_block_number(self))
    }

    /// Ends this block with a copy of `inst`, which has the same operands.
    pub fn append_copy(self, inst: Self) -> Self {
        llvm!(ffi::pm_append_clone(inst, self))
    }

    /// Its operands and blocks are still to be set.
    pub fn append_phi(self, ty: Type, incoming: usize) -> Self {
        llvm!(ffi::pm_append_phi(self, ty, incoming))
    }

    /// Its target is still to be set.
    pub fn append_jump(self) -> Self {
        llvm!(ffi::pm_append_jump(self))
    }

    pub fn set_operand(self, index: usize, value: Self) {
        llvm!(ffi::pm_set_operand(self, index as u32, value));
    }

    pub fn set_incoming_block(self, index: usize, block: Self) {
        llvm!(ffi::pm_set_incoming_block(self, index as u32, block));
    }

    /// Sets those fields of an instruction, as a listing gives them, and drops its metadata.
    pub fn set_marks(self, flags: u8, bits: u16, attributes: Attributes) {
        llvm!(ffi::pm_set_marks(self, flags, bits, attributes));
    }

    pub fn attach(self, kind: u32, node: Metadata) {
        llvm!(ffi::pm_attach(self, kind, node));
    }

    /// Empties a function, and leaves its linkage and personality alone.
    pub fn erase_blocks(self) {
        llvm!(ffi::pm_erase_blocks(self));
    }
}
