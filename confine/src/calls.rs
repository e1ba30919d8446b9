//! Sets of system calls, and the seccomp filters that are made of them.

use std::collections::BTreeMap;

use libc::*;
pub use seccompiler::SeccompAction as Verdict;
use seccompiler::{SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule, TargetArch};

use crate::Filter;

/// Calls that touch only the process itself, or files that Landlock lets it open, and those that look a path up.
#[rustfmt::skip]
const BASIC: &[c_long] = &[
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_lseek, SYS_close, SYS_dup,
    SYS_dup2, SYS_dup3, SYS_creat, SYS_ftruncate, SYS_fsync, SYS_fdatasync, SYS_getdents64, SYS_getcwd,
    SYS_chdir, SYS_fchdir, SYS_stat, SYS_fstat, SYS_lstat, SYS_newfstatat, SYS_statx, SYS_access, SYS_unlink,
    SYS_unlinkat, SYS_rmdir, SYS_rename, SYS_renameat, SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap,
    SYS_mprotect, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_futex,
    SYS_sched_yield, SYS_arch_prctl, SYS_set_tid_address, SYS_set_robust_list, SYS_rseq, SYS_wait4, SYS_exit,
    SYS_exit_group,
];

/// What the C library, an allocator and LLVM ask of the host, and what `abort` needs to name its own thread.
#[rustfmt::skip]
const TOOLS: &[c_long] = &[
    SYS_getpid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getrandom, SYS_getrusage, SYS_getcpu, SYS_sysinfo,
    SYS_uname, SYS_sched_getaffinity, SYS_clock_gettime, SYS_gettimeofday, SYS_time, SYS_clock_nanosleep,
    SYS_restart_syscall, SYS_readlink, SYS_readlinkat, SYS_faccessat, SYS_faccessat2, SYS_fstatfs,
];

/// An argument's place, and the values of the bits of it that a mask selects.
type Bits = (u8, u64, u64);

/// Each call is in the set whatever its arguments, or in the cases that are listed for it.
#[derive(Default)]
pub struct Calls(BTreeMap<c_long, Option<Vec<Vec<SeccompCondition>>>>);

fn condition(argument: u8, test: SeccompCmpOp, value: u64) -> SeccompCondition {
    SeccompCondition::new(argument, SeccompCmpArgLen::Qword, test, value).expect("a call has six arguments")
}

impl Calls {
    /// What any C program needs.
    pub fn basic() -> Self {
        let mut calls = Self::default()
            .with(BASIC)
            .with_values(SYS_fcntl, 1, &[F_GETFD, F_SETFD, F_GETFL, F_DUPFD, F_DUPFD_CLOEXEC])
            .with_values(SYS_madvise, 2, &[MADV_NORMAL, MADV_SEQUENTIAL, MADV_WILLNEED, MADV_DONTNEED]);
        // Before its third version, Landlock lets O_TRUNC empty any file that may be read.
        for (mask, value) in [(O_TRUNC, 0), (O_ACCMODE, O_WRONLY), (O_ACCMODE, O_RDWR)] {
            let (mask, value) = (mask as u64, value as u64);
            calls = calls.with_case(SYS_open, &[(1, mask, value)]).with_case(SYS_openat, &[(2, mask, value)]);
        }
        calls
    }

    /// What a process that runs LLVM needs. It may start threads.
    pub fn for_llvm() -> Self {
        let thread = CLONE_THREAD as u64;
        (Self::basic().with(TOOLS).with_case(SYS_clone, &[(0, thread, thread)])).with_values(
            SYS_prlimit64,
            0,
            &[0],
        )
    }

    pub fn with(mut self, calls: &[c_long]) -> Self {
        self.0.extend(calls.iter().map(|call| (*call, None)));
        self
    }

    fn with_conditions(mut self, call: c_long, conditions: Vec<SeccompCondition>) -> Self {
        if let Some(cases) = self.0.entry(call).or_insert(Some(Vec::new())) {
            cases.push(conditions);
        }
        self
    }

    /// Adds the case in which all of `bits` hold.
    pub fn with_case(self, call: c_long, bits: &[Bits]) -> Self {
        let equal =
            |(argument, mask, value): &Bits| condition(*argument, SeccompCmpOp::MaskedEq(*mask), *value);
        self.with_conditions(call, bits.iter().map(equal).collect())
    }

    /// Adds the cases in which an `int` argument has one of `values`.
    pub fn with_values(self, call: c_long, argument: u8, values: &[c_int]) -> Self {
        let add =
            |calls: Self, value: &c_int| calls.with_case(call, &[(argument, u32::MAX.into(), *value as u64)]);
        values.iter().fold(self, add)
    }

    /// Adds the cases in which an argument is anything but `value`.
    pub fn with_unless(self, call: c_long, argument: u8, value: u64) -> Self {
        self.with_conditions(call, vec![condition(argument, SeccompCmpOp::Ne, value)])
    }

    pub fn filter(self, inside: Verdict, outside: Verdict) -> anyhow::Result<Filter> {
        let mut rules = BTreeMap::new();
        for (call, cases) in self.0 {
            rules.insert(call, cases.into_iter().flatten().map(SeccompRule::new).collect::<Result<_, _>>()?);
        }
        Ok(SeccompFilter::new(rules, outside, inside, TargetArch::x86_64)?.try_into()?)
    }

    /// A filter under which every other call fails with `error`.
    pub fn allow_only(self, error: c_int) -> anyhow::Result<Filter> {
        self.filter(Verdict::Allow, Verdict::Errno(error as u32))
    }
}
