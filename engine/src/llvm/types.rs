//! LLVM types.

use std::ptr::{NonNull, null_mut};

use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMContextRef, LLVMTypeRef};
use llvm_sys::{LLVMType, LLVMTypeKind as Kind};

use super::ffi;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Type(NonNull<LLVMType>);

impl Type {
    pub(super) fn new(raw: LLVMTypeRef) -> Self {
        Self(NonNull::new(raw).expect("LLVM returned no type"))
    }

    pub(super) fn raw(self) -> LLVMTypeRef {
        self.0.as_ptr()
    }

    pub(super) fn context(self) -> LLVMContextRef {
        llvm!(LLVMGetTypeContext(self.raw()))
    }

    fn kind(self) -> Kind {
        llvm!(LLVMGetTypeKind(self.raw()))
    }

    pub fn integer_width(self) -> Option<u32> {
        (self.kind() == Kind::LLVMIntegerTypeKind).then(|| llvm!(LLVMGetIntTypeWidth(self.raw())))
    }

    pub fn is_function(self) -> bool {
        self.kind() == Kind::LLVMFunctionTypeKind
    }

    pub fn is_pointer(self) -> bool {
        self.kind() == Kind::LLVMPointerTypeKind
    }

    pub fn is_void(self) -> bool {
        self.kind() == Kind::LLVMVoidTypeKind
    }

    pub fn is_token(self) -> bool {
        self.kind() == Kind::LLVMTokenTypeKind
    }

    pub fn is_vector(self) -> bool {
        matches!(self.kind(), Kind::LLVMVectorTypeKind | Kind::LLVMScalableVectorTypeKind)
    }

    pub fn is_float(self) -> bool {
        matches!(
            self.kind(),
            Kind::LLVMHalfTypeKind
                | Kind::LLVMFloatTypeKind
                | Kind::LLVMDoubleTypeKind
                | Kind::LLVMX86_FP80TypeKind
        )
    }

    pub fn vector_bits(self) -> Option<u64> {
        let element = self.is_vector().then(|| Self::new(llvm!(LLVMGetElementType(self.raw()))))?;
        let bits = element.integer_width().unwrap_or(if element.kind() == Kind::LLVMFloatTypeKind {
            32
        } else {
            64
        });
        Some(u64::from(bits) * u64::from(llvm!(LLVMGetVectorSize(self.raw()))))
    }

    /// The types that this one is made of.
    pub fn parts(self) -> Vec<Self> {
        let mut parts = vec![null_mut(); llvm!(LLVMGetNumContainedTypes(self.raw())) as usize];
        llvm!(LLVMGetSubtypes(self.raw(), parts.as_mut_ptr()));
        parts.into_iter().map(Self::new).collect()
    }

    fn struct_name<'a>(self) -> Option<&'a [u8]> {
        let named = self.kind() == Kind::LLVMStructTypeKind && llvm!(LLVMIsLiteralStruct(self.raw())) == 0;
        named.then(|| ffi::text(llvm!(LLVMGetStructName(self.raw()))))
    }

    /// What sets it apart from other types with the same parts: its kind, one number and a name.
    pub fn details(self) -> (u64, u64, Vec<u8>) {
        let (raw, kind) = (self.raw(), self.kind());
        let (number, name) = llvm!(match kind {
            Kind::LLVMIntegerTypeKind => (LLVMGetIntTypeWidth(raw).into(), Vec::new()),
            Kind::LLVMPointerTypeKind => (LLVMGetPointerAddressSpace(raw).into(), Vec::new()),
            Kind::LLVMArrayTypeKind => (LLVMGetArrayLength2(raw), Vec::new()),
            Kind::LLVMFunctionTypeKind => (LLVMIsFunctionVarArg(raw) as u64, Vec::new()),
            Kind::LLVMStructTypeKind => {
                let flags =
                    LLVMIsPackedStruct(raw) | LLVMIsOpaqueStruct(raw) << 1 | LLVMIsLiteralStruct(raw) << 2;
                (flags as u64, self.struct_name().unwrap_or_default().to_vec())
            }
            Kind::LLVMTargetExtTypeKind => (0, ffi::message(LLVMPrintTypeToString(raw)).into_bytes()),
            _ if self.is_vector() => (LLVMGetVectorSize(raw).into(), Vec::new()),
            _ => (0, Vec::new()),
        });
        (kind as u64, number, name)
    }
}
