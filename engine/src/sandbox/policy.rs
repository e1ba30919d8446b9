//! What the runner, and so an evaluated program, may do.

use std::path::Path;

use libc::*;
use phasemill_confine::{Access, Calls, Files, Filter, LIBRARIES, Policy, Resource, Verdict};
use phasemill_schema::config::Limits;

use super::layout;

/// Calls for the runner alone, which proves itself with the key; see runner/system.rs.
pub const KEYED: [c_long; 6] =
    [SYS_execveat, SYS_clone, SYS_kill, SYS_prctl, SYS_timer_create, SYS_timer_settime];

/// Address space for libraries and for a program's own mappings.
const MAPPING_BYTES: u64 = 512 << 20;

pub const MOST_DESCRIPTORS: u64 = 64;

/// The most address space that a runner can have.
pub fn address_space(limits: &Limits) -> u64 {
    layout::HEAP_START as u64 + (limits.run_memory_mib << 20) + MAPPING_BYTES
}

pub fn new(scratch: &Path, limits: &Limits, key: u64) -> anyhow::Result<Policy> {
    let libraries = LIBRARIES.map(|path| (Path::new(path), Access::Run));
    let files = Files::new(libraries.into_iter().chain([(scratch, Access::Own)]))?;

    // The engine has to be able to empty whatever folders a run makes.
    // Rust's runtime polls the standard streams to see that they are open.
    let allowed = Calls::basic().with(&[SYS_poll]).with_case(SYS_mkdir, &[(1, 0o700, 0o700)]);
    let allowed = KEYED.into_iter().fold(allowed, |calls, call| calls.with_case(call, &[(5, u64::MAX, key)]));
    // `abort` signals its own thread. Ending the process there gives aborts a signal of their own.
    let aborts =
        Calls::default().with(&[SYS_tgkill, SYS_tkill]).filter(Verdict::KillProcess, Verdict::Allow)?;
    Ok(Policy {
        files: Some(files.into()),
        filters: vec![aborts, allowed.allow_only(EPERM)?],
        limits: vec![
            (Resource::RLIMIT_AS, address_space(limits)),
            (Resource::RLIMIT_FSIZE, limits.output_mib << 20),
            (Resource::RLIMIT_NOFILE, MOST_DESCRIPTORS),
            (Resource::RLIMIT_CORE, 0),
        ],
        overrides_permissions: false,
    })
}

/// The calls that go to the runner's own handler instead of the kernel; runner/traps.rs gives the reasons.
/// The dynamic loader needs some of them before there is a handler, so the runner adds this filter itself.
pub fn traps() -> anyhow::Result<Filter> {
    let all = |argument, flags: c_int| (argument, flags as u64, flags as u64);
    let unreadable = |argument| (argument, S_IRUSR.into(), 0);
    let mut calls = Calls::default()
        .with(&[SYS_stat, SYS_lstat, SYS_newfstatat, SYS_statx, SYS_access, SYS_chdir])
        .with(&[SYS_clone3, SYS_futex, SYS_sched_yield, SYS_rseq, SYS_exit])
        .with_values(SYS_fcntl, 1, &[F_GETLK, F_SETLK, F_SETLKW])
        .with_case(SYS_clone, &[all(0, CLONE_THREAD)])
        .with_case(SYS_creat, &[unreadable(1)])
        .with_case(SYS_mmap, &[all(3, MAP_SHARED | MAP_ANONYMOUS)])
        .with_unless(SYS_rt_sigprocmask, 1, 0)
        .with_unless(SYS_rt_sigaction, 5, layout::UNTRAPPED as u64);
    for (call, flags) in [(SYS_open, 1), (SYS_openat, 2)] {
        calls = calls
            .with_case(call, &[all(flags, O_PATH)])
            .with_case(call, &[all(flags, O_WRONLY | O_RDWR)])
            .with_case(call, &[all(flags, O_CREAT), unreadable(flags + 1)]);
    }
    calls.filter(Verdict::Trap, Verdict::Allow)
}
