//! Writes a run as a dataset, and reads one back. docs/datasets.md describes the files.
//!
//! `tables` defines each row once. The formats only encode rows, and an import checks what it reads by
//! making the same rows again. Memory grows with the number of programs, but not with that of steps.

mod best;
mod card;
mod cell;
mod folder;
mod import;
mod ir;
mod manifest;
mod minari;
mod observed;
mod parquet;
mod parse;
mod record;
mod shards;
mod split;
mod tables;
mod text;
mod write;

pub use import::{Import, Imported};
pub use manifest::{Format, Options};
pub use observed::CACHE_MIB;
pub use split::{Grouping, Shares, Split, splits};
pub use text::Guard;
pub use write::{Export, Tally, Target};
