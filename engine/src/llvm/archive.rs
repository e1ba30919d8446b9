//! Keeps function bodies that are not in use as lists of numbers, and makes IR of them again.
//!
//! Kept as IR, they take 230 bytes an instruction, scatter the heap and swell the context's tables, so that every
//! pass waits for memory. Here an instruction takes about 7: the number of its kind, which is all of it but its
//! operands, and the numbers of those. A restored body is made of the instructions that earlier ones have left,
//! since creating and deleting one costs more than most passes spend on it.

use indexmap::IndexSet;
use llvm_sys::core::{LLVMDeleteInstruction, LLVMGetPoison};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::body::{Link, connect};
use super::{Class, Inst, Listing, Module, Opcode, Value, ffi};

/// The lowest bit of an operand's number marks a value that is not local.
const CONSTANT: u32 = 1;

/// Comes before the two halves of a number that is not below it.
const LONG: u16 = u16::MAX;

/// How many instructions may wait to be used again, beside those of the largest body. Passes keep adding some kinds.
const MOST_SPARE: usize = 16_384;

struct Kind {
    model: Value,
    operands: u32,
    /// A phi's blocks, which LLVM does not count as operands.
    incoming: u32,
    /// They are in no block, and their operands are null.
    spare: Vec<Value>,
}

pub struct Archive {
    /// The block that holds the models, and a use of each constant that LLVM would free if it had none.
    shelf: Value,
    kinds: Vec<Kind>,
    by_shape: FxHashMap<u128, u32>,
    constants: IndexSet<Value, FxBuildHasher>,
    spare: usize,
    largest: usize,
    /// The function that was last packed or unpacked, unless it has changed since.
    current: Option<Value>,
    /// Its instructions, with their kinds.
    parts: Vec<(Value, u32)>,
    words: Vec<u64>,
    numbers: Vec<u16>,
    locals: Vec<Value>,
    links: Vec<Link>,
}

/// The number of blocks, and for each block that of its instructions. Each of those is its kind, and then the
/// number of each operand and incoming block.
pub struct Packed(Box<[u16]>);

impl Packed {
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}

impl Drop for Archive {
    fn drop(&mut self) {
        self.free_spare();
    }
}

impl Archive {
    /// Its models go in a new function of `attic`, which is never compiled or verified.
    pub fn new(attic: &Module) -> Self {
        let shelf = attic.declare(c"", attic.integer_type(1), &[]).append_block();
        let (kinds, by_shape, constants, spare, largest, current) = Default::default();
        let (parts, words, numbers, locals, links) = Default::default();
        Self {
            shelf,
            kinds,
            by_shape,
            constants,
            spare,
            largest,
            current,
            parts,
            words,
            numbers,
            locals,
            links,
        }
    }

    fn free_spare(&mut self) {
        let spare = self.kinds.iter_mut().flat_map(|kind| std::mem::take(&mut kind.spare));
        spare.for_each(|inst| llvm!(LLVMDeleteInstruction(inst.raw())));
        self.spare = 0;
    }

    fn shelve(&self, listing: &Listing, inst: &Inst) -> Kind {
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
        Kind { model, operands: inst.operands().len() as u32, incoming: incoming as u32, spare: Vec::new() }
    }

    fn shape(&mut self, listing: &Listing, inst: &Inst) -> u128 {
        self.words.clear();
        listing.shape(inst, &mut self.words);
        xxhash_rust::xxh3::xxh3_128(bytemuck::cast_slice(&self.words))
    }

    fn kind(&mut self, listing: &Listing, inst: &Inst, shape: u128) -> u32 {
        self.by_shape.get(&shape).copied().unwrap_or_else(|| {
            self.kinds.push(self.shelve(listing, inst));
            *self.by_shape.entry(shape).or_insert(self.kinds.len() as u32 - 1)
        })
    }

    fn constant(&mut self, listing: &Listing, inst: &Inst, entry: usize) -> u32 {
        let entry = &listing.entries()[entry];
        let (number, is_new) = self.constants.insert_full(entry.value());
        if is_new && !entry.class().is_data() {
            self.shelve(listing, inst);
        }
        (number as u32) << 1 | CONSTANT
    }

    /// Makes `function` the current one. `listing` shows its body, which is valid, and which no constant or metadata
    /// points into.
    pub fn take_note(&mut self, function: Value, listing: &Listing) {
        self.parts.clear();
        // With the hashing done first, the processor can wait for several entries of the table at once.
        let shapes = Vec::from_iter(listing.insts().iter().map(|inst| self.shape(listing, inst)));
        for (inst, shape) in listing.insts().iter().zip(shapes) {
            let kind = self.kind(listing, inst, shape);
            self.parts.push((inst.value, kind));
        }
        self.current = Some(function);
    }

    /// Has to follow any change to the current function but one to the order of uses.
    pub fn forget(&mut self) {
        self.current = None;
    }

    fn write(&mut self, number: u32) {
        match u16::try_from(number) {
            Ok(short) if short != LONG => self.numbers.push(short),
            _ => self.numbers.extend([LONG, (number >> 16) as u16, number as u16]),
        }
    }

    /// `listing` is numbered, and shows the current function.
    pub fn pack(&mut self, listing: &Listing) -> Packed {
        self.numbers.clear();
        self.write(listing.blocks().len() as u32);
        for block in listing.blocks() {
            self.write(block.len() as u32);
            for (place, inst) in block.clone().zip(&listing.insts()[block.clone()]) {
                self.write(self.parts[place].1);
                let end = if inst.opcode == Opcode::Phi { inst.extras() } else { inst.operands() }.end;
                for entry in inst.operands().start..end {
                    let local = listing.target(entry).map(|local| (local as u32) << 1);
                    let number = local.unwrap_or_else(|| self.constant(listing, inst, entry));
                    self.write(number);
                }
            }
        }
        Packed(self.numbers[..].into())
    }

    /// Empties `function`.
    pub fn clear(&mut self, function: Value) {
        if self.current.take_if(|current| *current == function).is_some() {
            self.largest = self.largest.max(self.parts.len());
            if self.spare > MOST_SPARE + self.largest {
                self.free_spare();
            }
            for &(inst, kind) in self.parts.iter().rev() {
                llvm!(ffi::pm_detach(inst));
                self.kinds[kind as usize].spare.push(inst);
            }
            self.spare += self.parts.len();
        }
        function.erase_blocks();
    }

    /// Gives `into` that body, with its use lists sorted, and makes it the current function.
    pub fn unpack(&mut self, packed: &Packed, into: Value) {
        self.clear(into);
        let Self { kinds, constants, spare, parts, locals, links, .. } = self;
        let mut numbers = packed.0.iter();
        let mut half = || u32::from(*numbers.next().expect("`pack` has written it"));
        let mut next = || match half() {
            long if long == LONG.into() => half() << 16 | half(),
            short => short,
        };
        parts.clear();
        locals.clear();
        links.clear();
        locals.extend(into.arguments());
        let blocks = locals.len()..locals.len() + next() as usize;
        locals.extend(blocks.clone().map(|_| into.append_block()));
        for block in blocks {
            for _ in 0..next() {
                let (number, user) = (next(), locals.len() as u32);
                let kind = &mut kinds[number as usize];
                let used = kind.spare.pop().inspect(|inst| llvm!(ffi::pm_append(*inst, locals[block])));
                kind.spare.last().into_iter().for_each(|next| llvm!(ffi::pm_prefetch(*next)));
                *spare -= usize::from(used.is_some());
                let inst = used.unwrap_or_else(|| locals[block].append_copy(kind.model));
                locals.push(inst);
                parts.push((inst, number));
                for operand in 0..kind.operands {
                    let number = next();
                    match number & CONSTANT {
                        0 => links.push(Link { user, operand, target: number >> 1 }),
                        _ => inst.set_operand(operand as usize, constants[number as usize >> 1]),
                    }
                }
                (0..kind.incoming as usize)
                    .for_each(|index| inst.set_incoming_block(index, locals[next() as usize >> 1]));
            }
        }
        connect(locals, links.iter().copied());
        self.current = Some(into);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::llvm::{Context, Names};

    #[test]
    fn a_body_with_more_values_than_a_short_number_counts_comes_back() {
        let sums = String::from_iter(
            (2..70_000).map(|place| format!("%{} = add i32 %{place}, {place}\n", place + 1)),
        );
        let text = format!("define i32 @long(i32 %0) {{\n%2 = add i32 %0, 0\n{sums}ret i32 %70000\n}}");
        let module = Context::new(Names::Keep).parse("long", text.as_bytes()).unwrap();
        let (attic, function) = (module.empty_copy(), module.function(b"long").unwrap());
        let (mut archive, listing, before) =
            (Archive::new(&attic), Listing::of(function), function.printed());
        archive.take_note(function, &listing);
        let packed = archive.pack(&listing);
        archive.unpack(&packed, function);
        assert!(function.printed() == before);
    }
}
