//! Metadata and attribute lists. A context keeps one copy of each, so equal handles mean equal content.

use std::ffi::{c_char, c_uint};
use std::ptr::NonNull;

use llvm_sys::LLVMOpaqueMetadata;
use llvm_sys::prelude::LLVMMetadataRef;

use super::{Type, Value, ffi};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Metadata(NonNull<LLVMOpaqueMetadata>);

pub enum Content<'a> {
    Text(&'a [u8]),
    Value(Value),
    /// A distinct node differs from every other, whatever its operands.
    Node {
        distinct: bool,
        operands: &'a [Option<Metadata>],
    },
}

impl Metadata {
    pub(super) fn new(raw: LLVMMetadataRef) -> Self {
        Self(NonNull::new(raw).expect("LLVM returned no metadata"))
    }

    pub fn content<'a>(self) -> Content<'a> {
        let mut view = ffi::MetadataView::default();
        llvm!(ffi::pm_metadata(self, &mut view));
        match view.value {
            Some(value) => Content::Value(value),
            None if view.is_node => {
                Content::Node { distinct: view.is_distinct, operands: view.operands.items() }
            }
            None => Content::Text(view.text.items()),
        }
    }
}

/// The attributes of a function or a call, with those of its result and parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Attributes(pub(super) usize);

/// Where an attribute applies, its text, and the type that it carries.
type Attribute = (u32, Vec<u8>, Option<Type>);

impl Attributes {
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn items(self) -> Vec<Attribute> {
        extern "C" fn push(
            items: ffi::Opaque,
            place: c_uint,
            text: *const c_char,
            size: usize,
            ty: Option<Type>,
        ) {
            let text = llvm!(std::slice::from_raw_parts(text.cast(), size)).to_vec();
            llvm!(&mut *items.cast::<Vec<Attribute>>()).push((place, text, ty));
        }
        let mut items = Vec::<Attribute>::new();
        llvm!(ffi::pm_each_attribute(self, (&raw mut items).cast(), push));
        items
    }
}
