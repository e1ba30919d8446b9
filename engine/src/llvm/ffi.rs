//! The declarations of ir.cpp and pipelines.cpp, and the conversions that their results need.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use llvm_sys::core::LLVMDisposeMessage;
use llvm_sys::prelude::{LLVMComdatRef, LLVMContextRef, LLVMModuleRef};
use llvm_sys::target_machine::LLVMTargetMachineRef;

use super::{Attributes, Entry, Inst, Metadata, Type, Value};

pub type Opaque = *mut c_void;

#[repr(C)]
pub struct Span<T> {
    start: *const T,
    length: usize,
}

impl<T> Default for Span<T> {
    fn default() -> Self {
        Self { start: std::ptr::null(), length: 0 }
    }
}

impl<T> Span<T> {
    /// The items belong to LLVM, and last as long as the handle that they came from.
    pub fn items<'a>(&self) -> &'a [T] {
        if self.length == 0 { &[] } else { llvm!(std::slice::from_raw_parts(self.start, self.length)) }
    }
}

/// Bytes that LLVM returns as a pointer, with the length through a parameter.
pub fn bytes<'a>(get: impl FnOnce(&mut usize) -> *const c_char) -> &'a [u8] {
    let mut length = 0;
    let start = get(&mut length).cast();
    Span { start, length }.items()
}

/// A string that LLVM keeps, or nothing for a null pointer.
pub fn text<'a>(start: *const c_char) -> &'a [u8] {
    if start.is_null() { &[] } else { llvm!(CStr::from_ptr(start)).to_bytes() }
}

/// A string that LLVM hands over.
pub fn message(start: *mut c_char) -> String {
    let message = String::from_utf8_lossy(text(start)).into_owned();
    llvm!(LLVMDisposeMessage(start));
    message
}

#[derive(Default)]
#[repr(C)]
pub struct View {
    pub locals: Span<Value>,
    pub insts: Span<Inst>,
    pub entries: Span<Entry>,
}

#[derive(Default)]
#[repr(C)]
pub struct MetadataView {
    pub text: Span<u8>,
    pub operands: Span<Option<Metadata>>,
    pub value: Option<Value>,
    pub is_node: bool,
    pub is_distinct: bool,
}

pub type AttributeVisitor = extern "C" fn(Opaque, c_uint, *const c_char, usize, Option<Type>);

unsafe extern "C" {
    /// llvm-sys declares this one's length as a value, not a pointer.
    pub fn LLVMGetRawDataValues(sequence: Value, length: &mut usize) -> *const c_char;

    pub fn pm_lists_new() -> Opaque;
    pub fn pm_lists_free(lists: Opaque);
    pub fn pm_list(lists: Opaque, function: Value, view: &mut View);
    pub fn pm_append(inst: Value, block: Value);
    pub fn pm_prefetch(inst: Value);
    pub fn pm_detach(inst: Value);
    pub fn pm_show_metadata(inst: Value, shown: bool);
    pub fn pm_append_clone(source: Value, block: Value) -> Value;
    pub fn pm_append_bare_clone(source: Value, block: Value) -> Value;
    pub fn pm_set_operand(user: Value, index: c_uint, value: Value);
    pub fn pm_set_incoming_block(phi: Value, index: c_uint, block: Value);
    pub fn pm_move_body(from: Value, to: Value);
    pub fn pm_erase_blocks(function: Value);
    pub fn pm_set_marks(inst: Value, flags: u8, bits: u16, attributes: Attributes);
    pub fn pm_attach(inst: Value, kind: c_uint, node: Metadata);
    pub fn pm_append_jump(block: Value) -> Value;
    pub fn pm_append_phi(block: Value, ty: Type, count: usize) -> Value;
    pub fn pm_block_number(block: Value) -> c_uint;
    pub fn pm_append_trap(block: Value, landing_pad: Option<Type>);
    pub fn pm_delete_body(function: Value);
    pub fn pm_move_function(function: Value, to: LLVMModuleRef);
    pub fn pm_erase_global(global: Value);
    pub fn pm_empty_module_like(model: LLVMModuleRef) -> LLVMModuleRef;
    pub fn pm_erase_named_metadata(module: LLVMModuleRef, name: *const c_char);
    pub fn pm_class(value: Value) -> u8;
    pub fn pm_flags(value: Value) -> u8;
    pub fn pm_bits(number: Value, limb: c_uint, words: &mut [u64; 2]) -> bool;
    pub fn pm_call_traits(call: Value) -> u8;
    pub fn pm_atomic_operation(update: Value) -> c_uint;
    pub fn pm_intrinsic_name(id: c_uint, length: &mut usize) -> *const c_char;
    pub fn pm_is_dso_local(global: Value) -> bool;
    pub fn pm_set_dso_local(global: Value, local: bool);
    pub fn pm_is_address_taken(block: Value) -> bool;
    pub fn pm_comdat_name(comdat: LLVMComdatRef, name: &mut Span<u8>);
    pub fn pm_in_range(gep: Value, bounds: &mut [i64; 2]) -> bool;
    pub fn pm_with_operands(constant: Value, start: *const Value, length: usize) -> Value;
    pub fn pm_expand_constant_users(constant: Value);
    pub fn pm_attributes(global: Value) -> Attributes;
    pub fn pm_set_attributes(function: Value, list: Attributes);
    pub fn pm_each_attribute(list: Attributes, context: Opaque, visit: AttributeVisitor);
    pub fn pm_metadata(metadata: Metadata, view: &mut MetadataView);
    pub fn pm_metadata_kind_name(context: LLVMContextRef, kind: c_uint, name: &mut Span<u8>);

    pub fn pm_machine_new(
        triple: *const c_char,
        cpu: *const c_char,
        features: *const c_char,
        abi: *const c_char,
        level: c_int,
        pic: bool,
        sections: bool,
        hasty: bool,
    ) -> LLVMTargetMachineRef;
    pub fn pm_passes_new(machine: LLVMTargetMachineRef) -> Opaque;
    pub fn pm_passes_free(passes: Opaque);
    pub fn pm_passes_check(passes: Opaque, text: *const c_char) -> *mut c_char;
    pub fn pm_passes_add(passes: Opaque, text: *const c_char, index: &mut usize) -> *mut c_char;
    pub fn pm_passes_run(passes: Opaque, index: usize, function: Value);
    pub fn pm_passes_forget(passes: Opaque, function: Value);
    pub fn pm_library(passes: Opaque, function: Value) -> Opaque;
    pub fn pm_library_knows(library: Opaque, name: *const u8, length: usize) -> bool;
    pub fn pm_fold(library: Opaque, inst: Value) -> Option<Value>;
    pub fn pm_is_dead(library: Opaque, inst: Value) -> bool;
    pub fn pm_may_inline(passes: Opaque, call: Value, callee: Value) -> bool;
    pub fn pm_emitter_new(machine: LLVMTargetMachineRef) -> Opaque;
    pub fn pm_emitter_free(emitter: Opaque);
    pub fn pm_emit(emitter: Opaque, module: LLVMModuleRef, length: &mut usize) -> *const c_char;
}
