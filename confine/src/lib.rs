//! What a process may do: which files (Landlock), which system calls (seccomp), how much (rlimits).
//!
//! clang, the engine and evaluated programs each have a [`Policy`] of their own. None of it needs a namespace
//! or a privilege, and all of it binds root too.

#![allow(unsafe_code)]

mod calls;
mod files;

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;

pub use calls::{Calls, Verdict};
pub use files::{Access, Files, LIBRARIES};
pub use nix::sys::resource::Resource;
use nix::sys::resource::setrlimit;
pub use seccompiler::BpfProgram as Filter;

const CAPABILITY_VERSION: u32 = 0x2008_0522;
const CAP_DAC_OVERRIDE: u32 = 1 << 1;

pub struct Policy {
    pub files: Option<Arc<Files>>,
    pub filters: Vec<Filter>,
    pub limits: Vec<(Resource, u64)>,
    /// Whether root may still pass over files' permissions. It loses every other capability.
    pub overrides_permissions: bool,
}

fn keep_capabilities(kept: u32) -> nix::Result<()> {
    let (mut header, mut sets) = ([CAPABILITY_VERSION, 0], [0; 6]);
    // SAFETY: the arrays are laid out as the kernel's header and its two halves of three sets.
    unsafe {
        nix::Error::result(libc::syscall(libc::SYS_capget, &raw mut header, &raw mut sets))?;
        sets = [sets[0] & kept, sets[1] & kept, 0, 0, 0, 0];
        nix::Error::result(libc::syscall(libc::SYS_capset, &raw mut header, &raw const sets)).map(drop)
    }
}

impl Policy {
    /// Binds the calling process, which has one thread, and all that it starts, for good. A program that it
    /// executes inherits only the standard streams. It does not allocate, so a forked child may call it.
    pub fn enforce(&self) -> io::Result<()> {
        nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL)?;
        nix::sys::prctl::set_no_new_privs()?;
        keep_capabilities(if self.overrides_permissions { CAP_DAC_OVERRIDE } else { 0 })?;
        if let Some(Files(rules)) = self.files.as_deref() {
            // SAFETY: these calls take no pointers. Every kernel that has Landlock has both.
            unsafe {
                let flags = libc::CLOSE_RANGE_CLOEXEC;
                nix::Error::result(libc::syscall(libc::SYS_close_range, 3, u32::MAX, flags))?;
                nix::Error::result(libc::syscall(libc::SYS_landlock_restrict_self, rules.as_raw_fd(), 0))?;
            }
        }
        self.limits.iter().try_for_each(|(resource, limit)| setrlimit(*resource, *limit, *limit))?;
        let apply =
            |filter: &Filter| seccompiler::apply_filter(filter).map_err(|_| io::Error::last_os_error());
        self.filters.iter().try_for_each(apply)
    }
}
