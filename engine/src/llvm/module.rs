//! Contexts and modules: reading, writing, verifying, and adding globals.

use std::cell::RefCell;
use std::ffi::{CStr, CString};
use std::iter::successors;
use std::ptr::{NonNull, null_mut};
use std::rc::Rc;

use inkwell::memory_buffer::MemoryBuffer;
use inkwell::values::AnyValue;
use llvm_sys::LLVMDiagnosticSeverity;
use llvm_sys::core::*;
use llvm_sys::ir_reader::LLVMParseIRInContext2;
use llvm_sys::linker::LLVMLinkModules2;
use llvm_sys::prelude::{LLVMDiagnosticInfoRef, LLVMModuleRef, LLVMValueRef};
use llvm_sys::target::{LLVMABISizeOfType, LLVMGetModuleDataLayout, LLVMPreferredAlignmentOfGlobal};

use super::{Class, Metadata, Type, Value, ffi};

thread_local! {
    /// The first error that LLVM has reported and nobody has taken. Left to itself, LLVM would exit.
    static ERROR: RefCell<Option<String>> = const { RefCell::new(None) };
}

extern "C" fn note_error(report: LLVMDiagnosticInfoRef, _: ffi::Opaque) {
    if llvm!(LLVMGetDiagInfoSeverity(report)) == LLVMDiagnosticSeverity::LLVMDSError {
        let message = ffi::message(llvm!(LLVMGetDiagInfoDescription(report)));
        ERROR.with_borrow_mut(|error| *error = error.take().or(Some(message)));
    }
}

pub(super) fn take_error() -> Result<(), String> {
    ERROR.take().map(crate::sandbox::explain_assembler).map_or(Ok(()), Err)
}

/// What a context does with the names of instructions, blocks and arguments. No result depends on them.
#[derive(Clone, Copy, PartialEq)]
pub enum Names {
    Keep,
    Discard,
}

/// Owns types and constants. It only grows, so each lasts no longer than the work on one program.
#[derive(Clone)]
pub struct Context(Rc<inkwell::context::Context>);

impl Context {
    pub fn new(names: Names) -> Self {
        let context = inkwell::context::Context::create();
        llvm!(LLVMContextSetDiscardValueNames(context.raw(), (names == Names::Discard).into()));
        llvm!(LLVMContextSetDiagnosticHandler(context.raw(), Some(note_error), null_mut()));
        Self(Rc::new(context))
    }

    /// Reads bitcode, or IR text if the context keeps names.
    pub fn parse(&self, name: &str, bytes: &[u8]) -> Result<Module, String> {
        let buffer = MemoryBuffer::create_from_memory_range_copy(bytes, name);
        // inkwell's `create_module_from_ir` never frees the buffer.
        let (mut module, mut error) = (null_mut(), null_mut());
        if llvm!(LLVMParseIRInContext2(self.0.raw(), buffer.as_mut_ptr(), &mut module, &mut error)) != 0 {
            return Err(ffi::message(error));
        }
        let module = self.adopt(module);
        super::emit::Machine::beware_of(&module);
        take_error().map(|()| module)
    }

    fn adopt(&self, module: LLVMModuleRef) -> Module {
        Module { inner: llvm!(inkwell::module::Module::new(module)), context: self.clone() }
    }

    pub fn metadata_kind_name(&self, kind: u32) -> &[u8] {
        let mut name = ffi::Span::default();
        llvm!(ffi::pm_metadata_kind_name(self.0.raw(), kind, &mut name));
        name.items()
    }
}

pub struct Module {
    /// Declared first, so that it is dropped while its context still lives.
    inner: inkwell::module::Module<'static>,
    context: Context,
}

type Next = unsafe extern "C" fn(LLVMValueRef) -> LLVMValueRef;

fn chain(first: LLVMValueRef, next: Next) -> impl Iterator<Item = Value> {
    successors(Value::maybe(first), move |value| Value::maybe(llvm!(next(value.raw()))))
}

impl Module {
    /// Reads bitcode of our own into a new context that discards names.
    pub fn read(bitcode: &[u8]) -> anyhow::Result<Self> {
        Context::new(Names::Discard).parse("program", bitcode).map_err(anyhow::Error::msg)
    }

    pub(super) fn raw(&self) -> LLVMModuleRef {
        self.inner.as_mut_ptr()
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    /// A module with the same context, target and flags, and nothing in it.
    pub fn empty_copy(&self) -> Self {
        self.context.adopt(llvm!(ffi::pm_empty_module_like(self.raw())))
    }

    pub fn bitcode(&self) -> Vec<u8> {
        self.inner.write_bitcode_to_memory().as_slice().to_vec()
    }

    pub fn text(&self) -> Vec<u8> {
        self.inner.print_to_string().to_bytes().to_vec()
    }

    pub fn verify(&self) -> Result<(), String> {
        self.inner.verify().map_err(|error| error.to_string_lossy().into_owned())
    }

    pub fn link(&self, other: Self) -> Result<(), String> {
        let Self { inner, context: _context } = other;
        llvm!(LLVMLinkModules2(self.raw(), std::mem::ManuallyDrop::new(inner).as_mut_ptr()));
        take_error()
    }

    pub fn triple(&self) -> &[u8] {
        ffi::text(llvm!(LLVMGetTarget(self.raw())))
    }

    pub fn layout(&self) -> &[u8] {
        ffi::text(llvm!(LLVMGetDataLayoutStr(self.raw())))
    }

    pub fn assembly(&self) -> &[u8] {
        ffi::bytes(|length| llvm!(LLVMGetModuleInlineAsm(self.raw(), length)))
    }

    pub fn has_flag(&self, name: &str) -> bool {
        self.inner.get_flag(name).is_some()
    }

    /// Removes all that tells where the module came from: debug information, paths and the producer.
    pub fn anonymise(&self) {
        self.inner.strip_debug_info();
        self.inner.set_source_file_name("program");
        let flags = self.inner.get_global_metadata("llvm.module.flags");
        for name in [c"llvm.ident", c"llvm.commandline", c"llvm.module.flags"] {
            llvm!(ffi::pm_erase_named_metadata(self.raw(), name.as_ptr()));
        }
        for flag in flags {
            let text = flag.print_to_string().to_string_lossy().to_lowercase();
            if !text.contains("!\"debug") && !text.contains("!\"dwarf") {
                self.inner.add_global_metadata("llvm.module.flags", &flag).expect("a flag is a node");
            }
        }
    }

    pub fn named_metadata(&self) -> Vec<(&[u8], Vec<Metadata>)> {
        let first = NonNull::new(llvm!(LLVMGetFirstNamedMetadata(self.raw())));
        let lists = successors(first, |list| NonNull::new(llvm!(LLVMGetNextNamedMetadata(list.as_ptr()))));
        let read = |name: &[u8]| {
            let name = CString::new(name).unwrap_or_default();
            let mut nodes =
                vec![null_mut(); llvm!(LLVMGetNamedMetadataNumOperands(self.raw(), name.as_ptr())) as usize];
            llvm!(LLVMGetNamedMetadataOperands(self.raw(), name.as_ptr(), nodes.as_mut_ptr()));
            nodes.into_iter().map(|node| Value::new(node).wrapped_metadata()).collect()
        };
        let names =
            lists.map(|list| ffi::bytes(|length| llvm!(LLVMGetNamedMetadataName(list.as_ptr(), length))));
        names.map(|name| (name, read(name))).collect()
    }

    pub fn functions(&self) -> impl Iterator<Item = Value> + use<> {
        chain(llvm!(LLVMGetFirstFunction(self.raw())), LLVMGetNextFunction)
    }

    pub fn definitions(&self) -> impl Iterator<Item = Value> + use<> {
        self.functions().filter(|function| !function.is_declaration())
    }

    pub fn globals(&self) -> impl Iterator<Item = Value> + use<> {
        chain(llvm!(LLVMGetFirstGlobal(self.raw())), LLVMGetNextGlobal)
            .chain(self.functions())
            .chain(chain(llvm!(LLVMGetFirstGlobalAlias(self.raw())), LLVMGetNextGlobalAlias))
            .chain(chain(llvm!(LLVMGetFirstGlobalIFunc(self.raw())), LLVMGetNextGlobalIFunc))
    }

    /// The functions from the last to the first, and then the same for the variables.
    pub fn newest_first(&self) -> [impl Iterator<Item = Value> + use<>; 2] {
        [
            chain(llvm!(LLVMGetLastFunction(self.raw())), LLVMGetPreviousFunction),
            chain(llvm!(LLVMGetLastGlobal(self.raw())), LLVMGetPreviousGlobal),
        ]
    }

    pub fn function(&self, name: &[u8]) -> Option<Value> {
        Value::maybe(llvm!(LLVMGetNamedFunctionWithLength(self.raw(), name.as_ptr().cast(), name.len())))
    }

    /// A function or a variable.
    pub fn global(&self, name: &[u8]) -> Option<Value> {
        let variable = || {
            Value::maybe(llvm!(LLVMGetNamedGlobalWithLength(self.raw(), name.as_ptr().cast(), name.len())))
        };
        self.function(name).or_else(variable)
    }

    /// Declares a function or a variable of the same type as `model`; a function gets its calling
    /// convention and attributes too.
    pub fn declare_like(&self, model: Value, name: &[u8]) -> Value {
        const UNNAMED: &CStr = c"";
        let ty = model.value_type();
        let declared = Value::new(if ty.is_function() {
            llvm!(LLVMAddFunction(self.raw(), UNNAMED.as_ptr(), ty.raw()))
        } else {
            let space = llvm!(LLVMGetPointerAddressSpace(model.ty().raw()));
            llvm!(LLVMAddGlobalInAddressSpace(self.raw(), ty.raw(), UNNAMED.as_ptr(), space))
        });
        declared.set_name(name);
        if model.class() == Class::Function {
            llvm!(LLVMSetFunctionCallConv(declared.raw(), LLVMGetFunctionCallConv(model.raw())));
            declared.set_function_attributes(model.attributes());
        }
        declared
    }

    /// Takes a function from another module of the same context.
    pub fn take_function(&self, function: Value) {
        llvm!(ffi::pm_move_function(function, self.raw()));
    }

    pub fn size_of(&self, ty: Type) -> u64 {
        llvm!(LLVMABISizeOfType(LLVMGetModuleDataLayout(self.raw()), ty.raw()))
    }

    /// The alignment that a variable's definition gets, stated or not.
    pub fn effective_alignment(&self, variable: Value) -> u32 {
        llvm!(LLVMPreferredAlignmentOfGlobal(LLVMGetModuleDataLayout(self.raw()), variable.raw()))
    }
}
