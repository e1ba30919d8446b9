//! The input: a verified LLVM module as plain data. Globals, structs, blocks and instructions are known by
//! their places in their lists.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

#[derive(Default)]
pub struct Module {
    pub triple: String,
    pub pointer_bits: u32,
    pub has_assembly: bool,
    pub structs: Vec<Struct>,
    pub globals: Vec<Global>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Void,
    Int(u32),
    Float(Float),
    /// Into the address space of this number.
    Pointer(u32),
    Vector(u32, Rc<Type>),
    Array(u64, Rc<Type>),
    Struct(usize),
    /// Any other, as LLVM prints it.
    Other(Rc<str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Float {
    Half,
    Single,
    Double,
    Extended,
    Quad,
}

pub struct Struct {
    pub name: String,
    pub fields: Vec<Type>,
    pub packed: bool,
    /// LLVM keeps neither of these with a type. They are found in the code.
    pub field_names: Vec<String>,
    pub tags: Vec<u64>,
}

pub struct Global {
    pub name: String,
    pub linkage: Linkage,
    pub space: u32,
    /// 0 if none is stated.
    pub align: u32,
    pub section: String,
    pub content: Content,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Linkage {
    Internal,
    External,
    Weak,
}

pub enum Content {
    Variable(Variable),
    Function(Function),
    Alias(Value),
    Unsupported(String),
}

pub struct Variable {
    pub ty: Type,
    pub initial: Option<Value>,
    pub constant: bool,
    pub thread_local: bool,
    /// Nothing depends on its address.
    pub mergeable: bool,
}

#[derive(Default)]
pub struct Function {
    pub signature: Signature,
    /// The parameters come first.
    pub insts: Vec<Inst>,
    /// None, for a declaration.
    pub blocks: Vec<Block>,
    /// Those of its attributes that C has too, by C's names.
    pub attributes: Vec<String>,
    pub is_kernel: bool,
}

pub struct Block {
    pub name: String,
    pub insts: Range<usize>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Signature {
    pub result: Option<Param>,
    /// At a call, one for each argument.
    pub params: Vec<Param>,
    /// How many parameters come before `...`, if it has that.
    pub fixed: Option<usize>,
}

#[derive(Clone, PartialEq)]
pub struct Param {
    pub ty: Type,
    pub sign_extended: bool,
    /// The type and alignment of what a `byval` pointer stands for.
    pub copied: Option<(Type, u32)>,
}

#[derive(Clone)]
pub enum Value {
    Local(usize),
    Global(usize),
    Constant(Rc<Constant>),
}

pub struct Constant {
    pub ty: Type,
    pub data: Data,
}

pub enum Data {
    /// Also undef and poison, for which any value will do.
    Zero,
    /// An integer or a float. The address of a block is its place plus one.
    Bits(u128),
    Bytes(Vec<u8>),
    /// Also the 128-bit limbs of a wider integer, the lowest first.
    Items(Vec<Value>),
    Computed(Inst),
}

pub struct Inst {
    pub op: Op,
    pub ty: Type,
    /// In LLVM's order, without blocks. The callee of a call is last.
    pub args: Vec<Value>,
    pub name: String,
}

pub enum Op {
    Param,
    /// With whether it has `nsw`.
    Binary(Binary, bool),
    Negate,
    Compare(Relation, Order),
    Convert(Conversion),
    Select,
    Freeze,
    /// The block that each argument comes from.
    Phi(Vec<usize>),
    Alloca(Type, u32),
    Load(Access),
    Store(Access),
    /// `getelementptr`.
    Address {
        source: Type,
        inbounds: bool,
    },
    Call(Box<Call>),
    /// By its name without `llvm.` and the types. It has no callee among its arguments.
    Intrinsic(String),
    ExtractLane,
    InsertLane,
    Shuffle(Vec<Option<u32>>),
    ExtractField(Vec<u32>),
    InsertField(Vec<u32>),
    VaArg,
    Fence(Ordering),
    CompareExchange(Ordering, Ordering),
    /// `atomicrmw`, by the name of its operation.
    Update(&'static str, Ordering),
    /// To one block, or to the first of two if the argument holds.
    Branch(Vec<usize>),
    /// The cases, and the default. `indirectbr` is a switch on a pointer.
    Switch(Vec<(u128, usize)>, usize),
    Return,
    Unreachable,
    Unsupported(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Of signed integers or of floats, as is `Rem`.
    Div,
    Rem,
    UnsignedDiv,
    UnsignedRem,
    Shl,
    LogicalShr,
    ArithmeticShr,
    And,
    Or,
    Xor,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Relation {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    /// Of floats: any of the above.
    Any,
    /// Of floats: none of them.
    Never,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Signed,
    Unsigned,
    /// Both have one sign, so either order will do.
    Either,
    /// False if either is NaN.
    Ordered,
    /// True if either is NaN.
    Unordered,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Conversion {
    /// Keeps the number, and takes the integers on either side for signed.
    Signed,
    /// The same for unsigned integers and pointers. It also truncates, and converts between floats.
    Unsigned,
    /// From an integer that is not negative.
    Either,
    Bits,
}

/// By the end of the name of its `__ATOMIC_` macro.
pub type Ordering = &'static str;

pub struct Access {
    pub align: u32,
    pub volatile: bool,
    pub atomic: Option<Ordering>,
    pub member: Option<Member>,
}

/// What a `tbaa` tag says of the struct that is accessed.
pub struct Member {
    /// The same for all accesses to one struct, in every state of a program.
    pub tag: u64,
    pub offset: u64,
}

pub struct Call {
    pub signature: Signature,
    /// It touches no memory, and returns.
    pub pure: bool,
    pub convergent: bool,
}

impl Type {
    /// The type of a vector's lanes, or else this one.
    pub fn scalar(&self) -> &Self {
        if let Self::Vector(_, lane) = self { lane } else { self }
    }

    pub fn lanes(&self) -> Option<u32> {
        if let Self::Vector(count, _) = self { Some(*count) } else { None }
    }
}

impl Float {
    pub fn bits(self) -> u32 {
        [16, 32, 64, 80, 128][self as usize]
    }
}

impl Value {
    pub fn local(&self) -> Option<usize> {
        if let Self::Local(local) = self { Some(*local) } else { None }
    }

    pub fn data(&self) -> Option<&Data> {
        if let Self::Constant(constant) = self { Some(&constant.data) } else { None }
    }

    /// Adds the globals that it is made of.
    pub fn globals(&self, found: &mut BTreeSet<usize>) {
        match (self, self.data()) {
            (Self::Global(global), _) => _ = found.insert(*global),
            (_, Some(Data::Items(parts) | Data::Computed(Inst { args: parts, .. }))) => {
                parts.iter().for_each(|part| part.globals(found))
            }
            _ => {}
        }
    }

    /// Of a constant integer, with its sign extended.
    pub fn integer(&self) -> Option<i128> {
        let Self::Constant(constant) = self else { return None };
        match (&constant.ty, &constant.data) {
            (Type::Int(_), Data::Zero) => Some(0),
            (Type::Int(width @ ..=128), Data::Bits(bits)) => Some(crate::expr::signed(*bits, *width)),
            _ => None,
        }
    }
}

impl Inst {
    pub fn is_intrinsic(&self, name: &str) -> bool {
        matches!(&self.op, Op::Intrinsic(own) if own == name)
    }

    /// The global that it calls by name.
    pub fn callee(&self) -> Option<usize> {
        match (&self.op, self.args.last()) {
            (Op::Call(_), Some(Value::Global(callee))) => Some(*callee),
            _ => None,
        }
    }

    /// For a load or a store: how, and which argument is the address.
    pub fn access(&self) -> Option<(&Access, usize)> {
        match &self.op {
            Op::Load(access) => Some((access, 0)),
            Op::Store(access) => Some((access, 1)),
            _ => None,
        }
    }

    /// The number of bytes that it adds to a pointer, if that is all it does.
    pub fn byte_offset(&self) -> Option<i128> {
        match (&self.op, &self.args[..]) {
            (Op::Address { source: Type::Int(8), .. }, [_, offset]) => offset.integer(),
            _ => None,
        }
    }
}

impl Function {
    pub fn successors(&self, block: usize) -> Vec<usize> {
        match &self.insts[self.blocks[block].insts.end - 1].op {
            Op::Branch(targets) => targets.clone(),
            Op::Switch(cases, default) => cases.iter().map(|case| case.1).chain([*default]).collect(),
            _ => Vec::new(),
        }
    }

    /// The instruction or the constant expression that gives `value`.
    pub fn definition<'a>(&'a self, value: &'a Value) -> Option<&'a Inst> {
        match (value, value.data()) {
            (Value::Local(local), _) => Some(&self.insts[*local]),
            (_, Some(Data::Computed(inst))) => Some(inst),
            _ => None,
        }
    }
}

impl Global {
    pub fn function(&self) -> Option<&Function> {
        if let Content::Function(function) = &self.content { Some(function) } else { None }
    }

    pub fn variable(&self) -> Option<&Variable> {
        if let Content::Variable(variable) = &self.content { Some(variable) } else { None }
    }
}

impl Module {
    pub fn type_of(&self, function: &Function, value: &Value) -> Type {
        match value {
            Value::Local(local) => function.insts[*local].ty.clone(),
            Value::Global(global) => Type::Pointer(self.globals[*global].space),
            Value::Constant(constant) => constant.ty.clone(),
        }
    }

    pub fn functions(&self) -> impl Iterator<Item = (usize, &Function)> {
        self.globals.iter().enumerate().filter_map(|(place, global)| Some((place, global.function()?)))
    }
}
