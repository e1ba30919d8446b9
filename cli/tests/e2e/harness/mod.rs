//! What the tests share. Command lines are split as a shell would, and run in a scratch folder.

mod background;
mod disk;
mod home;
mod node;
mod opt;
mod outside;
mod proxy;
mod rows;
mod servers;
mod warm;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use background::Background;
pub use disk::Disk;
pub use home::{Home, fixtures};
pub use node::Node;
pub use opt::Opt;
pub use outside::{CSMITH_FLAGS, ZLIB_EXAMPLES};
pub use proxy::Proxy;
pub use rows::assert_same_lines;
pub use servers::{Database, Servers};

/// Only a test that has already failed waits this long.
const PATIENCE: Duration = Duration::from_secs(180);

/// Every observation, as `--observe` takes them.
pub const EVERYTHING: &str = "ir-count,text-size,executed,est-cycles,autophase,instcount,profile,function-profile,function-cycles,guards";

/// The binary that Cargo has built, unless `PHASEMILL_BINARY` names another, such as the optimised one.
pub fn binary() -> &'static str {
    static NAMED: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("PHASEMILL_BINARY").ok());
    NAMED.as_deref().unwrap_or(env!("CARGO_BIN_EXE_phasemill"))
}

/// The preload library. Cargo builds none for a test, so it is asked to here.
pub fn preload_library() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--locked", "--package=phasemill-preload"]);
    assert!(cargo.args((!cfg!(debug_assertions)).then_some("--release")).status().unwrap().success());
    Path::new(env!("CARGO_BIN_EXE_phasemill")).with_file_name("libphasemill_preload.so")
}

/// Polls for what gives no other sign of having happened.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "it never came about that {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}
