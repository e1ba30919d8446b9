//! Hashes IR by content, so that equal code has one hash in any context and any process.
//!
//! It sees flags, attributes, metadata and switch cases. It does not see the names of local values, the
//! numeric suffixes of struct names, the names of string literals, or the order of use lists.

use indexmap::IndexSet;
use phasemill_schema::id::digest;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::llvm::{Attributes, Class, Content, Listing, Metadata, Module, Type, Value};

pub fn mix(parts: &[u128]) -> u128 {
    xxhash_rust::xxh3::xxh3_128(bytemuck::cast_slice(parts))
}

/// The globals that something refers to, in the order in which they first appear.
pub type References = IndexSet<Value, FxBuildHasher>;

/// Hashes the IR of one module. It remembers only what LLVM never frees while the context lives.
pub struct Hasher {
    context: crate::llvm::Context,
    types: FxHashMap<Type, u128>,
    data: FxHashMap<Value, u128>,
    /// Each global's hash, and whether it is a literal.
    globals: FxHashMap<Value, (u128, bool)>,
    attributes: FxHashMap<Attributes, u128>,
    metadata: FxHashMap<Metadata, u128>,
    kinds: FxHashMap<u32, u128>,
    attachments: FxHashMap<(u32, Metadata), u128>,
    words: Vec<u128>,
    /// Literals and distinct nodes have no usable names, so they are numbered within each body or global.
    references: References,
    open_nodes: FxHashMap<Metadata, usize>,
    irregular: bool,
}

impl Hasher {
    pub fn new(module: &Module) -> Self {
        let unnamed = module.globals().filter(|global| global.name().is_empty() && !global.is_literal());
        Self {
            context: module.context().clone(),
            types: FxHashMap::default(),
            data: FxHashMap::default(),
            globals: unnamed.zip(0..).map(|(global, place)| (global, (mix(&[place]), false))).collect(),
            attributes: FxHashMap::default(),
            metadata: FxHashMap::default(),
            kinds: FxHashMap::default(),
            attachments: FxHashMap::default(),
            words: Vec::new(),
            references: References::default(),
            open_nodes: FxHashMap::default(),
            irregular: false,
        }
    }

    /// Whether anything hashed so far ties a body to its module in a way that a copy would lose: a block's
    /// address, or a value inside metadata.
    pub fn saw_irregular(&self) -> bool {
        self.irregular
    }

    /// The same, and from now on it goes only by what is hashed next.
    pub fn take_irregular(&mut self) -> bool {
        std::mem::take(&mut self.irregular)
    }

    /// Starts on another body or global.
    pub fn begin(&mut self) {
        self.references.clear();
        self.open_nodes.clear();
    }

    /// What has been referred to since [`Self::begin`].
    pub fn references(&self) -> &References {
        &self.references
    }

    pub fn body(&mut self, listing: &Listing) -> u128 {
        self.begin();
        let mut words = std::mem::take(&mut self.words);
        words.clear();
        for inst in listing.insts() {
            let (operands, extras) = (inst.operands(), inst.extras());
            let fields = [
                inst.opcode as u32 | u32::from(inst.flags) << 8 | u32::from(inst.bits) << 16,
                inst.scope,
                operands.len() as u32,
                extras.len() as u32,
            ];
            words.extend([bytemuck::cast(fields), self.ty(inst.ty)]);
            words.extend(inst.inner_type.map(|ty| self.ty(ty)));
            if inst.opcode.is_call() {
                words.push(self.attributes(inst.attributes));
            }
            for index in operands.start..extras.end {
                let entry = &listing.entries()[index];
                words.push(match (listing.target(index), entry.class()) {
                    (Some(local), _) => local as u128,
                    (None, Class::Number) => entry.number().into(),
                    (None, class) => self.value_of_class(entry.value(), class),
                });
            }
            words.push(self.attachments(listing.attachments(inst)));
        }
        let hash = mix(&words);
        self.words = words;
        hash
    }

    /// Hashes a body in a short-lived module of the same context, whose globals must not be remembered.
    pub fn foreign_body(&mut self, listing: &Listing) -> u128 {
        let ours = std::mem::take(&mut self.globals);
        let hash = self.body(listing);
        self.globals = ours;
        hash
    }

    /// The numbers of custom kinds differ between contexts, so kinds go by name and their order is ignored.
    pub fn attachments(&mut self, attachments: impl Iterator<Item = (u32, Metadata)>) -> u128 {
        attachments.fold(0, |sum: u128, (kind, node)| sum.wrapping_add(self.attachment(kind, node)))
    }

    fn attachment(&mut self, kind: u32, node: Metadata) -> u128 {
        if let Some(hash) = self.attachments.get(&(kind, node)) {
            return *hash;
        }
        let name = *self.kinds.entry(kind).or_insert_with(|| digest([self.context.metadata_kind_name(kind)]));
        let (content, fixed) = self.metadata(node);
        let hash = mix(&[name, content]);
        self.attachments.extend(fixed.then_some(((kind, node), hash)));
        hash
    }

    pub fn ty(&mut self, ty: Type) -> u128 {
        if let Some(hash) = self.types.get(&ty) {
            return *hash;
        }
        let (kind, number, name) = ty.details();
        let is_suffix = |part: &&[u8]| part.iter().all(u8::is_ascii_digit);
        let stem = digest(name.rsplit(|letter| *letter == b'.').skip_while(is_suffix));
        let mut parts = vec![kind.into(), number.into(), stem];
        parts.extend(ty.parts().into_iter().map(|part| self.ty(part)));
        *self.types.entry(ty).or_insert(mix(&parts))
    }

    pub fn attributes(&mut self, attributes: Attributes) -> u128 {
        if attributes.is_empty() {
            return 0;
        } else if let Some(hash) = self.attributes.get(&attributes) {
            return *hash;
        }
        let items = attributes.items().into_iter();
        let parts = items
            .flat_map(|(place, text, ty)| [place.into(), digest([text]), ty.map_or(0, |ty| self.ty(ty))]);
        let hash = mix(&parts.collect::<Vec<_>>());
        *self.attributes.entry(attributes).or_insert(hash)
    }

    pub fn value(&mut self, value: Value) -> u128 {
        self.value_of_class(value, value.class())
    }

    fn value_of_class(&mut self, value: Value, class: Class) -> u128 {
        if class.is_data() || class == Class::Assembly {
            self.data(value, class)
        } else if class.is_global() {
            self.global(value)
        } else if class.is_compound() {
            let (details, indexed) = value.compound_details();
            let mut parts = details.map(|detail| detail as u128).to_vec();
            parts.extend([self.ty(value.ty()), indexed.map_or(0, |ty| self.ty(ty))]);
            parts.extend(value.operands().map(|operand| self.value(operand)));
            mix(&parts)
        } else if class == Class::Metadata {
            self.metadata(value.wrapped_metadata()).0
        } else {
            self.irregular = true;
            let addressed = (class == Class::BlockAddress).then(|| value.addressed_block());
            addressed.map_or(0, |(function, block)| mix(&[self.global(function), block as u128]))
        }
    }

    fn data(&mut self, value: Value, class: Class) -> u128 {
        if let Some(hash) = self.data.get(&value) {
            return *hash;
        }
        let content = match value.as_integer() {
            Some(number) => number.into(),
            None if class == Class::Sequence => digest([value.sequence_bytes()]),
            None if value.is_plain_scalar() => mix(&[value.compound_details().0[0] as u128]),
            None => digest([value.printed()]),
        };
        let hash = mix(&[self.ty(value.ty()), content]);
        *self.data.entry(value).or_insert(hash)
    }

    fn global(&mut self, global: Value) -> u128 {
        let (place, _) = self.references.insert_full(global);
        let (hash, literal) = match self.globals.get(&global) {
            Some(known) => *known,
            None => {
                let content = global.constant_initializer().filter(|_| global.is_literal());
                let hash = content.map_or_else(|| digest([global.name()]), |content| self.value(content));
                *self.globals.entry(global).or_insert((hash, content.is_some()))
            }
        };
        if literal { mix(&[hash, place as u128]) } else { hash }
    }

    /// The hash, and whether it is the same wherever the node appears.
    pub fn metadata(&mut self, metadata: Metadata) -> (u128, bool) {
        if let Some(hash) = self.metadata.get(&metadata) {
            return (*hash, true);
        } else if let Some(place) = self.open_nodes.get(&metadata) {
            return (mix(&[*place as u128]), false);
        }
        let (hash, fixed) = match metadata.content() {
            Content::Text(text) => (digest([text]), true),
            Content::Value(value) => {
                self.irregular |= !value.class().is_data();
                (self.value(value), value.class().is_data())
            }
            Content::Node { distinct, operands } => {
                self.open_nodes.insert(metadata, self.open_nodes.len());
                let (mut parts, mut fixed) = (vec![distinct.into(), operands.len() as u128], !distinct);
                for operand in operands {
                    let (hash, operand_fixed) = operand.map_or((0, true), |operand| self.metadata(operand));
                    parts.push(hash);
                    fixed &= operand_fixed;
                }
                (mix(&parts), fixed)
            }
        };
        if fixed {
            self.open_nodes.remove(&metadata);
            self.metadata.insert(metadata, hash);
        }
        (hash, fixed)
    }
}
