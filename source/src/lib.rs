//! LLVM IR as structured source, with no `goto`. Nothing here calls LLVM: the engine copies a module into
//! [`ir`].
//!
//! `lower` turns instructions into statements that mean in C what they meant in LLVM, `flow` turns a graph of
//! them into a tree, and `print` writes the tree out. What cannot be said exactly is an [`Error`].

mod expr;
mod flow;
pub mod ir;
mod lower;
mod names;
mod origin;
mod print;
mod tree;

use std::fmt;

pub use origin::Origin;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    /// C11 with the extensions that gcc and clang share.
    C,
    OpenCl,
}

/// Something in the module that the dialect has no words for.
#[derive(Debug)]
pub struct Error {
    dialect: Dialect,
    construct: String,
    /// The function or variable that has it.
    place: String,
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let language = if self.dialect == Dialect::C { "C" } else { "OpenCL C" };
        write!(formatter, "{language} cannot express {}, in {}", self.construct, self.place)
    }
}

impl std::error::Error for Error {}

/// The error names a construct, to follow the words "cannot express".
type Result<T, E = String> = std::result::Result<T, E>;

/// One translation unit that does what `module` does.
pub fn translate(module: ir::Module, dialect: Dialect) -> Result<String, Error> {
    Ok(print::unit(&lower::module(module, dialect)?, dialect))
}
