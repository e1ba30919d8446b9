//! The C type for each LLVM type, in memory and as a value, and where its parts lie.
//!
//! An integer of an odd width is held, zero-extended, in the next wider unsigned one. A vector gets spare lanes
//! up to a count that the dialect has. Its lanes are -1 or 0 for `i1`, and integers for pointers. An array that
//! is a value is wrapped in a record.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::ir::{self, Float};
use crate::names::{self, Names};
use crate::tree::{Expr, Field, Op, Record, Type};
use crate::{Dialect, Result};

pub struct Types {
    pub dialect: Dialect,
    pub pointer_bits: u32,
    /// The module's structs, in their order, and then the wrappers.
    pub records: Vec<Record>,
    /// Why a struct has no record to speak of.
    faults: FxHashMap<usize, String>,
    wrappers: FxHashMap<Type, usize>,
    names: Names,
}

/// Whether C has an integer of just this width.
pub fn is_exact(width: u32) -> bool {
    width >= 8 && width.is_power_of_two()
}

/// The name of an image, a sampler or an event, from what LLVM calls it.
fn opencl_name(printed: &str) -> Option<String> {
    let parts = Vec::from_iter(printed.strip_circumfix("target(\"spirv.", ')')?.split(", "));
    Some(match parts[..] {
        ["Sampler\""] => "sampler_t".to_owned(),
        ["Event\""] => "event_t".to_owned(),
        ["Image\"", _, shape, depth, array, "0", _, _, access] => {
            let access = *["read_only", "write_only", "read_write"].get(access.parse::<usize>().ok()?)?;
            let shape = *["1d", "2d", "3d", "", "", "1d_buffer"].get(shape.parse::<usize>().ok()?)?;
            let ending = |flag: &str, word| if flag == "1" { word } else { "" };
            format!("{access} image{shape}{}{}_t", ending(array, "_array"), ending(depth, "_depth"))
        }
        _ => return None,
    })
}

impl Types {
    pub fn new(module: &ir::Module, dialect: Dialect) -> Self {
        let (faults, wrappers, names) = (FxHashMap::default(), FxHashMap::default(), Names::new(dialect));
        let mut types =
            Self { dialect, pointer_bits: module.pointer_bits, records: Vec::new(), faults, wrappers, names };
        for (place, own) in module.structs.iter().enumerate() {
            let fields = own.fields.iter().map(|field| types.memory(field)).collect::<Result<Vec<_>>>();
            let fields = fields.unwrap_or_else(|fault| {
                types.faults.insert(place, fault);
                Vec::new()
            });
            let name = own.name.split_once('.').map_or(&*own.name, |(_, name)| name);
            let name = names::whole(name.trim_start_matches('_'));
            types.add(&name, fields, &own.field_names, own.packed);
        }
        types
    }

    fn add(&mut self, name: &str, types: Vec<Type>, field_names: &[String], packed: bool) -> usize {
        let (mut names, mut size, mut align, mut fields) = (Names::new(self.dialect), 0u64, 1, Vec::new());
        for (place, ty) in types.into_iter().enumerate() {
            let own = if packed { 1 } else { self.align(&ty) };
            let name = field_names.get(place).filter(|name| !name.is_empty());
            let name = names.fresh(&name.cloned().unwrap_or_else(|| format!("f{place}")), "");
            let offset = size.next_multiple_of(own);
            (size, align) = (offset.saturating_add(self.size(&ty)), align.max(own));
            fields.push(Field { name, ty, offset });
        }
        let name = self.names.fresh(name, "tuple");
        self.records.push(Record { name, fields, packed, size: size.next_multiple_of(align), align });
        self.records.len() - 1
    }

    pub fn size(&self, ty: &Type) -> u64 {
        match ty {
            Type::Void | Type::Function(_) => 0,
            Type::Bool | Type::Char => 1,
            Type::Int { bits, .. } => u64::from(bits / 8),
            Type::Float(Float::Half) => 2,
            Type::Float(Float::Single) => 4,
            Type::Float(Float::Double) => 8,
            Type::Float(_) => 16,
            Type::Pointer(..) | Type::Named(_) => u64::from(self.pointer_bits / 8),
            Type::Vector(count, lane) => u64::from(count.next_power_of_two()) * self.size(lane),
            Type::Array(count, inner) => count.saturating_mul(self.size(inner)),
            Type::Record(record) => self.records[*record].size,
            Type::Unaligned(inner) | Type::Volatile(inner) => self.size(inner),
        }
    }

    pub fn align(&self, ty: &Type) -> u64 {
        match ty.leaf() {
            Type::Record(record) => self.records[*record].align,
            other => self.size(other).max(1),
        }
    }

    /// The integer that is as wide as a pointer.
    pub fn address(&self) -> Type {
        Type::int(self.pointer_bits, false)
    }

    /// The narrowest that has `width` bits. Only one of just that width can be signed.
    pub fn integer(&self, width: u32, signed: bool) -> Result<Type> {
        if width > if self.dialect == Dialect::C { 128 } else { 64 } {
            return Err(format!("an integer of {width} bits"));
        }
        Ok(Type::int(width.next_power_of_two().max(8), signed && is_exact(width)))
    }

    pub fn vector(&self, count: u32, lane: Type) -> Result<Type> {
        let count = match self.dialect {
            Dialect::C => count.next_power_of_two(),
            Dialect::OpenCl if count > 16 => return Err(format!("a vector of {count} lanes")),
            Dialect::OpenCl if count == 3 => 3,
            Dialect::OpenCl => count.next_power_of_two().max(2),
        };
        Ok(Type::Vector(count, Rc::new(lane)))
    }

    /// It has the size and the alignment that LLVM gives `ty`.
    pub fn memory(&self, ty: &ir::Type) -> Result<Type> {
        let is_c = self.dialect == Dialect::C;
        Ok(match ty {
            ir::Type::Void => Type::Void,
            ir::Type::Int(width @ 129..) if is_c => {
                Type::Array(width.div_ceil(128).into(), Rc::new(super::wide::LIMB))
            }
            ir::Type::Int(width) => self.integer(*width, true)?,
            ir::Type::Float(Float::Extended | Float::Quad) if !is_c => return Err("a long double".to_owned()),
            ir::Type::Float(float) => Type::Float(*float),
            ir::Type::Pointer(space) if *space > if is_c { 0 } else { 4 } => {
                return Err(format!("a pointer into address space {space}"));
            }
            ir::Type::Pointer(space) => Type::Void.pointer(*space),
            ir::Type::Vector(count, lane) => match **lane {
                ir::Type::Int(width) if !is_exact(width) || width > 128 => {
                    self.integer(count * width, false)?
                }
                ir::Type::Float(Float::Extended) => return Err("a vector of long doubles".to_owned()),
                ir::Type::Pointer(_) => self.vector(*count, self.address())?,
                _ if *count == 1 && !is_c => self.memory(lane)?,
                _ => self.vector(*count, self.memory(lane)?)?,
            },
            ir::Type::Array(count, inner) => Type::Array(*count, Rc::new(self.memory(inner)?)),
            ir::Type::Struct(record) => match self.faults.get(record) {
                Some(fault) => return Err(fault.clone()),
                None => Type::Record(*record),
            },
            ir::Type::Other(printed) => match opencl_name(printed).filter(|_| !is_c) {
                Some(name) => Type::Named(name.into()),
                None => return Err(format!("the type {printed}")),
            },
        })
    }

    pub fn value(&mut self, ty: &ir::Type) -> Result<Type> {
        Ok(match ty {
            ir::Type::Int(1) => Type::Bool,
            ir::Type::Vector(count, lane) => match **lane {
                ir::Type::Int(1) => self.vector(*count, Type::INT)?,
                ir::Type::Int(..=128)
                | ir::Type::Float(Float::Half | Float::Single | Float::Double | Float::Quad) => {
                    self.vector(*count, self.memory(lane)?)?
                }
                _ => self.memory(ty)?,
            },
            ir::Type::Array(..) | ir::Type::Int(129..) => {
                let array = self.memory(ty)?;
                let known = self.wrappers.get(&array).copied();
                let record = known
                    .unwrap_or_else(|| self.add("array", vec![array.clone()], &["items".to_owned()], false));
                self.wrappers.insert(array, record);
                Type::Record(record)
            }
            _ => self.memory(ty)?,
        })
    }

    pub fn member(&self, whole: Expr, field: usize) -> Expr {
        let Type::Record(record) = whole.ty else { unreachable!("only a record has members") };
        Expr::new(Op::Member(field), self.records[record].fields[field].ty.clone(), [whole])
    }

    /// The field that a byte of a record is in. An array of no length at the end has all that follow.
    pub fn field_at(&self, record: usize, offset: u64) -> Option<usize> {
        let fields = &self.records[record].fields;
        let place = fields.partition_point(|field| field.offset <= offset).checked_sub(1)?;
        let size = self.size(&fields[place].ty);
        (offset - fields[place].offset < size || size == 0 && place + 1 == fields.len()).then_some(place)
    }
}
