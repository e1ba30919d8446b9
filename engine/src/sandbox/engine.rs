//! What the engine itself may do. It parses users' IR, and assembles the inline assembly in it.
//!
//! The assembler opens whatever `.incbin` and `.include` name, when it generates code and when it writes
//! bitcode. So the engine's limit on open files is zero except while it tends a sandbox. Beneath that is a
//! policy, in case crafted IR takes the process over.

use std::path::Path;

use anyhow::Context;
use libc::*;
use nix::sys::resource::{getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use phasemill_confine::{Access, Calls, Files, LIBRARIES, Policy, Resource};

use super::policy::KEYED;

/// What it takes to start a runner and to talk to it.
#[rustfmt::skip]
const TENDING: &[c_long] = &[
    SYS_memfd_create, SYS_fcntl, SYS_socketpair, SYS_recvfrom, SYS_poll, SYS_ppoll, SYS_pipe2, SYS_mkdir,
    SYS_close_range, SYS_capget, SYS_capset, SYS_prlimit64, SYS_seccomp, SYS_landlock_create_ruleset,
    SYS_landlock_add_rule, SYS_landlock_restrict_self, SYS_waitid, SYS_madvise, SYS_tgkill,
];

/// Confines this process for good. Its working folder is all that it can then write.
pub fn confine_engine() -> anyhow::Result<()> {
    let libraries = LIBRARIES.map(|path| (Path::new(path), Access::Run));
    let others = [(Path::new("."), Access::Own), (Path::new("/proc"), Access::Read)];
    // Without Landlock no program runs, but the static observations are still served.
    let files = Files::new(libraries.into_iter().chain(others)).ok().map(Into::into);
    // The null pointers keep these two to descriptors that it has: no address, and no path.
    let calls = (Calls::for_llvm().with(TENDING).with(&KEYED))
        .with_case(SYS_sendto, &[(4, u64::MAX, 0)])
        .with_case(SYS_utimensat, &[(1, u64::MAX, 0)]);
    // Programs can see the modes of their files.
    umask(Mode::S_IWGRP | Mode::S_IWOTH);
    let filters = vec![calls.allow_only(ENOSYS)?];
    Policy { files, filters, limits: Vec::new(), overrides_permissions: true }
        .enforce()
        .context("an engine cannot be confined, which needs seccomp")?;
    Ok(limit_open_files(0)?)
}

fn limit_open_files(count: u64) -> nix::Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, count.min(most), most)
}

/// Lets `work`, which must not call LLVM, open files.
pub fn with_files<T>(work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    limit_open_files(u64::MAX)?;
    let result = work();
    limit_open_files(0)?;
    result
}

/// Adds to the assembler's message that a file is missing, since it may well be there.
pub fn explain_assembler(message: String) -> String {
    match message.contains("Could not find inc") {
        true => format!("assembly may not read files, so use #embed or `data_files`: {message}"),
        false => message,
    }
}
