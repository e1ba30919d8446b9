//! The names of the elements of the feature vectors. docs/observations.md says what each counts.

use strum::{IntoStaticStr, VariantArray};

/// In CompilerGym's order and spelling.
#[rustfmt::skip]
pub const AUTOPHASE: [&str; 56] = [
    "BBNumArgsHi", "BBNumArgsLo", "onePred", "onePredOneSuc", "onePredTwoSuc", "oneSuccessor", "twoPred",
    "twoPredOneSuc", "twoEach", "twoSuccessor", "morePreds", "BB03Phi", "BBHiPhi", "BBNoPhi", "BeginPhi",
    "BranchCount", "returnInt", "CriticalCount", "NumEdges", "const32Bit", "const64Bit", "numConstZeroes",
    "numConstOnes", "UncondBranches", "binaryConstArg", "NumAShrInst", "NumAddInst", "NumAllocaInst",
    "NumAndInst", "BlockMid", "BlockLow", "NumBitCastInst", "NumBrInst", "NumCallInst",
    "NumGetElementPtrInst", "NumICmpInst", "NumLShrInst", "NumLoadInst", "NumMulInst", "NumOrInst",
    "NumPHIInst", "NumRetInst", "NumSExtInst", "NumSelectInst", "NumShlInst", "NumStoreInst", "NumSubInst",
    "NumTruncInst", "NumXorInst", "NumZExtInst", "TotalBlocks", "TotalInsts", "TotalMemInst", "TotalFuncs",
    "ArgsPhi", "testUnary",
];

/// In CompilerGym's order and spelling.
#[rustfmt::skip]
pub const INSTCOUNT: [&str; 70] = [
    "TotalInsts", "TotalBlocks", "TotalFuncs", "Ret", "Br", "Switch", "IndirectBr", "Invoke", "Resume",
    "Unreachable", "CleanupRet", "CatchRet", "CatchSwitch", "CallBr", "FNeg", "Add", "FAdd", "Sub", "FSub",
    "Mul", "FMul", "UDiv", "SDiv", "FDiv", "URem", "SRem", "FRem", "Shl", "LShr", "AShr", "And", "Or",
    "Xor", "Alloca", "Load", "Store", "GetElementPtr", "Fence", "AtomicCmpXchg", "AtomicRMW", "Trunc",
    "ZExt", "SExt", "FPToUI", "FPToSI", "UIToFP", "SIToFP", "FPTrunc", "FPExt", "PtrToInt", "IntToPtr",
    "BitCast", "AddrSpaceCast", "CleanupPad", "CatchPad", "ICmp", "FCmp", "PHI", "Call", "Select",
    "UserOp1", "UserOp2", "VAArg", "ExtractElement", "InsertElement", "ShuffleVector", "ExtractValue",
    "InsertValue", "LandingPad", "Freeze",
];

/// The kinds of instruction that a profile tells apart.
#[rustfmt::skip]
pub const KINDS: [&str; 64] = [
    "ret", "br", "switch", "indirectbr", "invoke", "resume", "unreachable", "callbr", "fneg", "add", "fadd",
    "sub", "fsub", "mul", "fmul", "udiv", "sdiv", "fdiv", "urem", "srem", "frem", "shl", "lshr", "ashr",
    "and", "or", "xor", "alloca", "load", "store", "getelementptr", "fence", "cmpxchg", "atomicrmw",
    "trunc", "zext", "sext", "fptoui", "fptosi", "uitofp", "sitofp", "fptrunc", "fpext", "ptrtoint",
    "inttoptr", "bitcast", "addrspacecast", "icmp", "fcmp", "phi", "call", "select", "va_arg",
    "extractelement", "insertelement", "shufflevector", "extractvalue", "insertvalue", "landingpad",
    "freeze", "funclet", "condbr", "intrinsic", "memintrinsic",
];

/// The control-flow totals of a profile.
#[derive(Clone, Copy, Debug, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Flow {
    Blocks,
    Jumps,
    BranchesTaken,
    BranchesNotTaken,
    SwitchCases,
    SwitchDefaults,
    CriticalEdges,
    Merges,
    LoopEntries,
    BackEdges,
    FunctionEntries,
    DirectCalls,
    LibraryCalls,
    IndirectCalls,
    Unwinds,
    MemoryBytes,
}

const PAIRS: usize = KINDS.len() * KINDS.len();

/// A profile is the pairs of kinds, then the totals by kind, then the control-flow totals.
pub const PROFILE_LEN: usize = PAIRS + KINDS.len() + Flow::VARIANTS.len();

pub fn pair_counter(producer: u8, consumer: u8) -> u16 {
    u16::from(producer) * KINDS.len() as u16 + u16::from(consumer)
}

pub fn total_counter(kind: u8) -> u16 {
    PAIRS as u16 + u16::from(kind)
}

pub fn flow_counter(flow: Flow) -> u16 {
    (PAIRS + KINDS.len()) as u16 + flow as u16
}

/// `load->add`, `total.load` or `flow.back_edges`.
pub fn counter_name(counter: u16) -> String {
    let (row, column) = (usize::from(counter) / KINDS.len(), usize::from(counter) % KINDS.len());
    match row.checked_sub(KINDS.len()) {
        None => format!("{}->{}", KINDS[row], KINDS[column]),
        Some(0) => format!("total.{}", KINDS[column]),
        Some(_) => format!("flow.{}", <&str>::from(Flow::VARIANTS[column])),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_profile_has_4176_distinct_names() {
        let names: HashSet<_> = (0..PROFILE_LEN as u16).map(counter_name).collect();
        assert_eq!(names.len(), 4176);
        assert_eq!(counter_name(pair_counter(28, 9)), "load->add");
        assert_eq!(counter_name(total_counter(29)), "total.store");
        assert_eq!(counter_name(flow_counter(Flow::BackEdges)), "flow.back_edges");
    }
}
