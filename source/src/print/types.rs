//! Spells types and declarations, and defines the types that a unit has used.

use super::{GAP, Printer};
use crate::Dialect;
use crate::ir::Float;
use crate::tree::{Signature, Type};

/// The types that every C unit defines, so that a pass changes nothing at the top of the file.
const USUAL: [Type; 10] = [
    Type::int(8, true),
    Type::int(16, true),
    Type::int(32, true),
    Type::int(64, true),
    Type::int(8, false),
    Type::int(16, false),
    Type::int(32, false),
    Type::int(64, false),
    Type::Float(Float::Single),
    Type::Float(Float::Double),
];

impl Printer<'_> {
    /// Whether types get names of ours, through which any memory may be reached.
    pub fn aliases(&self) -> bool {
        self.dialect == Dialect::C || self.unit.puns
    }

    pub fn space(&self, space: u32) -> &'static str {
        ["", "global ", "constant ", "local ", "generic "][space as usize]
    }

    /// The language's own name for a number or an OpenCL vector.
    pub fn native(&self, ty: &Type) -> String {
        let is_c = self.dialect == Dialect::C;
        match ty {
            Type::Int { bits, signed } => {
                let long = if is_c && self.unit.pointer_bits < 64 { "long long" } else { "long" };
                let name = ["char", "short", "int", long, "__int128"][bits.ilog2() as usize - 3];
                let sign = match (signed, is_c) {
                    (true, true) if *bits == 8 => "signed ",
                    (true, _) => "",
                    (false, true) => "unsigned ",
                    (false, false) => "u",
                };
                format!("{sign}{name}")
            }
            Type::Float(Float::Half) => if is_c { "_Float16" } else { "half" }.to_owned(),
            Type::Float(Float::Single) => "float".to_owned(),
            Type::Float(Float::Double) => "double".to_owned(),
            Type::Float(Float::Quad) if self.unit.triple.starts_with("x86") => "__float128".to_owned(),
            Type::Vector(count, lane) => format!("{}{count}", self.native(lane)),
            _ => "long double".to_owned(),
        }
    }

    fn note(&self, ty: &Type) {
        let mut used = self.used.borrow_mut();
        if !used.0.contains(ty) {
            used.0.insert(ty.clone());
            used.1.push(ty.clone());
        }
    }

    fn base(&self, ty: &Type) -> String {
        self.note(ty);
        match ty {
            Type::Void => "void".to_owned(),
            Type::Char => "char".to_owned(),
            Type::Named(name) => name.to_string(),
            Type::Record(record) => format!("struct {}", self.unit.records[*record].name),
            Type::Unaligned(inner) => format!("{}_unaligned", inner.tag()),
            Type::Bool | Type::Pointer(..) => ty.tag(),
            _ if self.aliases() => ty.tag(),
            _ => self.native(ty),
        }
    }

    fn declarator(&self, ty: &Type, qualifiers: &str, inner: String, is_behind: bool) -> String {
        match ty {
            Type::Pointer(space, to) if !(is_behind && **to == Type::Void && self.dialect == Dialect::C) => {
                let inner = format!("*{qualifiers}{inner}");
                let inner = if matches!(**to, Type::Array(..) | Type::Function(_)) {
                    format!("({inner})")
                } else {
                    inner
                };
                self.declarator(to, self.space(*space), inner, true)
            }
            Type::Array(count, element) => {
                self.declarator(element, qualifiers, format!("{inner}[{count}]"), is_behind)
            }
            Type::Volatile(own) => self.declarator(own, &format!("volatile {qualifiers}"), inner, is_behind),
            Type::Function(signature) => self.header(signature, &inner, &[]),
            _ => format!("{qualifiers}{} {inner}", self.base(ty)).trim_end().to_owned(),
        }
    }

    pub fn declaration(&self, qualifiers: &str, ty: &Type, name: &str) -> String {
        self.declarator(ty, qualifiers, name.to_owned(), false)
    }

    pub fn ty(&self, ty: &Type) -> String {
        self.declaration("", ty, "")
    }

    /// A function's result, name and parameters. Those have no names beyond the end of `names`.
    pub fn header(&self, signature: &Signature, name: &str, names: &[&str]) -> String {
        let params = signature.params.iter().enumerate();
        let mut params = Vec::from_iter(
            params.map(|(place, ty)| self.declaration("", ty, names.get(place).unwrap_or(&""))),
        );
        match (params.is_empty(), signature.variadic) {
            (true, false) => params.push("void".to_owned()),
            (false, true) => params.push("...".to_owned()),
            _ => {}
        }
        self.declaration("", &signature.result, &format!("{name}({})", params.join(&format!(",{GAP}"))))
    }

    fn record(&self, place: usize) -> String {
        let record = &self.unit.records[place];
        let fields = record
            .fields
            .iter()
            .map(|field| format!("    {};\n", self.declaration("", &field.ty, &field.name)));
        let packed = if record.packed { " __attribute__((packed))" } else { "" };
        format!(
            "struct {} {{\n{}}}{packed}{};\n",
            record.name,
            String::from_iter(fields),
            if self.aliases() { " ALIASED" } else { "" }
        )
    }

    /// The definitions of all types that have been spelt, and of those that they need.
    pub fn definitions(&self) -> Vec<String> {
        if self.dialect == Dialect::C {
            USUAL.iter().chain([&Type::Void.pointer(0)]).for_each(|ty| self.note(ty));
        }
        let (mut records, mut named, mut unaligned, mut next) = (Vec::new(), Vec::new(), Vec::new(), 0);
        let at = |place: usize| self.used.borrow().1.get(place).cloned();
        while let Some(ty) = at(next) {
            let rank = (USUAL.iter().position(|usual| *usual == ty).unwrap_or(USUAL.len()), ty.is_vector());
            match &ty {
                Type::Record(record) => records.push((*record, self.record(*record))),
                Type::Unaligned(inner) => {
                    let declared = self.declarator(inner, "", self.base(&ty), true);
                    unaligned.push(format!("typedef {declared} __attribute__((aligned(1)));\n"));
                }
                Type::Pointer(..) => named.push((rank, "typedef void *ptr ALIASED;\n".to_owned())),
                Type::Vector(count, lane) if self.dialect == Dialect::C => {
                    let size = count * lane.tag()[1..].parse::<u32>().expect("a lane is a number") / 8;
                    let attributes = format!("vector_size({size}), aligned({size})");
                    named.push((
                        rank,
                        format!(
                            "typedef {} {} __attribute__(({attributes})) ALIASED;\n",
                            self.native(lane),
                            ty.tag()
                        ),
                    ));
                }
                Type::Int { .. } | Type::Float(_) | Type::Vector(..) if self.aliases() => {
                    named.push((rank, format!("typedef {} {} ALIASED;\n", self.native(&ty), ty.tag())))
                }
                _ => {}
            }
            next += 1;
        }
        named.sort();
        records.sort();
        unaligned.sort();
        let named = String::from_iter(named.into_iter().map(|(_, line)| line));
        [named]
            .into_iter()
            .chain(records.into_iter().map(|(_, text)| text))
            .chain([unaligned.concat()])
            .collect()
    }
}
