//! What the engine and the runner agree on: where things lie in the runner's memory, and their messages.
//!
//! Every address that a program can see of itself is fixed, so a program that hashes or sorts pointers does
//! the same on every run. This needs no control over address randomisation, which containers deny.

use std::ops::Range;

/// Shared with the engine, which alone can write it.
pub const CODE: Range<usize> = 0x1000_0000..0x2000_0000;
/// Follows the code in the same file. Each run gets a private copy.
pub const DATA: Range<usize> = 0x2000_0000..0x3000_0000;
pub const BSS: Range<usize> = 0x3000_0000..0x7000_0000;
/// Shared with the engine. The first word is set when the heap runs out.
pub const COUNTERS: Range<usize> = 0x7000_0000..0x7200_0000;
pub const HEAP_START: usize = 0x8000_0000;

/// Followed by a name of `name_length` bytes. The reply is one word: 1 if the library was opened.
pub const OPEN_LIBRARY: usize = 1;
/// Followed by a name. The reply is the symbol's address, or 0.
pub const FIND_SYMBOL: usize = 2;
/// The reply is the run's wait status, and the microseconds of CPU that it took.
pub const RUN: usize = 3;
/// Followed by a seccomp filter, in the place of a name. The calls that it traps go to the runner's handler.
pub const TRAP: usize = 4;

/// The sixth argument of the handler's own calls. It is no secret, and it is a multiple of the page size.
pub const UNTRAPPED: usize = 0x7068_6173_6500_0000;

/// Words in the runner's memory.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Words {
    pub address: usize,
    pub count: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Request {
    pub kind: usize,
    pub name_length: usize,
    pub main: usize,
    pub arguments: Words,
    pub constructors: Words,
    pub destructors: Words,
    /// Unwind tables to register.
    pub frames: Words,
    pub cpu_microseconds: usize,
    /// How far below its usual place the stack starts. A multiple of 16.
    pub stack_shift: usize,
}

pub type Reply = [usize; 2];

/// The signal with which the engine has the runner kill the current run.
pub const STOP_SIGNAL: i32 = 10;
