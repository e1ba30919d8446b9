//! Builds the instructions that bump 64-bit counters in an external array.

use std::ffi::CStr;

use llvm_sys::core::*;
use llvm_sys::prelude::LLVMTypeRef;

use super::builder::{Builder, UNNAMED};
use super::{Module, Type, Value, ffi};

pub struct Counters {
    builder: Builder,
    word: LLVMTypeRef,
    array: Value,
}

impl Counters {
    pub fn new(module: &Module, symbol: &CStr) -> Self {
        let context = llvm!(LLVMGetModuleContext(module.raw()));
        let word = llvm!(LLVMInt64TypeInContext(context));
        let array =
            Value::maybe(llvm!(LLVMGetNamedGlobal(module.raw(), symbol.as_ptr()))).unwrap_or_else(|| {
                Value::new(llvm!(LLVMAddGlobal(module.raw(), LLVMArrayType2(word, 0), symbol.as_ptr())))
            });
        llvm!(ffi::pm_set_dso_local(array, true));
        Self { builder: module.builder(), word, array }
    }

    pub fn address(&self, counter: usize) -> Value {
        let mut index = llvm!(LLVMConstInt(self.word, counter as u64, 0));
        Value::new(llvm!(LLVMConstGEP2(self.word, self.array.raw(), &mut index, 1)))
    }

    /// Starts `block` with a phi that gives, for each incoming block, the address of a counter.
    pub fn choose_in(&self, block: Value, incoming: impl Iterator<Item = (Value, usize)>) -> Value {
        llvm!(LLVMPositionBuilderBefore(self.builder.0, LLVMGetFirstInstruction(block.raw_block())));
        let phi = llvm!(LLVMBuildPhi(self.builder.0, self.array.ty().raw(), UNNAMED));
        for (block, counter) in incoming {
            llvm!(LLVMAddIncoming(phi, &mut self.address(counter).raw(), &mut block.raw_block(), 1));
        }
        Value::new(phi)
    }

    /// Adds the integer `amount`, or else one, to the counter at `address` just before `inst`.
    pub fn add_before(&self, inst: Value, address: Value, amount: Option<Value>) {
        let (builder, word) = (self.builder.before(inst), Type::new(self.word));
        let amount = amount.map_or_else(|| word.constant(1), |amount| builder.widen(amount, word));
        builder.store(builder.add(builder.load(word, address), amount), address);
    }
}
