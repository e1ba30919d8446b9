//! A row in no particular format. Every cell knows its type, so a table's first row gives its schema.

use phasemill_schema::id::{CodeId, ProgramId, StateId};
use serde::{Serialize, Serializer};

pub type Row<'a> = Vec<(&'static str, Cell<'a>)>;

/// Makes a [`Row`] of `name => value` pairs.
macro_rules! row {
    ($($name:literal => $value:expr),* $(,)?) => {
        vec![$(($name, $crate::cell::Value::cell($value))),*]
    };
}
pub(crate) use row;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Bool,
    Int,
    Long,
    Double,
    Id,
    Text,
    Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Type {
    pub kind: Kind,
    pub is_list: bool,
}

#[derive(Debug)]
pub enum Cell<'a> {
    Null(Type),
    Bool(bool),
    Int(i32),
    Long(i64),
    Double(f64),
    Id(u128),
    Text(&'a str),
    Bytes(&'a [u8]),
    /// Observations are most of a dataset, so they are not taken apart into cells.
    Ints(&'a [i32]),
    List(Kind, Vec<Cell<'a>>),
}

impl Cell<'_> {
    pub fn type_(&self) -> Type {
        let (kind, is_list) = match self {
            Self::Null(type_) => return *type_,
            Self::Bool(_) => (Kind::Bool, false),
            Self::Int(_) => (Kind::Int, false),
            Self::Long(_) => (Kind::Long, false),
            Self::Double(_) => (Kind::Double, false),
            Self::Id(_) => (Kind::Id, false),
            Self::Text(_) => (Kind::Text, false),
            Self::Bytes(_) => (Kind::Bytes, false),
            Self::Ints(_) => (Kind::Int, true),
            Self::List(kind, _) => (*kind, true),
        };
        Type { kind, is_list }
    }
}

/// An id as it is printed, in a fraction of the time.
pub fn hex(id: u128) -> [u8; 32] {
    let mut digits = [0; 32];
    for (pair, byte) in digits.as_chunks_mut().0.iter_mut().zip(id.to_be_bytes()) {
        *pair = [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]);
    }
    digits
}

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null(_) => output.serialize_none(),
            Self::Bool(value) => value.serialize(output),
            Self::Int(value) => value.serialize(output),
            Self::Long(value) => value.serialize(output),
            Self::Double(value) => value.serialize(output),
            Self::Id(id) => String::from_utf8_lossy(&hex(*id)).serialize(output),
            Self::Text(value) => value.serialize(output),
            Self::Bytes(value) => value.serialize(output),
            Self::Ints(values) => values.serialize(output),
            Self::List(_, cells) => cells.serialize(output),
        }
    }
}

pub trait Value<'a> {
    const TYPE: Type;
    fn cell(self) -> Cell<'a>;
}

macro_rules! scalars {
    ($($rust:ty => $kind:ident($convert:expr)),* $(,)?) => {$(
        impl<'a> Value<'a> for $rust {
            const TYPE: Type = Type { kind: Kind::$kind, is_list: false };

            fn cell(self) -> Cell<'a> {
                Cell::$kind($convert(self))
            }
        }
    )*};
}

// Postgres holds the unsigned numbers as signed ones of these widths, so they fit.
scalars! {
    bool => Bool(bool::from),
    u16 => Int(i32::from),
    u32 => Int(u32::cast_signed),
    u64 => Long(u64::cast_signed),
    i64 => Long(i64::from),
    f64 => Double(f64::from),
    u128 => Id(u128::from),
    StateId => Id(|id: StateId| id.0),
    ProgramId => Id(|id: ProgramId| id.0),
    CodeId => Id(|id: CodeId| id.0),
    &'a str => Text(std::convert::identity),
    &'a [u8] => Bytes(std::convert::identity),
}

impl<'a> Value<'a> for &'a [i32] {
    const TYPE: Type = Type { kind: Kind::Int, is_list: true };

    fn cell(self) -> Cell<'a> {
        Cell::Ints(self)
    }
}

impl<'a, T: Value<'a>> Value<'a> for Option<T> {
    const TYPE: Type = T::TYPE;

    fn cell(self) -> Cell<'a> {
        self.map_or(Cell::Null(T::TYPE), T::cell)
    }
}

/// A list of the scalars that an iterator gives.
pub struct List<I>(pub I);

impl<'a, I: IntoIterator<Item: Value<'a>>> Value<'a> for List<I> {
    const TYPE: Type = Type { is_list: true, ..I::Item::TYPE };

    fn cell(self) -> Cell<'a> {
        Cell::List(Self::TYPE.kind, self.0.into_iter().map(Value::cell).collect())
    }
}
