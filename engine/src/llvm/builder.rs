//! Makes new instructions, constants and declarations.

use std::ffi::{CStr, c_char};

use llvm_sys::LLVMIntPredicate::LLVMIntEQ;
use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMBuilderRef, LLVMContextRef, LLVMValueRef};

use super::{Linkage, Module, Type, Value};

pub(super) const UNNAMED: *const c_char = c"".as_ptr();

pub struct Builder(pub(super) LLVMBuilderRef);

/// Values are transparent wrappers, and LLVM does not write to the list.
fn raw(values: &[Value]) -> *mut LLVMValueRef {
    values.as_ptr().cast_mut().cast()
}

impl Module {
    fn raw_context(&self) -> LLVMContextRef {
        llvm!(LLVMGetModuleContext(self.raw()))
    }

    pub fn builder(&self) -> Builder {
        Builder(llvm!(LLVMCreateBuilderInContext(self.raw_context())))
    }

    pub fn integer_type(&self, bits: u32) -> Type {
        Type::new(llvm!(LLVMIntTypeInContext(self.raw_context(), bits)))
    }

    /// The function called `name`, which is declared if the module lacks it.
    pub fn declare(&self, name: &CStr, result: Type, arguments: &[Value]) -> Value {
        self.function(name.to_bytes()).unwrap_or_else(|| {
            let mut types: Vec<_> = arguments.iter().map(|argument| argument.ty().raw()).collect();
            let ty = llvm!(LLVMFunctionType(result.raw(), types.as_mut_ptr(), types.len() as u32, 0));
            Value::new(llvm!(LLVMAddFunction(self.raw(), name.as_ptr(), ty)))
        })
    }

    /// One of LLVM's own functions, for the `types` that its name leaves open.
    pub fn intrinsic(&self, name: &str, types: &[Type]) -> Value {
        let id = llvm!(LLVMLookupIntrinsicID(name.as_ptr().cast(), name.len()));
        Value::new(llvm!(LLVMGetIntrinsicDeclaration(
            self.raw(),
            id,
            types.as_ptr().cast_mut().cast(),
            types.len()
        )))
    }

    /// A new variable that holds `text` and a NUL.
    pub fn add_string(&self, text: &[u8]) -> Value {
        let content = Value::new(llvm!(LLVMConstStringInContext2(
            self.raw_context(),
            text.as_ptr().cast(),
            text.len(),
            0
        )));
        let variable = Value::new(llvm!(LLVMAddGlobal(self.raw(), content.ty().raw(), UNNAMED)));
        variable.set_constant_initializer(content);
        variable.set_linkage(Linkage::LLVMPrivateLinkage);
        variable
    }
}

impl Type {
    /// Of an integer type.
    pub fn constant(self, number: u64) -> Value {
        Value::new(llvm!(LLVMConstInt(self.raw(), number, 0)))
    }

    pub fn zero(self) -> Value {
        Value::new(llvm!(LLVMConstNull(self.raw())))
    }
}

impl Builder {
    pub fn before(&self, inst: Value) -> &Self {
        llvm!(LLVMPositionBuilderBefore(self.0, inst.raw()));
        self
    }

    pub fn call(&self, function: Value, arguments: &[Value]) -> Value {
        let (ty, count) = (function.value_type().raw(), arguments.len() as u32);
        Value::new(llvm!(LLVMBuildCall2(self.0, ty, function.raw(), raw(arguments), count, UNNAMED)))
    }

    pub fn at_end(&self, block: Value) -> &Self {
        llvm!(LLVMPositionBuilderAtEnd(self.0, block.raw_block()));
        self
    }

    /// An instruction like `inst`, with other operands.
    pub fn copy(&self, inst: Value, operands: &[Value]) -> Value {
        let copy = Value::new(llvm!(LLVMInstructionClone(inst.raw())));
        operands.iter().enumerate().for_each(|(index, operand)| copy.set_operand(index, *operand));
        llvm!(LLVMInsertIntoBuilder(self.0, copy.raw()));
        copy
    }

    pub fn jump(&self, to: Value) -> Value {
        Value::new(llvm!(LLVMBuildBr(self.0, to.raw_block())))
    }

    pub fn branch(&self, condition: Value, yes: Value, no: Value) -> Value {
        Value::new(llvm!(LLVMBuildCondBr(self.0, condition.raw(), yes.raw_block(), no.raw_block())))
    }

    pub fn freeze(&self, value: Value) -> Value {
        Value::new(llvm!(LLVMBuildFreeze(self.0, value.raw(), UNNAMED)))
    }

    pub fn equal(&self, one: Value, other: Value) -> Value {
        Value::new(llvm!(LLVMBuildICmp(self.0, LLVMIntEQ, one.raw(), other.raw(), UNNAMED)))
    }

    pub fn select(&self, condition: Value, yes: Value, no: Value) -> Value {
        Value::new(llvm!(LLVMBuildSelect(self.0, condition.raw(), yes.raw(), no.raw(), UNNAMED)))
    }

    pub fn add(&self, one: Value, other: Value) -> Value {
        Value::new(llvm!(LLVMBuildAdd(self.0, one.raw(), other.raw(), UNNAMED)))
    }

    /// An unsigned integer or a pointer, as an integer of type `ty`.
    pub fn widen(&self, value: Value, ty: Type) -> Value {
        let opcode = llvm!(LLVMGetCastOpcode(value.raw(), 0, ty.raw(), 0));
        Value::new(llvm!(LLVMBuildCast(self.0, opcode, value.raw(), ty.raw(), UNNAMED)))
    }

    pub fn load(&self, ty: Type, address: Value) -> Value {
        Value::new(llvm!(LLVMBuildLoad2(self.0, ty.raw(), address.raw(), UNNAMED)))
    }

    pub fn store(&self, value: Value, address: Value) {
        llvm!(LLVMBuildStore(self.0, value.raw(), address.raw()));
    }
}

impl Drop for Builder {
    fn drop(&mut self) {
        llvm!(LLVMDisposeBuilder(self.0));
    }
}
