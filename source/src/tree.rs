//! The syntax tree. It means what the same words mean in C, so a back end has only to spell it.
//!
//! Every conversion is in the tree, and the value of an expression is always within its type. A back end may
//! leave out the conversions that C makes unasked.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::ir::{Float, Linkage};

pub struct Unit {
    pub triple: String,
    pub pointer_bits: u32,
    pub records: Vec<Record>,
    /// In the module's order. `None` stands for one that the source does without.
    pub globals: Vec<Option<Global>>,
    /// Small functions that stand for intrinsics, by name.
    pub helpers: BTreeMap<String, Helper>,
    /// Whether any memory is reached through a pointer of another type.
    pub puns: bool,
}

pub struct Helper {
    pub signature: Signature,
    /// Lines of statements, in which the parameters are `a`, `b` and `c`, and `$0` is the first of `types`.
    pub body: String,
    pub types: Vec<Type>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Void,
    Bool,
    /// Only in string literals and the parameters of `main`.
    Char,
    /// Of 8, 16, 32, 64 or 128 bits.
    Int {
        bits: u32,
        signed: bool,
    },
    Float(Float),
    Pointer(u32, Rc<Type>),
    Vector(u32, Rc<Type>),
    Array(u64, Rc<Type>),
    Record(usize),
    Function(Rc<Signature>),
    /// One that the language names, such as `va_list`.
    Named(Rc<str>),
    /// These two only stand behind a pointer.
    Unaligned(Rc<Type>),
    Volatile(Rc<Type>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    pub result: Type,
    pub params: Vec<Type>,
    pub variadic: bool,
}

pub struct Record {
    pub name: String,
    pub fields: Vec<Field>,
    pub packed: bool,
    pub size: u64,
    pub align: u64,
}

pub struct Field {
    pub name: String,
    pub ty: Type,
    pub offset: u64,
}

pub struct Global {
    pub name: String,
    /// What the linker calls it, if that is no name in C.
    pub symbol: Option<String>,
    pub ty: Type,
    pub space: u32,
    pub linkage: Linkage,
    pub constant: bool,
    pub thread_local: bool,
    pub is_kernel: bool,
    pub attributes: Vec<Attribute>,
    pub definition: Option<Definition>,
}

pub enum Attribute {
    Plain(String),
    Section(String),
    Alias(usize),
}

pub enum Definition {
    Value(Expr),
    /// The parameters are the first variables.
    Body(Vec<Variable>, Vec<Stmt>),
}

pub struct Variable {
    pub name: String,
    pub ty: Type,
    /// Its address is taken, so it lasts as long as the function.
    pub in_memory: bool,
    /// Where it needs more than its type gives.
    pub align: Option<u32>,
    pub space: u32,
    /// The programmer named it, and not a compiler.
    pub is_named: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Stmt {
    Declare(usize, Option<Expr>),
    Assign(Expr, Expr),
    Eval(Expr),
    If(Expr, Vec<Stmt>, Vec<Stmt>),
    Loop(Box<Loop>),
    Switch(Expr, Vec<Case>),
    Break,
    Continue,
    Return(Option<Expr>),
    Unreachable,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Loop {
    pub start: Option<Stmt>,
    pub test: Option<Expr>,
    /// A `do` loop, which has no start and no steps.
    pub tests_last: bool,
    pub steps: Vec<Stmt>,
    pub body: Vec<Stmt>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Case {
    /// None, for the default.
    pub labels: Vec<u128>,
    pub body: Vec<Stmt>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Expr {
    pub op: Op,
    pub ty: Type,
    pub args: Vec<Expr>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Variable(usize),
    Global(usize),
    /// The bits of an integer or a float, or 0 for a null pointer.
    Literal(u128),
    /// A string literal, as an array, without its last NUL.
    Text(Rc<[u8]>),
    /// The parts of a vector, array or record. Those that are left off the end are zero.
    List,
    Unary(&'static str),
    /// The operands have the result's type, except in comparisons and shifts.
    Binary(&'static str),
    Select,
    Cast,
    /// The same bits as another type.
    Reinterpret,
    /// The callee is the first argument.
    Call,
    /// A function or macro that the language or a helper gives. Each argument has to keep its exact type.
    Builtin(Rc<str>),
    Helper(Rc<str>),
    /// A constant that the language names.
    Word(Rc<str>),
    /// Its type, as the argument of a macro.
    TypeName,
    AddressOf,
    /// An array as a pointer to its first element.
    Decay,
    Deref,
    /// A pointer plus an index, where the sum is known to stay inside the array that the pointer came from.
    Element,
    /// A pointer plus an index, where the sum stays inside the whole object.
    Offset,
    /// A pointer plus an index, where the sum may lie outside any object.
    Advance,
    Member(usize),
    Lane,
    /// These lanes of a vector.
    Swizzle(Rc<[u32]>),
    /// Converts each lane of a vector.
    Convert,
}

impl Type {
    pub const BYTE: Self = Self::int(8, false);
    pub const INT: Self = Self::int(32, true);

    pub const fn int(bits: u32, signed: bool) -> Self {
        Self::Int { bits, signed }
    }

    pub fn pointer(self, space: u32) -> Self {
        Self::Pointer(space, Rc::new(self))
    }

    /// The width and the sign of an integer or a truth value.
    pub fn integer(&self) -> Option<(u32, bool)> {
        match self {
            Self::Bool => Some((1, false)),
            Self::Int { bits, signed } => Some((*bits, *signed)),
            _ => None,
        }
    }

    pub fn is_signed(&self) -> bool {
        self.integer().is_some_and(|(_, signed)| signed)
    }

    /// An integer, or a vector of them, with another sign. Any other type stays as it is.
    pub fn with_sign(&self, signed: bool) -> Self {
        match self {
            Self::Int { bits, .. } => Self::int(*bits, signed),
            Self::Vector(count, lane) => Self::Vector(*count, Rc::new(lane.with_sign(signed))),
            other => other.clone(),
        }
    }

    /// Whether both are integers, and `other` has every value of this one.
    pub fn fits(&self, other: &Self) -> bool {
        self.integer().zip(other.integer()).is_some_and(|((bits, signed), (room, has_sign))| {
            if signed == has_sign { bits <= room } else { has_sign && bits < room }
        })
    }

    /// What a pointer points to, or what an array or a vector is made of.
    pub fn inner(&self) -> &Self {
        match self {
            Self::Pointer(_, inner) | Self::Array(_, inner) | Self::Vector(_, inner) => inner,
            other => other,
        }
    }

    /// What is left inside all arrays.
    pub fn leaf(&self) -> &Self {
        if let Self::Array(_, inner) = self { inner.leaf() } else { self }
    }

    pub fn is_vector(&self) -> bool {
        matches!(self, Self::Vector(..))
    }

    /// Whether they differ at most in signs and in what pointers point to.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Pointer(own, _), Self::Pointer(space, _)) => own == space,
            (Self::Array(own, inner), Self::Array(count, other)) => own == count && inner.is_like(other),
            _ => self.with_sign(true) == other.with_sign(true),
        }
    }

    /// A short name for a number or a vector, such as `u8` or `f32x4`.
    pub fn tag(&self) -> String {
        match self {
            Self::Int { bits, signed } => format!("{}{bits}", if *signed { 'i' } else { 'u' }),
            Self::Float(float) => format!("f{}", float.bits()),
            Self::Vector(count, lane) => format!("{}x{count}", lane.tag()),
            Self::Record(record) => format!("record{record}"),
            Self::Bool => "bool".to_owned(),
            _ => "ptr".to_owned(),
        }
    }

    pub fn space(&self) -> Option<u32> {
        if let Self::Pointer(space, _) = self { Some(*space) } else { None }
    }
}

impl Variable {
    pub fn new(name: &str, ty: Type) -> Self {
        Self { name: name.to_owned(), ty, in_memory: false, align: None, space: 0, is_named: false }
    }
}

/// Adds a variable to a function's, and gives it as an expression.
pub fn declare(variables: &mut Vec<Variable>, variable: Variable) -> Expr {
    let expr = Expr::leaf(Op::Variable(variables.len()), variable.ty.clone());
    variables.push(variable);
    expr
}

impl Stmt {
    /// Whether control never goes on to the next statement.
    pub fn is_jump(&self) -> bool {
        matches!(self, Self::Break | Self::Continue | Self::Return(_) | Self::Unreachable)
    }

    /// The variable that it sets as a whole, and the value.
    pub fn assignment(&self) -> Option<(usize, &Expr)> {
        match self {
            Self::Assign(target, value) => Some((target.variable()?, value)),
            Self::Declare(variable, value) => Some((*variable, value.as_ref()?)),
            _ => None,
        }
    }

    /// Its own expressions, without those of the blocks in it.
    pub fn exprs(&self) -> Vec<&Expr> {
        match self {
            Self::Assign(target, value) => vec![target, value],
            Self::Eval(expr) | Self::If(expr, ..) | Self::Switch(expr, _) => vec![expr],
            Self::Declare(_, expr) | Self::Return(expr) => expr.iter().collect(),
            Self::Loop(it) => {
                it.start.iter().chain(&it.steps).flat_map(Self::exprs).chain(&it.test).collect()
            }
            Self::Break | Self::Continue | Self::Unreachable => Vec::new(),
        }
    }

    /// All expressions of a statement in a node, where there are no loops or switches yet.
    pub fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Assign(target, value) => vec![target, value],
            Self::Eval(expr) | Self::Return(Some(expr)) => vec![expr],
            Self::If(condition, then, otherwise) => {
                then.iter_mut().chain(otherwise).flat_map(Self::exprs_mut).chain([condition]).collect()
            }
            _ => Vec::new(),
        }
    }

    pub fn blocks(&self) -> Vec<&Vec<Self>> {
        match self {
            Self::If(_, then, otherwise) => vec![then, otherwise],
            Self::Loop(it) => vec![&it.body],
            Self::Switch(_, cases) => cases.iter().map(|case| &case.body).collect(),
            _ => Vec::new(),
        }
    }

    pub fn blocks_mut(&mut self) -> Vec<&mut Vec<Self>> {
        match self {
            Self::If(_, then, otherwise) => vec![then, otherwise],
            Self::Loop(it) => vec![&mut it.body],
            Self::Switch(_, cases) => cases.iter_mut().map(|case| &mut case.body).collect(),
            _ => Vec::new(),
        }
    }

    /// Visits every expression in it, at any depth.
    pub fn walk(&self, visit: &mut impl FnMut(&Expr)) {
        self.exprs().into_iter().for_each(|expr| expr.walk(visit));
        self.blocks().into_iter().flatten().for_each(|stmt| stmt.walk(visit));
    }
}

impl Definition {
    pub fn walk(&self, visit: &mut impl FnMut(&Expr)) {
        match self {
            Self::Value(value) => value.walk(visit),
            Self::Body(_, stmts) => stmts.iter().for_each(|stmt| stmt.walk(visit)),
        }
    }
}
