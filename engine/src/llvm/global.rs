//! What can be asked of, and done to, a function, a variable or an alias.

use std::ffi::CStr;
use std::iter::successors;

use llvm_sys::analysis::{LLVMVerifierFailureAction, LLVMVerifyFunction};
use llvm_sys::comdat::{LLVMGetComdat, LLVMGetComdatSelectionKind, LLVMSetComdat};
use llvm_sys::core::*;
use llvm_sys::{LLVMAttributeFunctionIndex, LLVMUnnamedAddr, LLVMVisibility};

use super::{Attributes, Class, Linkage, Metadata, Type, Value, ffi};

pub(super) fn attribute_kind(name: &str) -> u32 {
    llvm!(LLVMGetEnumAttributeKindForName(name.as_ptr().cast(), name.len()))
}

impl Value {
    pub fn is_declaration(self) -> bool {
        llvm!(LLVMIsDeclaration(self.raw())) != 0
    }

    /// Whether it is one of LLVM's own functions or variables.
    pub fn is_intrinsic(self) -> bool {
        self.name().starts_with(b"llvm.")
    }

    pub fn value_type(self) -> Type {
        Type::new(llvm!(LLVMGlobalGetValueType(self.raw())))
    }

    pub fn linkage(self) -> Linkage {
        llvm!(LLVMGetLinkage(self.raw()))
    }

    pub fn set_linkage(self, linkage: Linkage) {
        llvm!(LLVMSetLinkage(self.raw(), linkage));
    }

    pub fn has_local_linkage(self) -> bool {
        matches!(self.linkage(), Linkage::LLVMInternalLinkage | Linkage::LLVMPrivateLinkage)
    }

    /// Whether it is constant data that nothing can tell from a copy, as a string literal is.
    pub fn is_literal(self) -> bool {
        self.class() == Class::Variable
            && self.linkage() == Linkage::LLVMPrivateLinkage
            && llvm!(LLVMGetUnnamedAddress(self.raw())) == LLVMUnnamedAddr::LLVMGlobalUnnamedAddr
            && self.constant_initializer().is_some_and(|content| content.class().is_data())
    }

    /// The initializer of a variable that is declared constant.
    pub fn constant_initializer(self) -> Option<Self> {
        let constant = self.class() == Class::Variable && llvm!(LLVMIsGlobalConstant(self.raw())) != 0;
        constant.then(|| self.operands().next()).flatten()
    }

    pub fn set_constant_initializer(self, content: Self) {
        llvm!(LLVMSetInitializer(self.raw(), content.raw()));
        llvm!(LLVMSetGlobalConstant(self.raw(), 1));
    }

    /// Of a function or a variable; zero if none is stated.
    pub fn alignment(self) -> u32 {
        llvm!(LLVMGetAlignment(self.raw()))
    }

    pub fn set_alignment(self, bytes: u32) {
        llvm!(LLVMSetAlignment(self.raw(), bytes));
    }

    pub fn section<'a>(self) -> &'a [u8] {
        ffi::text(llvm!(LLVMGetSection(self.raw())))
    }

    pub fn set_section(self, name: &CStr) {
        llvm!(LLVMSetSection(self.raw(), name.as_ptr()));
    }

    /// Of a function or a variable.
    pub fn attributes(self) -> Attributes {
        llvm!(ffi::pm_attributes(self))
    }

    pub fn set_function_attributes(self, attributes: Attributes) {
        llvm!(ffi::pm_set_attributes(self, attributes));
    }

    pub fn has_function_attribute(self, name: &str) -> bool {
        !llvm!(LLVMGetEnumAttributeAtIndex(self.raw(), LLVMAttributeFunctionIndex, attribute_kind(name)))
            .is_null()
    }

    pub fn add_function_attribute(self, name: &str) {
        let attribute = llvm!(LLVMCreateEnumAttribute(self.ty().context(), attribute_kind(name), 0));
        llvm!(LLVMAddAttributeAtIndex(self.raw(), LLVMAttributeFunctionIndex, attribute));
    }

    pub fn remove_function_attribute(self, name: &str) {
        llvm!(LLVMRemoveEnumAttributeAtIndex(self.raw(), LLVMAttributeFunctionIndex, attribute_kind(name)));
    }

    pub fn garbage_collector<'a>(self) -> &'a [u8] {
        ffi::text(llvm!(LLVMGetGC(self.raw())))
    }

    pub fn personality(self) -> Option<Self> {
        (llvm!(LLVMHasPersonalityFn(self.raw())) != 0)
            .then(|| Self::new(llvm!(LLVMGetPersonalityFn(self.raw()))))
    }

    pub fn set_personality(self, routine: Self) {
        llvm!(LLVMSetPersonalityFn(self.raw(), routine.raw()));
    }

    /// Whether a function has prefix or prologue data.
    pub fn has_code_data(self) -> bool {
        llvm!(LLVMHasPrefixData(self.raw()) != 0 || LLVMHasPrologueData(self.raw()) != 0)
    }

    /// The metadata on a function or a variable, by kind.
    pub fn attachments(self) -> Vec<(u32, Metadata)> {
        let mut count = 0;
        let entries = llvm!(LLVMGlobalCopyAllMetadata(self.raw(), &mut count));
        let attachments = (0..count as u32).map(|index| {
            let node = Metadata::new(llvm!(LLVMValueMetadataEntriesGetMetadata(entries, index)));
            (llvm!(LLVMValueMetadataEntriesGetKind(entries, index)), node)
        });
        let attachments = attachments.collect();
        llvm!(LLVMDisposeValueMetadataEntries(entries));
        attachments
    }

    /// Every property that is a number or a string, but for name, alignment and attributes.
    pub fn properties<'a>(self) -> (Vec<u32>, Vec<&'a [u8]>) {
        let raw = self.raw();
        let mut numbers = llvm!(vec![
            ffi::pm_class(self).into(),
            self.linkage() as u32,
            LLVMGetVisibility(raw) as u32,
            LLVMGetDLLStorageClass(raw) as u32,
            LLVMGetUnnamedAddress(raw) as u32,
            ffi::pm_is_dso_local(self).into(),
        ]);
        let mut strings = Vec::new();
        match self.class() {
            Class::Function => {
                numbers.extend([llvm!(LLVMGetFunctionCallConv(raw)), self.alignment()]);
                strings.push(self.garbage_collector());
            }
            Class::Variable => numbers.extend(llvm!([
                LLVMGetThreadLocalMode(raw) as u32,
                LLVMIsGlobalConstant(raw) as u32,
                LLVMIsExternallyInitialized(raw) as u32,
            ])),
            _ => return (numbers, strings),
        }
        strings.push(self.section());
        let comdat = llvm!(LLVMGetComdat(raw));
        if !comdat.is_null() {
            let mut name = ffi::Span::default();
            llvm!(ffi::pm_comdat_name(comdat, &mut name));
            numbers.push(llvm!(LLVMGetComdatSelectionKind(comdat)) as u32);
            strings.push(name.items());
        }
        (numbers, strings)
    }

    /// Makes code refer to this declaration exactly as it would to `model`.
    pub fn address_like(self, model: Self) {
        if model.linkage() == Linkage::LLVMExternalWeakLinkage {
            self.set_linkage(Linkage::LLVMExternalWeakLinkage);
        }
        llvm!(LLVMSetVisibility(self.raw(), LLVMGetVisibility(model.raw())));
        llvm!(LLVMSetUnnamedAddress(self.raw(), LLVMGetUnnamedAddress(model.raw())));
        self.set_near(model.is_near());
        if self.class() == Class::Variable {
            llvm!(LLVMSetThreadLocalMode(self.raw(), LLVMGetThreadLocalMode(model.raw())));
        }
    }

    /// Code reaches a near global directly, and any other through a table.
    pub fn set_near(self, near: bool) {
        llvm!(ffi::pm_set_dso_local(self, near));
    }

    pub fn is_near(self) -> bool {
        llvm!(ffi::pm_is_dso_local(self))
    }

    /// Of a variable or an alias.
    pub fn is_thread_local(self) -> bool {
        llvm!(LLVMIsThreadLocal(self.raw())) != 0
    }

    pub fn set_thread_local(self, local: bool) {
        llvm!(LLVMSetThreadLocal(self.raw(), local.into()));
    }

    /// Makes a function or variable an ordinary external symbol: in no comdat, and writable.
    pub fn make_plain(self, near: bool) {
        if self.linkage() != Linkage::LLVMExternalWeakLinkage {
            self.set_linkage(Linkage::LLVMExternalLinkage);
        }
        llvm!(LLVMSetVisibility(self.raw(), LLVMVisibility::LLVMDefaultVisibility));
        self.set_near(near);
        llvm!(LLVMSetComdat(self.raw(), std::ptr::null_mut()));
        if self.class() == Class::Variable {
            llvm!(LLVMSetGlobalConstant(self.raw(), 0));
        }
    }

    pub fn blocks(self) -> impl Iterator<Item = Self> {
        let first = Self::of_block(llvm!(LLVMGetFirstBasicBlock(self.raw())));
        successors(first, |block| Self::of_block(llvm!(LLVMGetNextBasicBlock(block.raw_block()))))
    }

    pub fn is_valid_function(self) -> bool {
        llvm!(LLVMVerifyFunction(self.raw(), LLVMVerifierFailureAction::LLVMReturnStatusAction)) == 0
    }

    /// Turns a function into a declaration.
    pub fn delete_body(self) {
        llvm!(ffi::pm_delete_body(self));
    }

    pub fn erase_global(self) {
        llvm!(ffi::pm_erase_global(self));
    }
}
