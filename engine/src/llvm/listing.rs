//! A flat copy of every field of one function's instructions. Hashing, features, copying and
//! instrumentation all read this, so the function is walked once.

use std::ffi::c_void;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Attributes, Class, Metadata, Opcode, Type, Value, ffi};

#[repr(C)]
pub struct Inst {
    pub value: Value,
    pub ty: Type,
    /// What an alloca allocates, what a getelementptr indexes, or a call's function type.
    pub inner_type: Option<Type>,
    pub attributes: Attributes,
    first: u32,
    operands: u32,
    extras: u32,
    attachments: u32,
    /// Alignment, predicate, ordering, calling convention and so on, as LLVM packs them.
    pub bits: u16,
    pub opcode: Opcode,
    /// Wrapping, exactness and fast-math flags.
    pub flags: u8,
    pub scope: u32,
}

impl Inst {
    /// Where its operands are among the entries.
    pub fn operands(&self) -> Range<usize> {
        self.first as usize..(self.first + self.operands) as usize
    }

    /// Where the things are that LLVM does not count as operands: a phi's blocks, a switch's case values,
    /// indices, masks and bundle tags.
    pub fn extras(&self) -> Range<usize> {
        let start = self.operands().end;
        start..start + self.extras as usize
    }

    /// Whether it has to run even if nothing uses its value.
    pub fn has_effects(&self) -> bool {
        use Opcode::*;
        self.opcode.is_terminator()
            || matches!(self.opcode, Call | Store | Fence | CmpXchg | AtomicRmw | VaArg | LandingPad)
    }
}

#[derive(PartialEq)]
#[repr(C)]
pub struct Entry {
    item: *mut c_void,
    /// For an operand, the next use of its value, so that a listing also shows the order of use lists.
    /// Integers have no such list, and give their low bits.
    link: u64,
    class: u32,
    /// Zero for all but scalar integers.
    width: u32,
}

impl Entry {
    pub fn class(&self) -> Class {
        Class::of(self.class as u8)
    }

    /// For every class but [`Class::Number`].
    pub fn value(&self) -> Value {
        Value::new(self.item.cast())
    }

    /// The width of a scalar integer constant, and its value if that is at most 64 bits.
    pub fn integer(&self) -> Option<(u32, Option<u64>)> {
        (self.width > 0).then_some((self.width, (self.width <= 64).then_some(self.link)))
    }

    pub fn number(&self) -> u64 {
        self.link
    }
}

const NOT_LOCAL: u32 = u32::MAX;

pub struct Listing {
    lists: ffi::Opaque,
    view: ffi::View,
    numbers: FxHashMap<Value, u32>,
    /// For each entry, the number of the local value that it names.
    targets: Vec<u32>,
    /// For each block, its instructions.
    blocks: Vec<Range<usize>>,
}

impl Default for Listing {
    fn default() -> Self {
        let (view, numbers, targets, blocks) = Default::default();
        Self { lists: llvm!(ffi::pm_lists_new()), view, numbers, targets, blocks }
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        llvm!(ffi::pm_lists_free(self.lists));
    }
}

fn as_bytes<T>(items: &[T]) -> &[u8] {
    // SAFETY: this is used on the listed structs alone, which have no padding.
    unsafe { std::slice::from_raw_parts(items.as_ptr().cast(), size_of_val(items)) }
}

impl Listing {
    pub fn of(function: Value) -> Self {
        let mut listing = Self::default();
        listing.read(function);
        listing.number();
        listing
    }

    /// Lists `function`. Until [`Self::number`], the result is only good for [`Self::is_identical`].
    pub fn read(&mut self, function: Value) {
        llvm!(ffi::pm_list(self.lists, function, &mut self.view));
        self.blocks.clear();
    }

    /// Numbers the local values: arguments, then blocks, then instructions.
    pub fn number(&mut self) {
        if !self.blocks.is_empty() {
            return;
        }
        let insts = self.view.insts.items();
        let locals = self.view.locals.items().iter().copied().chain(insts.iter().map(|inst| inst.value));
        self.numbers.clear();
        // A table that is left over from a larger function would spread this one's values over cold memory.
        self.numbers.shrink_to(self.view.locals.items().len() + 2 * insts.len());
        self.numbers.extend(locals.zip(0..));
        self.targets.clear();
        self.targets.extend(self.view.entries.items().iter().map(|entry| {
            // Invalid IR can name a value of another function. The verifier then rejects it.
            let number = entry.class().is_local().then(|| self.numbers.get(&entry.value())).flatten();
            number.copied().unwrap_or(NOT_LOCAL)
        }));
        let mut start = 0;
        for (index, _) in insts.iter().enumerate().filter(|(_, inst)| inst.opcode.is_terminator()) {
            self.blocks.push(start..index + 1);
            start = index + 1;
        }
    }

    /// Whether both show the very same objects, with the same fields and the same order of uses.
    pub fn is_identical(&self, other: &Self) -> bool {
        self.view.locals.items() == other.view.locals.items()
            && as_bytes(self.insts()) == as_bytes(other.insts())
            && as_bytes(self.entries()) == as_bytes(other.entries())
    }

    pub fn insts(&self) -> &[Inst] {
        self.view.insts.items()
    }

    pub fn entries(&self) -> &[Entry] {
        self.view.entries.items()
    }

    pub fn operands(&self, inst: &Inst) -> &[Entry] {
        &self.entries()[inst.operands()]
    }

    pub fn attachments(&self, inst: &Inst) -> impl Iterator<Item = (u32, Metadata)> {
        let entries = &self.entries()[inst.extras().end..][..inst.attachments as usize];
        entries.iter().map(|entry| (entry.link as u32, Metadata::new(entry.item.cast())))
    }

    /// Adds all that tells `inst` from other instructions of its context, but for its operands and incoming blocks.
    pub(super) fn shape(&self, inst: &Inst, words: &mut Vec<u64>) {
        let fields = [inst.operands, inst.extras, inst.scope, {
            u32::from(inst.bits) << 16 | u32::from(inst.flags) << 8 | inst.opcode as u32
        }];
        words.extend(bytemuck::cast::<_, [u64; 2]>(fields));
        words.extend([
            inst.ty.raw() as u64,
            inst.inner_type.map_or(0, |ty| ty.raw() as u64),
            inst.attributes.0 as u64,
        ]);
        // A getelementptr holds the type that its inner indices lead to.
        if inst.opcode == Opcode::GetElementPtr {
            let inner = self.operands(inst).iter().skip(2);
            words.extend(inner.map(|index| if index.class().is_local() { 0 } else { index.item as u64 }));
        }
        for entry in &self.entries()[inst.extras().start..inst.extras().end + inst.attachments as usize] {
            match entry.class() {
                Class::Number => words.extend([entry.item as u64, entry.link]),
                Class::Block => {}
                _ => words.push(entry.item as u64),
            }
        }
    }

    pub fn blocks(&self) -> &[Range<usize>] {
        &self.blocks
    }

    pub fn block_values(&self) -> &[Value] {
        &self.view.locals.items()[self.first_block()..]
    }

    /// The number of the first instruction.
    pub fn first_inst(&self) -> usize {
        self.view.locals.items().len()
    }

    /// The number of the first block.
    pub fn first_block(&self) -> usize {
        self.first_inst().saturating_sub(self.blocks.len())
    }

    /// The local values, by number.
    pub fn locals(&self) -> impl Iterator<Item = Value> {
        self.view.locals.items().iter().copied().chain(self.insts().iter().map(|inst| inst.value))
    }

    /// The number of the local value that an entry names.
    pub fn target(&self, entry: usize) -> Option<usize> {
        Some(self.targets[entry]).filter(|number| *number != NOT_LOCAL).map(|number| number as usize)
    }

    /// The place of a listed instruction among the instructions, or that of a listed block among the blocks.
    pub fn place(&self, value: Value) -> Option<usize> {
        let number = *self.numbers.get(&value)? as usize;
        number.checked_sub(self.first_inst()).or(number.checked_sub(self.first_block()))
    }

    /// The place among the instructions of the one that an entry names.
    pub fn producer(&self, entry: usize) -> Option<usize> {
        self.target(entry)?.checked_sub(self.first_inst())
    }

    /// The place among the blocks of the one that an entry names.
    pub fn block(&self, entry: usize) -> Option<usize> {
        self.target(entry)?.checked_sub(self.first_block()).filter(|block| *block < self.blocks.len())
    }

    pub fn terminator(&self, block: usize) -> &Inst {
        &self.insts()[self.blocks[block].end - 1]
    }

    /// One block for each edge, in operand order: a conditional branch gives its false side first.
    pub fn successors(&self, block: usize) -> impl Iterator<Item = usize> {
        self.terminator(block).operands().filter_map(|entry| self.block(entry))
    }

    /// Whether each instruction is one of `roots`, or leads to one through the entries that `operands` gives.
    pub fn feeding<I: Iterator<Item = usize>>(
        &self,
        roots: impl Iterator<Item = usize>,
        operands: impl Fn(usize) -> I,
    ) -> Vec<bool> {
        let (mut found, mut pending) = (vec![false; self.insts().len()], Vec::from_iter(roots));
        while let Some(index) = pending.pop() {
            if !std::mem::replace(&mut found[index], true) {
                pending.extend(operands(index).filter_map(|entry| self.producer(entry)));
            }
        }
        found
    }

    /// The function that a call names directly.
    pub fn callee(&self, inst: &Inst) -> Option<Value> {
        let callee = self.operands(inst).last().filter(|_| inst.opcode.is_call())?;
        (callee.class() == Class::Function).then(|| callee.value())
    }
}
