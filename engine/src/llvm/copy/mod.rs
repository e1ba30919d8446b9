//! Copies a module into the plain data that `phasemill_source` reads. This file has types, constants and globals.

mod code;

use std::rc::Rc;

use llvm_sys::core::*;
use llvm_sys::target::{LLVMGetModuleDataLayout, LLVMPointerSize};
use llvm_sys::{LLVMTypeKind as Kind, LLVMUnnamedAddr};
use phasemill_source::ir;
use rustc_hash::FxHashMap;

use super::{Class, Linkage, Metadata, Module, Type, Value, ffi};

struct Copier<'a> {
    module: &'a Module,
    structs: Vec<ir::Struct>,
    /// The place of each struct, by its name, its fields and whether it is packed.
    places: FxHashMap<(String, Vec<ir::Type>, bool), usize>,
    types: FxHashMap<Type, ir::Type>,
    /// The globals, and the constants that have been met.
    values: FxHashMap<Value, ir::Value>,
    tags: FxHashMap<Metadata, u64>,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn unsupported(ty: ir::Type, construct: &str) -> ir::Data {
    ir::Data::Computed(ir::Inst {
        op: ir::Op::Unsupported(construct.to_owned()),
        ty,
        args: Vec::new(),
        name: String::new(),
    })
}

impl Copier<'_> {
    fn ty(&mut self, ty: Type) -> ir::Type {
        if let Some(known) = self.types.get(&ty) {
            return known.clone();
        }
        let (_, number, name) = ty.details();
        let mut parts = Vec::from_iter(ty.parts().into_iter().map(|part| self.ty(part)));
        let copy = match llvm!(LLVMGetTypeKind(ty.raw())) {
            Kind::LLVMVoidTypeKind => ir::Type::Void,
            Kind::LLVMIntegerTypeKind => ir::Type::Int(number as u32),
            Kind::LLVMHalfTypeKind => ir::Type::Float(ir::Float::Half),
            Kind::LLVMFloatTypeKind => ir::Type::Float(ir::Float::Single),
            Kind::LLVMDoubleTypeKind => ir::Type::Float(ir::Float::Double),
            Kind::LLVMX86_FP80TypeKind => ir::Type::Float(ir::Float::Extended),
            Kind::LLVMFP128TypeKind => ir::Type::Float(ir::Float::Quad),
            Kind::LLVMPointerTypeKind => ir::Type::Pointer(number as u32),
            Kind::LLVMVectorTypeKind => ir::Type::Vector(number as u32, Rc::new(parts.remove(0))),
            Kind::LLVMArrayTypeKind => ir::Type::Array(number, Rc::new(parts.remove(0))),
            Kind::LLVMStructTypeKind => {
                let (name, packed) = (text(&name), llvm!(LLVMIsPackedStruct(ty.raw())) != 0);
                ir::Type::Struct(*self.places.entry((name.clone(), parts.clone(), packed)).or_insert_with(
                    || {
                        self.structs.push(ir::Struct {
                            name,
                            fields: parts,
                            packed,
                            field_names: Vec::new(),
                            tags: Vec::new(),
                        });
                        self.structs.len() - 1
                    },
                ))
            }
            _ => ir::Type::Other(ffi::message(llvm!(LLVMPrintTypeToString(ty.raw()))).into()),
        };
        self.types.insert(ty, copy.clone());
        copy
    }

    /// 128 of the bits of an integer or a float.
    fn bits(value: Value, limb: u32) -> Option<u128> {
        let mut words = [0; 2];
        llvm!(ffi::pm_bits(value, limb, &mut words))
            .then(|| u128::from(words[1]) << 64 | u128::from(words[0]))
    }

    fn data(&mut self, value: Value, ty: &ir::Type) -> ir::Data {
        let count = match ty {
            ir::Type::Array(count, _) => *count as usize,
            ir::Type::Vector(count, _) => *count as usize,
            ir::Type::Struct(record) => self.structs[*record].fields.len(),
            _ => 0,
        };
        match (value.class(), ty) {
            (Class::Assembly, _) => unsupported(ty.clone(), "inline assembly"),
            _ if value.is_plain_scalar() => ir::Data::Zero,
            (Class::BlockAddress, _) => ir::Data::Bits(value.addressed_block().1 as u128 + 1),
            (Class::Expression, _) => ir::Data::Computed(self.expression(value)),
            (Class::Sequence, ir::Type::Array(_, inner)) if **inner == ir::Type::Int(8) => {
                ir::Data::Bytes(value.sequence_bytes().to_vec())
            }
            (class, _) if count > 0 && (class.is_data() || class == Class::Aggregate) => {
                let items = (0..count as u32)
                    .map(|place| Value::new(llvm!(LLVMGetAggregateElement(value.raw(), place))));
                ir::Data::Items(items.map(|item| self.constant(item)).collect())
            }
            (Class::Integer, ir::Type::Int(width @ 129..)) => {
                let limbs = (0..width.div_ceil(128)).filter_map(|limb| Self::bits(value, limb));
                let limbs =
                    limbs.map(|bits| ir::Constant { ty: ir::Type::Int(128), data: ir::Data::Bits(bits) });
                ir::Data::Items(limbs.map(|limb| ir::Value::Constant(Rc::new(limb))).collect())
            }
            (Class::Integer | Class::Scalar, _) if let Some(bits) = Self::bits(value, 0) => {
                ir::Data::Bits(bits)
            }
            _ => unsupported(ty.clone(), &format!("the value `{:.60}`", value.printed())),
        }
    }

    /// Any value that is not local.
    fn constant(&mut self, value: Value) -> ir::Value {
        if let Some(known) = self.values.get(&value) {
            return known.clone();
        }
        if value.class() == Class::Wrapper
            && let Some(global) = value.operands().next()
        {
            return self.constant(global);
        }
        let ty = self.ty(value.ty());
        let copy = ir::Value::Constant(Rc::new(ir::Constant { data: self.data(value, &ty), ty }));
        self.values.insert(value, copy.clone());
        copy
    }

    fn global(&mut self, global: Value) -> ir::Global {
        // The code that the linker will find elsewhere is only here to be inlined.
        let is_borrowed = global.linkage() == Linkage::LLVMAvailableExternallyLinkage;
        let content = match global.class() {
            Class::Function => self
                .function(global, is_borrowed)
                .map_or_else(ir::Content::Unsupported, ir::Content::Function),
            Class::Variable => ir::Content::Variable(ir::Variable {
                ty: self.ty(global.value_type()),
                initial: global
                    .operands()
                    .next()
                    .filter(|_| !is_borrowed)
                    .map(|initial| self.constant(initial)),
                constant: llvm!(LLVMIsGlobalConstant(global.raw())) != 0,
                thread_local: global.is_thread_local(),
                mergeable: llvm!(LLVMGetUnnamedAddress(global.raw()))
                    == LLVMUnnamedAddr::LLVMGlobalUnnamedAddr,
            }),
            Class::Alias if let Some(target) = global.operands().next() => {
                ir::Content::Alias(self.constant(target))
            }
            _ => ir::Content::Unsupported("an indirect function".to_owned()),
        };
        let is_object = matches!(global.class(), Class::Function | Class::Variable);
        ir::Global {
            name: text(global.name().strip_prefix(b"\x01").unwrap_or(global.name())),
            linkage: match global.linkage() {
                _ if global.has_local_linkage() => ir::Linkage::Internal,
                Linkage::LLVMExternalLinkage | Linkage::LLVMAvailableExternallyLinkage => {
                    ir::Linkage::External
                }
                _ => ir::Linkage::Weak,
            },
            space: global.ty().details().1 as u32,
            align: if is_object { global.alignment() } else { 0 },
            section: if is_object { text(global.section()) } else { String::new() },
            content,
        }
    }

    /// Gives the functions in LLVM's lists of constructors and destructors the attributes that say so.
    fn mark_listed(&self, globals: &mut [ir::Global]) {
        for (list, attribute) in [("llvm.global_ctors", "constructor"), ("llvm.global_dtors", "destructor")] {
            for entry in self
                .module
                .global(list.as_bytes())
                .and_then(|list| list.operands().next())
                .into_iter()
                .flat_map(Value::operands)
            {
                if let [priority, function, ..] = Vec::from_iter(entry.operands())[..]
                    && let Some(ir::Value::Global(place)) = self.values.get(&function)
                    && let ir::Content::Function(function) = &mut globals[*place].content
                {
                    let priority = priority.as_integer().filter(|priority| *priority != 65535);
                    function.attributes.push(
                        priority.map_or(attribute.to_owned(), |priority| format!("{attribute}({priority})")),
                    );
                }
            }
        }
    }
}

impl Module {
    /// The copy's structs start with `structs`, which may come from another state of the same program.
    pub fn plain(&self, structs: Vec<ir::Struct>) -> ir::Module {
        let places = structs
            .iter()
            .enumerate()
            .map(|(place, it)| ((it.name.clone(), it.fields.clone(), it.packed), place));
        let own = Vec::from_iter(self.globals().filter(|global| !global.is_intrinsic()));
        let values =
            own.iter().enumerate().map(|(place, global)| (*global, ir::Value::Global(place))).collect();
        let (places, types, tags) = (places.collect(), FxHashMap::default(), FxHashMap::default());
        let mut copier = Copier { module: self, structs, places, types, values, tags };
        let mut globals = Vec::from_iter(own.into_iter().map(|global| copier.global(global)));
        copier.mark_listed(&mut globals);
        ir::Module {
            triple: text(self.triple()),
            pointer_bits: 8 * llvm!(LLVMPointerSize(LLVMGetModuleDataLayout(self.raw()))),
            has_assembly: !self.assembly().trim_ascii().is_empty(),
            structs: copier.structs,
            globals,
        }
    }
}
