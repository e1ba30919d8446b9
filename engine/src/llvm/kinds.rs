//! LLVM's own numberings of values and instructions. ir.cpp checks them at compile time.

use strum::FromRepr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Integer,
    /// An array or vector of plain numbers.
    Sequence,
    /// Any other constant that has no operands.
    Scalar,
    Aggregate,
    Expression,
    BlockAddress,
    /// A global behind `dso_local_equivalent` or the like.
    Wrapper,
    Function,
    Alias,
    IFunc,
    Variable,
    Argument,
    Block,
    Instruction(Opcode),
    Metadata,
    Assembly,
    /// Not a value: a number in a [`super::Listing`].
    Number,
}

impl Class {
    pub(super) fn of(id: u8) -> Self {
        match id {
            3 | 4 => Self::Sequence,
            5 => Self::Integer,
            0..=9 => Self::Scalar,
            10..=12 => Self::Aggregate,
            13 => Self::Function,
            14 => Self::Alias,
            15 => Self::IFunc,
            16 => Self::Variable,
            17 => Self::BlockAddress,
            18 => Self::Expression,
            19..=21 => Self::Wrapper,
            22 => Self::Argument,
            23 => Self::Block,
            24 => Self::Metadata,
            25 => Self::Assembly,
            _ => Opcode::from_repr(id - 29).map_or(Self::Number, Self::Instruction),
        }
    }

    /// Whether it belongs to one function.
    pub fn is_local(self) -> bool {
        matches!(self, Self::Argument | Self::Block | Self::Instruction(_))
    }

    pub fn is_global(self) -> bool {
        matches!(self, Self::Function | Self::Alias | Self::IFunc | Self::Variable)
    }

    /// Whether it is a constant that refers to nothing.
    pub fn is_data(self) -> bool {
        matches!(self, Self::Integer | Self::Sequence | Self::Scalar)
    }

    /// Whether it is a constant made of other constants.
    pub fn is_compound(self) -> bool {
        matches!(self, Self::Aggregate | Self::Expression | Self::Wrapper)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromRepr)]
#[repr(u8)]
#[rustfmt::skip]
pub enum Opcode {
    Ret = 1, Br, Switch, IndirectBr, Invoke, Resume, Unreachable, CleanupRet, CatchRet, CatchSwitch, CallBr,
    FNeg, Add, FAdd, Sub, FSub, Mul, FMul, UDiv, SDiv, FDiv, URem, SRem, FRem, Shl, LShr, AShr, And, Or, Xor,
    Alloca, Load, Store, GetElementPtr, Fence, CmpXchg, AtomicRmw,
    Trunc, ZExt, SExt, FpToUi, FpToSi, UiToFp, SiToFp, FpTrunc, FpExt, PtrToInt, PtrToAddr, IntToPtr, BitCast,
    AddrSpaceCast, CleanupPad, CatchPad, ICmp, FCmp, Phi, Call, Select, UserOp1, UserOp2, VaArg,
    ExtractElement, InsertElement, ShuffleVector, ExtractValue, InsertValue, LandingPad, Freeze,
}

impl Opcode {
    pub fn is_terminator(self) -> bool {
        self <= Self::CallBr
    }

    pub fn is_binary(self) -> bool {
        (Self::Add..=Self::Xor).contains(&self)
    }

    pub fn is_cast(self) -> bool {
        (Self::Trunc..=Self::AddrSpaceCast).contains(&self)
    }

    pub fn is_call(self) -> bool {
        matches!(self, Self::Call | Self::Invoke | Self::CallBr)
    }
}
