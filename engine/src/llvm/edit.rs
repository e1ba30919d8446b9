//! Changes to a function's control flow, mostly by LLVM's own helpers.

use std::ffi::{CStr, c_char, c_uint};
use std::iter::successors;

use llvm_sys::LLVMAttributeFunctionIndex;
use llvm_sys::LLVMIntPredicate::{LLVMIntEQ, LLVMIntNE};
use llvm_sys::core::*;

use super::global::attribute_kind;
use super::{Class, Opcode, Value, ffi};

unsafe extern "C" {
    fn pm_demote_value(inst: Value) -> Option<Value>;
    fn pm_demote_phi(phi: Value) -> Option<Value>;
    fn pm_promote(function: Value, slots: *const Value, count: usize);
    fn pm_copy_blocks(blocks: *const Value, count: usize, copies: *mut Value, suffix: *const c_char);
    fn pm_split_before(inst: Value) -> Value;
    fn pm_move_before(inst: Value, anchor: Value);
    fn pm_fold_terminator(block: Value);
    fn pm_erase_unreachable(function: Value);
    fn pm_erase_if_dead(value: Value);
    fn pm_set_weights(inst: Value, weights: *const u32, count: usize);
    fn pm_is_static_alloca(alloca: Value) -> bool;
    fn pm_only_borrows(call: Value, index: c_uint) -> bool;
    fn pm_call_has(call: Value, kind: c_uint) -> bool;
    fn pm_inline(call: Value, context: ffi::Opaque, visit: extern "C" fn(ffi::Opaque, Value));
}

/// Of instructions.
impl Value {
    pub fn opcode(self) -> Option<Opcode> {
        if let Class::Instruction(opcode) = self.class() { Some(opcode) } else { None }
    }

    pub fn operand(self, index: usize) -> Self {
        Self::new(llvm!(LLVMGetOperand(self.raw(), index as u32)))
    }

    pub fn next_instruction(self) -> Option<Self> {
        Self::maybe(llvm!(LLVMGetNextInstruction(self.raw())))
    }

    /// Sends the value through a new stack slot, which is returned. An unused value is erased instead.
    pub fn demote(self) -> Option<Self> {
        llvm!(pm_demote_value(self))
    }

    /// Replaces a phi by stores to a new stack slot, and a load.
    pub fn demote_phi(self) -> Option<Self> {
        llvm!(pm_demote_phi(self))
    }

    /// Moves this and the instructions after it to a new block, and returns the jump to that block.
    pub fn split_before(self) -> Self {
        let (head, function) = (self.parent_block(), self.parent_function());
        let tail = llvm!(pm_split_before(self));
        if function.blocks().next() == Some(head) {
            // A slot is part of the frame only while it is in the first block.
            let is_slot =
                |inst: &Self| inst.opcode() == Some(Opcode::Alloca) && inst.operand(0).class().is_data();
            let slots: Vec<_> = tail.instructions().filter(is_slot).collect();
            slots.into_iter().for_each(|slot| llvm!(pm_move_before(slot, head.terminator())));
        }
        head.terminator()
    }

    /// Erases it if it has no uses and no effects, and then does the same for its operands.
    pub fn erase_if_dead(self) {
        llvm!(pm_erase_if_dead(self));
    }

    /// The blocks that a terminator leads to: a branch's true side first, and a switch's default.
    pub fn targets(self) -> impl Iterator<Item = Self> {
        let count = llvm!(LLVMGetNumSuccessors(self.raw()));
        (0..count).filter_map(move |index| Self::of_block(llvm!(LLVMGetSuccessor(self.raw(), index))))
    }

    pub fn set_target(self, index: usize, block: Self) {
        llvm!(LLVMSetSuccessor(self.raw(), index as u32, block.raw_block()));
    }

    /// How often a terminator takes each of its [`Self::targets`].
    pub fn set_weights(self, weights: &[u32]) {
        llvm!(pm_set_weights(self, weights.as_ptr(), weights.len()));
    }

    pub fn remove_metadata(self, kind: &str) {
        let kind =
            llvm!(LLVMGetMDKindIDInContext(self.ty().context(), kind.as_ptr().cast(), kind.len() as u32));
        llvm!(LLVMSetMetadata(self.raw(), kind, std::ptr::null_mut()));
    }

    /// Whether it is an alloca with a fixed place in the frame.
    pub fn is_frame_slot(self) -> bool {
        self.opcode() == Some(Opcode::Alloca) && llvm!(pm_is_static_alloca(self))
    }

    /// Whether an `icmp` asks only if its operands are the same.
    pub fn is_equality(self) -> bool {
        matches!(llvm!(LLVMGetICmpPredicate(self.raw())), LLVMIntEQ | LLVMIntNE)
    }

    /// Of a load or a store.
    pub fn is_volatile(self) -> bool {
        llvm!(LLVMGetVolatile(self.raw())) != 0
    }

    /// Whether a call keeps no copy of the pointer in this operand.
    pub fn only_borrows(self, operand: usize) -> bool {
        llvm!(pm_only_borrows(self, operand as u32))
    }

    /// Whether a call or its callee has a function attribute.
    pub fn call_has(self, attribute: &str) -> bool {
        llvm!(pm_call_has(self, attribute_kind(attribute)))
    }

    /// Whether a call could name `function` as it is.
    pub fn fits(self, function: Self) -> bool {
        llvm!(
            LLVMGetCalledFunctionType(self.raw()) == function.value_type().raw()
                && LLVMGetInstructionCallConv(self.raw()) == LLVMGetFunctionCallConv(function.raw())
        )
    }

    /// The value of a string attribute on a call.
    pub fn call_note<'a>(self, key: &str) -> Option<&'a [u8]> {
        let (key, length) = (key.as_ptr().cast(), key.len() as u32);
        let note = llvm!(LLVMGetCallSiteStringAttribute(self.raw(), LLVMAttributeFunctionIndex, key, length));
        let mut length = 0;
        let start = (!note.is_null()).then(|| llvm!(LLVMGetStringAttributeValue(note, &mut length)))?;
        Some(ffi::bytes(|size| {
            *size = length as usize;
            start
        }))
    }

    /// Gives a call a string attribute, and marks it as seldom reached.
    pub fn mark_cold_call(self, key: &str, value: &str) {
        let (context, [key_size, value_size]) =
            (self.ty().context(), [key, value].map(|text| text.len() as u32));
        let (key, value) = (key.as_ptr().cast(), value.as_ptr().cast());
        let note = llvm!(LLVMCreateStringAttribute(context, key, key_size, value, value_size));
        for attribute in [note, llvm!(LLVMCreateEnumAttribute(context, attribute_kind("cold"), 0))] {
            llvm!(LLVMAddCallSiteAttribute(self.raw(), LLVMAttributeFunctionIndex, attribute));
        }
    }

    /// Replaces a call by its callee's body, and returns the calls that this brings in.
    pub fn inline(self) -> Vec<Self> {
        extern "C" fn push(calls: ffi::Opaque, call: Value) {
            llvm!(&mut *calls.cast::<Vec<Value>>()).push(call);
        }
        let mut calls = Vec::new();
        llvm!(pm_inline(self, (&raw mut calls).cast(), push));
        calls
    }
}

/// Of blocks.
impl Value {
    pub fn instructions(self) -> impl Iterator<Item = Self> {
        successors(Self::maybe(llvm!(LLVMGetFirstInstruction(self.raw_block()))), |inst| {
            inst.next_instruction()
        })
    }

    /// The first instruction before which another may stand.
    pub fn opening(self) -> Self {
        let is_head = |inst: &Self| inst.opcode() == Some(Opcode::Phi) || inst.is_frame_slot();
        self.instructions().find(|inst| !is_head(inst)).expect("a block has a terminator")
    }

    /// Turns its branch into a jump, if it can go only one way.
    pub fn fold_terminator(self) {
        llvm!(pm_fold_terminator(self));
    }

    /// Appends copies of `blocks` to their function. What referred to one of them refers to its copy.
    pub fn copy_blocks(blocks: &[Self], suffix: &CStr) -> Vec<Self> {
        let mut copies = blocks.to_vec();
        llvm!(pm_copy_blocks(blocks.as_ptr(), blocks.len(), copies.as_mut_ptr(), suffix.as_ptr()));
        copies
    }
}

/// Of functions.
impl Value {
    pub fn erase_unreachable_blocks(self) {
        llvm!(pm_erase_unreachable(self));
    }

    /// Turns stack slots that are only loaded and stored into values.
    pub fn promote(self, slots: &[Self]) {
        llvm!(pm_promote(self, slots.as_ptr(), slots.len()));
    }
}
