//! What the tests share. Command lines are split as a shell would, and run in a scratch folder.

mod background;
mod home;
mod opt;
mod outside;
mod rows;

pub use background::Background;
pub use home::{Home, fixtures};
pub use opt::Opt;
pub use outside::{CSMITH_FLAGS, ZLIB_EXAMPLES};
pub use rows::assert_same_lines;

/// Every observation, as `--observe` takes them.
pub const EVERYTHING: &str =
    "ir-count,text-size,executed,est-cycles,autophase,instcount,profile,function-profile,function-cycles";

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}
