//! Keeps function bodies that are not in use as lists of numbers, and makes IR of them again.
//!
//! Kept as IR, they take 230 bytes an instruction, scatter the heap and swell the context's tables, so that every
//! pass waits for memory. Here an instruction takes about 12: the number of a model, which has all of it but its
//! local operands, and the numbers of those. A restored body gets the memory that the last one has just left.

use llvm_sys::core::LLVMGetPoison;
use rustc_hash::FxHashMap;

use super::body::{Link, connect};
use super::{Class, Inst, Listing, Module, Opcode, Value};

const NOT_LOCAL: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Model {
    inst: Value,
    operands: u32,
    /// A phi's blocks, which LLVM does not count as operands.
    incoming: u32,
}

pub struct Archive {
    /// The block that holds the models. Their uses keep constants alive.
    shelf: Value,
    models: Vec<Model>,
    by_shape: FxHashMap<u128, u32>,
    words: Vec<u64>,
    numbers: Vec<u32>,
    locals: Vec<Value>,
    links: Vec<Link>,
}

/// The number of blocks, and for each block that of its instructions. Each of those is its model, and then the
/// local number of each operand and incoming block.
pub struct Packed(Box<[u32]>);

impl Packed {
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}

impl Archive {
    /// Its models go in a new function of `attic`, which is never compiled or verified.
    pub fn new(attic: &Module) -> Self {
        let shelf = attic.declare(c"", attic.integer_type(1), &[]).append_block();
        let (models, by_shape, words, numbers, locals, links) = Default::default();
        Self { shelf, models, by_shape, words, numbers, locals, links }
    }

    fn add_model(&mut self, listing: &Listing, inst: &Inst) -> u32 {
        let model = self.shelf.append_copy(inst.value);
        for (operand, entry) in (0..).zip(listing.operands(inst)) {
            if entry.class() == Class::Block {
                model.set_operand(operand, self.shelf);
            } else if entry.class().is_local() {
                model.set_operand(operand, Value::new(llvm!(LLVMGetPoison(entry.value().ty().raw()))));
            }
        }
        let incoming = if inst.opcode == Opcode::Phi { inst.extras().len() } else { 0 };
        (0..incoming).for_each(|index| model.set_incoming_block(index, self.shelf));
        let (operands, incoming) = (inst.operands().len() as u32, incoming as u32);
        self.models.push(Model { inst: model, operands, incoming });
        self.models.len() as u32 - 1
    }

    fn model(&mut self, listing: &Listing, inst: &Inst) -> u32 {
        self.words.clear();
        listing.shape(inst, &mut self.words);
        let shape = xxhash_rust::xxh3::xxh3_128(bytemuck::cast_slice(&self.words));
        self.by_shape.get(&shape).copied().unwrap_or_else(|| {
            let model = self.add_model(listing, inst);
            *self.by_shape.entry(shape).or_insert(model)
        })
    }

    /// `listing` is numbered, and shows a valid body that no constant or metadata points into.
    pub fn pack(&mut self, listing: &Listing) -> Packed {
        self.numbers.clear();
        self.numbers.push(listing.blocks().len() as u32);
        for block in listing.blocks() {
            self.numbers.push(block.len() as u32);
            for inst in &listing.insts()[block.clone()] {
                let model = self.model(listing, inst);
                let end = if inst.opcode == Opcode::Phi { inst.extras() } else { inst.operands() }.end;
                let targets = (inst.operands().start..end).map(|entry| listing.target(entry));
                self.numbers.push(model);
                self.numbers.extend(targets.map(|target| target.map_or(NOT_LOCAL, |target| target as u32)));
            }
        }
        Packed(self.numbers[..].into())
    }

    /// Gives the empty function `into` that body, with its use lists sorted.
    pub fn unpack(&mut self, packed: &Packed, into: Value) {
        let Self { models, locals, links, .. } = self;
        let mut numbers = packed.0.iter();
        let mut next = || *numbers.next().expect("`pack` has written it");
        locals.clear();
        links.clear();
        locals.extend(into.arguments());
        let blocks = locals.len()..locals.len() + next() as usize;
        locals.extend(blocks.clone().map(|_| into.append_block()));
        for block in blocks {
            for _ in 0..next() {
                let (Model { inst, operands, incoming }, user) =
                    (models[next() as usize], locals.len() as u32);
                let copy = locals[block].append_copy(inst);
                locals.push(copy);
                let all = (0..operands).map(|operand| Link { user, operand, target: next() });
                links.extend(all.filter(|link| link.target != NOT_LOCAL));
                (0..incoming as usize)
                    .for_each(|index| copy.set_incoming_block(index, locals[next() as usize]));
            }
        }
        connect(locals, links.iter().copied());
    }
}
