//! Moving and copying function bodies, always leaving their use lists in one order.
//!
//! The order of a value's uses changes what passes do, and is no part of a state. The order chosen is the
//! one that the bitcode reader leaves, so a live body acts exactly as a reloaded one does.

use llvm_sys::core::{LLVMAppendBasicBlockInContext, LLVMGetParam};

use super::{Entry, Listing, Opcode, Type, Value, ffi};

impl Listing {
    /// Points each local operand of `locals`, which are numbered as this listing's are, at its value.
    ///
    /// Setting an operand puts its use first in the list. The reader leaves the uses at or before the
    /// definition at the end, earliest first, and the later ones in front of them, latest first.
    fn connect(&self, locals: &[Value]) {
        let first = self.first_inst();
        let set = |user: usize, forward: bool, operand: usize, entry: usize| {
            if let Some(target) = self.target(entry).filter(|target| (*target >= first + user) == forward) {
                llvm!(ffi::pm_set_operand(locals[first + user], operand as u32, locals[target]));
            }
        };
        for (user, inst) in self.insts().iter().enumerate().rev() {
            inst.operands().enumerate().rev().for_each(|(operand, entry)| set(user, true, operand, entry));
        }
        for (user, inst) in self.insts().iter().enumerate() {
            inst.operands().enumerate().for_each(|(operand, entry)| set(user, false, operand, entry));
        }
    }

    /// Sorts the use lists of the listed function. Its listing is then no longer identical to this one.
    pub fn sort_uses(&self) {
        self.connect(&self.locals().collect::<Vec<_>>());
    }

    /// Copies the listed body into the empty function `into`, and returns the copy's local values by
    /// number. `replace` may give another value for an operand that is not local.
    pub fn copy_into(&self, into: Value, mut replace: impl FnMut(&Entry) -> Option<Value>) -> Vec<Value> {
        let context = into.ty().context();
        let arguments =
            (0..self.first_block() as u32).map(|index| Value::new(llvm!(LLVMGetParam(into.raw(), index))));
        let mut locals: Vec<_> = arguments.collect();
        locals.reserve(self.blocks().len() + self.insts().len());
        for _ in self.blocks() {
            locals.extend(Value::of_block(llvm!(LLVMAppendBasicBlockInContext(
                context,
                into.raw(),
                c"".as_ptr()
            ))));
        }
        for (block, insts) in self.blocks().iter().enumerate() {
            for inst in &self.insts()[insts.clone()] {
                let copy = llvm!(ffi::pm_append_clone(inst.value, locals[self.first_block() + block]));
                locals.push(copy);
                for (operand, entry) in (0..).zip(self.operands(inst)) {
                    if let Some(value) =
                        Some(entry).filter(|entry| !entry.class().is_local()).and_then(&mut replace)
                    {
                        llvm!(ffi::pm_set_operand(copy, operand, value));
                    }
                }
                if inst.opcode == Opcode::Phi {
                    for (index, block) in (0..).zip(inst.extras().filter_map(|entry| self.target(entry))) {
                        llvm!(ffi::pm_set_incoming_block(copy, index, locals[block]));
                    }
                }
            }
        }
        self.connect(&locals);
        locals
    }
}

impl Value {
    /// Moves this function's blocks and arguments to the empty function `to`.
    pub fn move_body_to(self, to: Self) {
        llvm!(ffi::pm_move_body(self, to));
    }

    /// Prepares a function that was read into a context which already had its struct types: it gets those
    /// types in place of their renamed twins, and the second global of each pair in place of the first.
    pub fn settle(self, globals: &[[Self; 2]]) {
        extern "C" fn retype(ty: Type) -> Type {
            ty.before_renaming()
        }
        llvm!(ffi::pm_remap(self, globals.as_ptr(), globals.len(), retype));
    }

    /// Empties a function, and leaves its linkage and personality alone.
    pub fn erase_blocks(self) {
        llvm!(ffi::pm_erase_blocks(self));
    }
}
