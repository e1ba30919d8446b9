//! What a sandboxed process may do: which files (Landlock), which system calls (seccomp), how much (rlimits).
//!
//! None of it needs a namespace or a privilege, and all of it binds root too.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use anyhow::Context;
use landlock::{ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated};
use landlock::{RulesetCreatedAttr, path_beneath_rules};
use libc::*;
use nix::sys::resource::{Resource, setrlimit};
use phasemill_schema::config::Limits;
use seccompiler::{BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition};
use seccompiler::{SeccompFilter, SeccompRule, TargetArch};

use super::layout;

const LIBRARIES: [&str; 6] =
    ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache"];

/// Calls that touch only the process itself, or files that Landlock lets it open.
#[rustfmt::skip]
const ALLOWED: &[c_long] = &[
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_lseek, SYS_close, SYS_dup,
    SYS_dup2, SYS_dup3, SYS_creat, SYS_ftruncate, SYS_fsync, SYS_fdatasync, SYS_getdents64, SYS_getcwd,
    SYS_chdir, SYS_stat, SYS_fstat, SYS_lstat, SYS_newfstatat, SYS_statx, SYS_access, SYS_unlink,
    SYS_unlinkat, SYS_rmdir, SYS_rename, SYS_renameat, SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap,
    SYS_mprotect, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_futex,
    SYS_sched_yield, SYS_arch_prctl, SYS_set_tid_address, SYS_set_robust_list, SYS_rseq, SYS_wait4, SYS_exit,
    SYS_exit_group,
];

/// Calls for the runner alone, which proves itself with the key; see runner/system.rs.
const KEYED: [c_long; 6] =
    [SYS_execveat, SYS_clone, SYS_kill, SYS_prctl, SYS_timer_create, SYS_timer_settime];

/// Address space for libraries and for a program's own mappings.
const MAPPING_BYTES: u64 = 512 << 20;

pub struct Policy {
    files: Option<RulesetCreated>,
    filters: [BpfProgram; 2],
    limits: [(Resource, u64); 4],
}

fn files(scratch: &Path) -> anyhow::Result<RulesetCreated> {
    let devices = AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::Execute;
    let ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V1))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(ABI::V3))?
        .create()?;
    Ok(ruleset
        .add_rules(path_beneath_rules(LIBRARIES, AccessFs::from_read(ABI::V3)))?
        .add_rules(path_beneath_rules(["/dev/null"], AccessFs::ReadFile | AccessFs::WriteFile))?
        .add_rules(path_beneath_rules([scratch], AccessFs::from_all(ABI::V3) & !devices))?)
}

fn filters(key: u64) -> anyhow::Result<[BpfProgram; 2]> {
    let when = |argument, mask: u64, value: u64| {
        let equal = SeccompCmpOp::MaskedEq(mask);
        SeccompRule::new(vec![SeccompCondition::new(argument, SeccompCmpArgLen::Qword, equal, value)?])
    };
    let any_of = |argument, values: &[c_int]| -> Result<Vec<_>, _> {
        values.iter().map(|value| when(argument, u32::MAX.into(), *value as u64)).collect()
    };
    // Before its third version, Landlock lets O_TRUNC empty any file that may be read.
    let safe_flags = |argument| -> Result<Vec<_>, _> {
        let cases = [(O_TRUNC, 0), (O_ACCMODE, O_WRONLY), (O_ACCMODE, O_RDWR)];
        cases.into_iter().map(|(mask, value)| when(argument, mask as u64, value as u64)).collect()
    };

    let mut allowed: BTreeMap<_, _> = ALLOWED.iter().map(|call| (*call, Vec::new())).collect();
    for call in KEYED {
        allowed.insert(call, vec![when(5, u64::MAX, key)?]);
    }
    allowed.extend([
        (SYS_open, safe_flags(1)?),
        (SYS_openat, safe_flags(2)?),
        // The engine has to be able to empty whatever folders a run makes.
        (SYS_mkdir, vec![when(1, 0o700, 0o700)?]),
        (SYS_fcntl, any_of(1, &[F_GETFD, F_SETFD, F_GETFL, F_DUPFD, F_DUPFD_CLOEXEC])?),
        (SYS_madvise, any_of(2, &[MADV_NORMAL, MADV_SEQUENTIAL, MADV_WILLNEED, MADV_DONTNEED])?),
    ]);
    let denied = SeccompAction::Errno(EPERM as u32);
    let allow_list = SeccompFilter::new(allowed, denied, SeccompAction::Allow, TargetArch::x86_64)?;

    // `abort` signals its own thread. Ending the process there gives aborts a signal of their own.
    let raising = [SYS_tgkill, SYS_tkill].map(|call| (call, Vec::new())).into();
    let aborts =
        SeccompFilter::new(raising, SeccompAction::Allow, SeccompAction::KillProcess, TargetArch::x86_64)?;
    Ok([aborts.try_into()?, allow_list.try_into()?])
}

impl Policy {
    pub fn new(scratch: &Path, limits: &Limits, key: u64) -> anyhow::Result<Self> {
        let addresses = layout::HEAP_START as u64 + (limits.run_memory_mib << 20) + MAPPING_BYTES;
        Ok(Self {
            files: Some(
                files(scratch).context("this kernel offers no Landlock, which needs Linux 5.13 or later")?,
            ),
            filters: filters(key)?,
            limits: [
                (Resource::RLIMIT_AS, addresses),
                (Resource::RLIMIT_FSIZE, limits.output_mib << 20),
                (Resource::RLIMIT_NOFILE, 64),
                (Resource::RLIMIT_CORE, 0),
            ],
        })
    }

    /// Binds the calling process, and all that it starts, for good.
    pub fn enforce(&mut self) -> io::Result<()> {
        for (resource, limit) in self.limits {
            setrlimit(resource, limit, limit)?;
        }
        self.files.take().ok_or(io::ErrorKind::InvalidInput)?.restrict_self().map_err(io::Error::other)?;
        self.filters.iter().try_for_each(|filter| seccompiler::apply_filter(filter).map_err(io::Error::other))
    }
}
