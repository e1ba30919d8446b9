//! The static features, Autophase and InstCount, counted as CompilerGym counts them.
//!
//! CompilerGym is on LLVM 10, where a switch's case values and a lifetime marker's size were operands. They
//! are counted here as if they still were.

use crate::llvm::{Class, Inst, Listing, Module, Opcode, Value};

const OPCODES: usize = Opcode::Freeze as usize + 1;

/// What is counted besides opcodes.
#[derive(Clone, Copy)]
enum Count {
    Insts = OPCODES as isize,
    Blocks,
    ManyPhiArguments,
    FewPhiArguments,
    PhiArguments,
    OnePred,
    OnePredOneSucc,
    OnePredTwoSuccs,
    TwoPreds,
    TwoPredsOneSucc,
    TwoPredsTwoSuccs,
    MorePreds,
    OneSucc,
    TwoSuccs,
    FewPhis,
    ManyPhis,
    SmallBlocks,
    MediumBlocks,
    Edges,
    CriticalEdges,
    Jumps,
    IntegerCalls,
    Constants32,
    Constants64,
    Zeroes,
    Ones,
    BinaryWithConstant,
    Unary,
    /// Declarations included.
    Functions,
}

/// The counts of one function, or their sum over a module.
#[derive(Clone)]
pub struct Features([u32; Count::Functions as usize + 1]);

impl Features {
    /// The counts of a module with this many functions, before their bodies are added.
    pub fn of_functions(functions: usize) -> Self {
        let mut features = Self([0; _]);
        features.0[Count::Functions as usize] = functions as u32;
        features
    }

    pub fn of_body(module: &Module, listing: &Listing) -> Self {
        use Count::*;
        let mut features = Self::of_functions(0);
        let mut preds = vec![0; listing.blocks().len()];
        (0..preds.len())
            .flat_map(|block| listing.successors(block))
            .for_each(|successor| preds[successor] += 1);

        for (block, range) in listing.blocks().iter().enumerate() {
            let insts = &listing.insts()[range.clone()];
            let phis = insts.iter().take_while(|inst| inst.opcode == Opcode::Phi);
            let (phis, arguments) = (phis.clone().count(), phis.map(|phi| phi.operands().len()).sum());
            let (before, after) = (preds[block], listing.successors(block).count());
            let critical = listing.successors(block).filter(|successor| after > 1 && preds[*successor] > 1);
            let totals = [
                (Insts, insts.len()),
                (PhiArguments, arguments),
                (Edges, after),
                (CriticalEdges, critical.count()),
            ];
            totals.into_iter().for_each(|(count, total)| features.0[count as usize] += total as u32);
            features.count([
                (Blocks, true),
                (ManyPhiArguments, arguments > 5),
                (FewPhiArguments, (1..=5).contains(&arguments)),
                (OnePred, before == 1),
                (OnePredOneSucc, (before, after) == (1, 1)),
                (OnePredTwoSuccs, (before, after) == (1, 2)),
                (TwoPreds, before == 2),
                (TwoPredsOneSucc, (before, after) == (2, 1)),
                (TwoPredsTwoSuccs, (before, after) == (2, 2)),
                (MorePreds, before > 2),
                (OneSucc, after == 1),
                (TwoSuccs, after == 2),
                (FewPhis, (1..=3).contains(&phis)),
                (ManyPhis, phis > 3),
                (SmallBlocks, insts.len() < 15),
                (MediumBlocks, (15..=500).contains(&insts.len())),
                (Jumps, after == 1 && listing.terminator(block).opcode == Opcode::Br),
            ]);
            insts.iter().for_each(|inst| features.count_inst(module, listing, inst));
        }
        features
    }

    fn count<const N: usize>(&mut self, conditions: [(Count, bool); N]) {
        conditions.into_iter().for_each(|(count, holds)| self.0[count as usize] += u32::from(holds));
    }

    fn count_integer(&mut self, width: u32, value: Option<u64>) {
        use Count::*;
        self.count([
            (Constants32, width == 32),
            (Constants64, width == 64),
            (Zeroes, value == Some(0)),
            (Ones, value == Some(1)),
        ]);
    }

    fn count_inst(&mut self, module: &Module, listing: &Listing, inst: &Inst) {
        use Opcode::*;
        let (opcode, operands) = (inst.opcode, listing.operands(inst));
        self.0[opcode as usize] += 1;
        self.count([
            (
                Count::BinaryWithConstant,
                opcode.is_binary() && operands.iter().any(|entry| !entry.class().is_local()),
            ),
            (Count::Unary, opcode.is_cast() || matches!(opcode, Alloca | Load | VaArg | ExtractValue | FNeg)),
        ]);
        let entries = &listing.entries()[inst.operands().start..inst.extras().end];
        for entry in entries {
            if let Some((width, value)) = entry.integer() {
                self.count_integer(width, value.or_else(|| small_wide_integer(entry.value())));
            }
        }
        let Some(callee) = listing.callee(inst).filter(|_| opcode == Call) else { return };
        let direct = inst.inner_type == Some(callee.value_type());
        self.count([(Count::IntegerCalls, direct && inst.ty.integer_width().is_some())]);
        if callee.name().starts_with(b"llvm.lifetime.") {
            let slot = operands.first().filter(|slot| slot.class() == Class::Instruction(Alloca));
            self.count_integer(64, slot.map(|slot| module.size_of(slot.value().allocated_type())));
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum -= count);
    }

    pub fn ir_count(&self) -> u64 {
        self.0[Count::Insts as usize].into()
    }

    /// In the order of [`phasemill_schema::features::AUTOPHASE`].
    #[rustfmt::skip]
    pub fn autophase(&self) -> Vec<u32> {
        use {Count::*, Opcode::*};
        let (n, op) = (|count: Count| self.0[count as usize], |opcode: Opcode| self.0[opcode as usize]);
        let with_phis = n(FewPhis) + n(ManyPhis);
        let memory = [Load, Store, Alloca, GetElementPtr, Call, Invoke].map(op).iter().sum();
        vec![
            n(ManyPhiArguments), n(FewPhiArguments), n(OnePred), n(OnePredOneSucc), n(OnePredTwoSuccs),
            n(OneSucc), n(TwoPreds), n(TwoPredsOneSucc), n(TwoPredsTwoSuccs), n(TwoSuccs), n(MorePreds),
            n(FewPhis), n(ManyPhis), n(Blocks) - with_phis, with_phis, op(Br), n(IntegerCalls),
            n(CriticalEdges), n(Edges), n(Constants32), n(Constants64), n(Zeroes), n(Ones), n(Jumps),
            n(BinaryWithConstant), op(AShr), op(Add), op(Alloca), op(And), n(MediumBlocks), n(SmallBlocks),
            op(BitCast), op(Br), op(Call), op(GetElementPtr), op(ICmp), op(LShr), op(Load), op(Mul), op(Or),
            op(Phi), op(Ret), op(SExt), op(Select), op(Shl), op(Store), op(Sub), op(Trunc), op(Xor), op(ZExt),
            n(Blocks), n(Insts), memory, n(Functions), n(PhiArguments), n(Unary),
        ]
    }

    /// In the order of [`phasemill_schema::features::INSTCOUNT`]. That is LLVM's own order of opcodes, but for
    /// `ptrtoaddr`, which is newer and counts as `ptrtoint`.
    pub fn instcount(&self) -> Vec<u32> {
        let mut opcodes = self.0[..OPCODES].to_vec();
        opcodes[Opcode::PtrToInt as usize] += opcodes.remove(Opcode::PtrToAddr as usize);
        let totals = [Count::Insts, Count::Blocks, Count::Functions].map(|count| self.0[count as usize]);
        [&totals, &opcodes[Opcode::Ret as usize..]].concat()
    }
}

/// The value of an integer constant wider than 64 bits, if it is small.
fn small_wide_integer(integer: Value) -> Option<u64> {
    integer.printed().rsplit(' ').next()?.parse().ok()
}
