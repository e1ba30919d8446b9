//! The cost model behind `est-cycles`: what each executed instruction is charged.
//!
//! It predicts `runtime`, so it allows for what the -O2 code generator does by itself: it drops dead code,
//! folds addresses and extensions into loads, and within a block computes nothing twice. The prices were
//! fitted to timings; docs/rewards.md gives the method. A change here needs a new `ENGINE_VERSION`.

use rustc_hash::FxHashMap;

use super::plan::memory_length;
use crate::llvm::{Class, Inst, Listing, Opcode, Type};

#[derive(Clone, Copy, PartialEq)]
pub enum Charge {
    Free,
    Phi,
    StackLoad,
    StackStore,
    FloatStackLoad,
    Load,
    Store,
    Simple,
    Extend,
    Address,
    Compare,
    Select,
    Multiply,
    DivideByConstant,
    Divide,
    Float,
    FloatDivide,
    Convert,
    Vector,
    VectorMemory,
    Shuffle,
    Jump,
    Branch,
    Switch,
    Call,
    IndirectCall,
    LibraryCall,
    MemoryCall,
    Atomic,
    /// On top of the branch, for going round a loop.
    BackEdge,
    /// For each time that a branch goes its rarer way.
    Surprise,
    /// For each byte of `memcpy` and the like.
    Byte,
}

impl Charge {
    /// In hundredths of a cycle.
    pub fn price(self) -> u64 {
        match self {
            Self::Free => 0,
            Self::Phi => 2,
            Self::StackLoad => 18,
            Self::StackStore => 25,
            Self::FloatStackLoad => 130,
            Self::Load => 25,
            Self::Store => 45,
            Self::Simple => 10,
            Self::Extend => 10,
            Self::Address => 11,
            Self::Compare => 7,
            Self::Select => 42,
            Self::Multiply => 38,
            Self::DivideByConstant => 117,
            Self::Divide => 550,
            Self::Float => 30,
            Self::FloatDivide => 372,
            Self::Convert => 100,
            Self::Vector => 26,
            Self::VectorMemory => 40,
            Self::Shuffle => 30,
            Self::Jump => 6,
            Self::Branch => 23,
            Self::Switch => 160,
            Self::Call => 294,
            Self::IndirectCall => 400,
            Self::LibraryCall => 1270,
            Self::MemoryCall => 800,
            Self::Atomic => 2000,
            Self::BackEdge => 21,
            Self::Surprise => 90,
            Self::Byte => 7,
        }
    }
}

/// How many 128-bit registers a vector takes.
fn registers(ty: Type) -> u64 {
    ty.vector_bits().map_or(1, |bits| bits.div_ceil(128))
}

fn is_stack_slot(listing: &Listing, entry: usize) -> bool {
    listing.producer(entry).is_some_and(|producer| listing.insts()[producer].opcode == Opcode::Alloca)
}

fn of_call(listing: &Listing, inst: &Inst) -> Charge {
    let Some(callee) = listing.callee(inst) else { return Charge::IndirectCall };
    let intrinsic =
        callee.name().strip_prefix(b"llvm.").and_then(|name| name.split(|letter| *letter == b'.').next());
    match (memory_length(listing, inst), intrinsic) {
        // Short copies of a known length become a few moves, which the charge for their bytes covers.
        (Some(length), _) if length.as_integer().is_some_and(|bytes| bytes <= 128) => Charge::VectorMemory,
        (Some(_), _) => Charge::MemoryCall,
        (
            _,
            Some(
                b"lifetime" | b"sideeffect" | b"assume" | b"expect" | b"experimental" | b"invariant" | b"is"
                | b"objectsize" | b"threadlocal",
            ),
        ) => Charge::Free,
        (_, Some(b"sqrt")) => Charge::FloatDivide,
        (
            _,
            Some(
                b"sin" | b"cos" | b"tan" | b"exp" | b"exp2" | b"log" | b"log2" | b"log10" | b"pow" | b"floor"
                | b"ceil",
            ),
        ) => Charge::LibraryCall,
        (_, Some(_)) if inst.ty.is_vector() => Charge::Vector,
        (_, Some(_)) if inst.ty.is_float() => Charge::Float,
        (_, Some(_)) => Charge::Select,
        (_, None) if callee.name().starts_with(b"sqrt") => Charge::FloatDivide,
        (_, None) if callee.is_declaration() => Charge::LibraryCall,
        (_, None) => Charge::Call,
    }
}

/// What an instruction is charged, and how many times, if the code generator has to emit it.
fn charge(listing: &Listing, inst: &Inst) -> (Charge, u64) {
    use Opcode::*;
    let (entries, operands) = (inst.operands(), listing.operands(inst));
    let made_by = |opcode| {
        listing.producer(entries.start).is_some_and(|producer| listing.insts()[producer].opcode == opcode)
    };
    let ty = if matches!(inst.opcode, Store | ICmp | FCmp) { operands[0].value().ty() } else { inst.ty };
    let charge = match inst.opcode {
        Call | Invoke | CallBr => of_call(listing, inst),
        Phi => Charge::Phi,
        Load if is_stack_slot(listing, entries.start) && (ty.is_float() || ty.is_vector()) => {
            Charge::FloatStackLoad
        }
        Load | Store if ty.is_vector() => Charge::VectorMemory,
        Load if is_stack_slot(listing, entries.start) => Charge::StackLoad,
        Store if is_stack_slot(listing, entries.start + 1) => Charge::StackStore,
        Load => Charge::Load,
        Store => Charge::Store,
        Alloca | BitCast | PtrToInt | PtrToAddr | IntToPtr | AddrSpaceCast | Freeze | ExtractValue
        | InsertValue | Ret | Unreachable => Charge::Free,
        ExtractElement | InsertElement | ShuffleVector => Charge::Shuffle,
        FDiv | FRem => Charge::FloatDivide,
        _ if ty.is_vector() => Charge::Vector,
        Trunc => Charge::Free,
        ZExt | SExt if made_by(Load) => Charge::Free,
        ZExt | SExt => Charge::Extend,
        GetElementPtr if operands[1..].iter().all(|index| !index.class().is_local()) => Charge::Free,
        GetElementPtr => Charge::Address,
        ICmp => Charge::Compare,
        Select => Charge::Select,
        Mul | UDiv | URem if operands[1].value().as_integer().is_some_and(u64::is_power_of_two) => {
            Charge::Simple
        }
        Mul => Charge::Multiply,
        UDiv | SDiv | URem | SRem if operands[1].class() == Class::Integer => Charge::DivideByConstant,
        UDiv | SDiv | URem | SRem => Charge::Divide,
        FNeg | FAdd | FSub | FMul | FCmp => Charge::Float,
        FpToUi | FpToSi | UiToFp | SiToFp | FpTrunc | FpExt => Charge::Convert,
        Br if operands.len() == 1 => Charge::Jump,
        Br => Charge::Branch,
        Switch | IndirectBr => Charge::Switch,
        Fence | CmpXchg | AtomicRmw => Charge::Atomic,
        Resume | LandingPad | VaArg => Charge::LibraryCall,
        _ => Charge::Simple,
    };
    (charge, registers(ty))
}

/// An operand, as far as telling equal values apart goes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Operand {
    Result(usize),
    Other(crate::llvm::Value),
}

/// Whether each instruction only repeats what its block has already computed, loaded or stored.
fn repeated(listing: &Listing) -> Vec<bool> {
    let mut values: Vec<_> = (0..listing.insts().len()).map(Operand::Result).collect();
    let mut repeated = vec![false; values.len()];
    let (mut computed, mut memory) = (FxHashMap::default(), [FxHashMap::default(), FxHashMap::default()]);
    for block in listing.blocks() {
        computed.clear();
        memory.iter_mut().for_each(FxHashMap::clear);
        for (index, inst) in block.clone().zip(&listing.insts()[block.clone()]) {
            let operand = |entry: usize| {
                listing.producer(entry).map_or_else(
                    || Operand::Other(listing.entries()[entry].value()),
                    |producer| values[producer],
                )
            };
            let (entries, last) = (inst.operands(), inst.operands().end.saturating_sub(1));
            // Stack slots are kept apart from other memory, which any store may overwrite.
            let kind = || usize::from(is_stack_slot(listing, last));
            let value = match inst.opcode {
                Opcode::Load => *memory[kind()].entry(operand(last)).or_insert(values[index]),
                Opcode::Store => {
                    if kind() == 0 {
                        memory[0].clear();
                    }
                    memory[kind()].insert(operand(last), operand(entries.start));
                    continue;
                }
                _ if inst.has_effects() => {
                    if charge(listing, inst).0 != Charge::Free && !inst.ty.is_float() {
                        memory.iter_mut().for_each(FxHashMap::clear);
                    }
                    continue;
                }
                Opcode::Phi | Opcode::Alloca => continue,
                _ if entries.len() > 3 || !inst.extras().is_empty() => continue,
                opcode => {
                    let operands = [0, 1, 2].map(|place| entries.clone().nth(place).map(operand));
                    *computed
                        .entry((opcode as u8, inst.bits, inst.ty, inst.inner_type, operands))
                        .or_insert(values[index])
                }
            };
            repeated[index] = std::mem::replace(&mut values[index], value) != value;
        }
    }
    repeated
}

/// For each instruction, what it is charged and how many times.
pub fn charges(listing: &Listing) -> Vec<(Charge, u64)> {
    let insts = listing.insts();
    let live = listing.feeding((0..insts.len()).filter(|index| insts[*index].has_effects()), |index| {
        insts[index].operands()
    });
    let emitted = live.into_iter().zip(repeated(listing)).map(|(live, repeated)| live && !repeated);
    listing
        .insts()
        .iter()
        .zip(emitted)
        .map(|(inst, emitted)| if emitted { charge(listing, inst) } else { (Charge::Free, 0) })
        .collect()
}
