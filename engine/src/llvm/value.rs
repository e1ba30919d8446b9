//! Any LLVM value, and what can be asked of constants and instructions. global.rs has the rest.

use std::iter::successors;
use std::ptr::NonNull;

use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMBasicBlockRef, LLVMValueRef};
use llvm_sys::{LLVMOpcode, LLVMTailCallKind, LLVMValue};

use super::{Class, Metadata, Type, ffi};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Value(NonNull<LLVMValue>);

impl Value {
    pub(super) fn maybe(raw: LLVMValueRef) -> Option<Self> {
        NonNull::new(raw).map(Self)
    }

    pub(super) fn new(raw: LLVMValueRef) -> Self {
        Self::maybe(raw).expect("LLVM returned no value")
    }

    pub(super) fn raw(self) -> LLVMValueRef {
        self.0.as_ptr()
    }

    pub(super) fn raw_block(self) -> LLVMBasicBlockRef {
        llvm!(LLVMValueAsBasicBlock(self.raw()))
    }

    pub(super) fn of_block(block: LLVMBasicBlockRef) -> Option<Self> {
        Self::maybe(llvm!(LLVMBasicBlockAsValue(block)))
    }

    pub fn class(self) -> Class {
        Class::of(llvm!(ffi::pm_class(self)))
    }

    pub fn ty(self) -> Type {
        Type::new(llvm!(LLVMTypeOf(self.raw())))
    }

    pub fn name<'a>(self) -> &'a [u8] {
        ffi::bytes(|length| llvm!(LLVMGetValueName2(self.raw(), length)))
    }

    pub fn set_name(self, name: &[u8]) {
        llvm!(LLVMSetValueName2(self.raw(), name.as_ptr().cast(), name.len()));
    }

    /// Of an instruction, a constant or a global.
    pub fn operands(self) -> impl Iterator<Item = Self> {
        let count = llvm!(LLVMGetNumOperands(self.raw())) as u32;
        (0..count).map(move |index| Self::new(llvm!(LLVMGetOperand(self.raw(), index))))
    }

    pub fn users(self) -> impl Iterator<Item = Self> {
        let first = NonNull::new(llvm!(LLVMGetFirstUse(self.raw())));
        let uses = successors(first, |used| NonNull::new(llvm!(LLVMGetNextUse(used.as_ptr()))));
        uses.map(|used| Self::new(llvm!(LLVMGetUser(used.as_ptr()))))
    }

    pub fn replace_uses_with(self, other: Self) {
        llvm!(LLVMReplaceAllUsesWith(self.raw(), other.raw()));
    }

    pub fn printed(self) -> String {
        ffi::message(llvm!(LLVMPrintValueToString(self.raw())))
    }

    /// The value of a constant that is one integer of at most 64 bits, zero-extended.
    pub fn as_integer(self) -> Option<u64> {
        let fits =
            self.class() == Class::Integer && self.ty().integer_width().is_some_and(|width| width <= 64);
        fits.then(|| llvm!(LLVMConstIntGetZExtValue(self.raw())))
    }

    /// Whether it is zero, undef or poison, which its class and type then describe in full.
    pub fn is_plain_scalar(self) -> bool {
        self.class().is_data() && llvm!(LLVMIsNull(self.raw()) != 0 || LLVMIsUndef(self.raw()) != 0)
    }

    pub fn sequence_bytes<'a>(self) -> &'a [u8] {
        ffi::bytes(|length| llvm!(ffi::LLVMGetRawDataValues(self, length)))
    }

    /// What sets a constant apart from others with the same type and operands.
    pub fn compound_details(self) -> ([i64; 5], Option<Type>) {
        let class = i64::from(llvm!(ffi::pm_class(self)));
        if self.class() != Class::Expression {
            return ([class, 0, 0, 0, 0], None);
        }
        let opcode = llvm!(LLVMGetConstOpcode(self.raw()));
        let mut range = [0; 2];
        let indexed = (opcode == LLVMOpcode::LLVMGetElementPtr).then(|| {
            llvm!(ffi::pm_in_range(self, &mut range));
            Type::new(llvm!(LLVMGetGEPSourceElementType(self.raw())))
        });
        ([class, opcode as i64, llvm!(ffi::pm_flags(self)).into(), range[0], range[1]], indexed)
    }

    /// A compound constant like this one, but made of `operands`.
    pub fn with_operands(self, operands: &[Self]) -> Self {
        llvm!(ffi::pm_with_operands(self, operands.as_ptr(), operands.len()))
    }

    /// The function of a `blockaddress`, and the block's place in it.
    pub fn addressed_block(self) -> (Self, usize) {
        let function = Self::new(llvm!(LLVMGetBlockAddressFunction(self.raw())));
        let block = Self::of_block(llvm!(LLVMGetBlockAddressBasicBlock(self.raw())));
        (function, function.blocks().take_while(|other| Some(*other) != block).count())
    }

    pub fn is_block_address_taken(self) -> bool {
        llvm!(ffi::pm_is_address_taken(self))
    }

    pub fn wrapped_metadata(self) -> Metadata {
        Metadata::new(llvm!(LLVMValueAsMetadata(self.raw())))
    }

    pub fn allocated_type(self) -> Type {
        Type::new(llvm!(LLVMGetAllocatedType(self.raw())))
    }

    pub fn is_must_tail_call(self) -> bool {
        llvm!(LLVMGetTailCallKind(self.raw())) == LLVMTailCallKind::LLVMTailCallKindMustTail
    }

    /// Turns the constant expressions that instructions build on this constant into instructions.
    pub fn expand_constant_users(self) {
        llvm!(ffi::pm_expand_constant_users(self));
    }

    /// The block of an instruction.
    pub fn parent_block(self) -> Self {
        Self::of_block(llvm!(LLVMGetInstructionParent(self.raw()))).expect("the instruction is in a block")
    }

    /// The function of an instruction.
    pub fn parent_function(self) -> Self {
        Self::new(llvm!(LLVMGetBasicBlockParent(self.parent_block().raw_block())))
    }

    /// The last instruction of a block.
    pub fn terminator(self) -> Self {
        Self::new(llvm!(LLVMGetBasicBlockTerminator(self.raw_block())))
    }

    pub fn erase_instruction(self) {
        llvm!(LLVMInstructionEraseFromParent(self.raw()));
    }
}
