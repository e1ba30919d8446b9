//! The runner's calls into the kernel and the C library.
//!
//! The runner and its children share one seccomp filter, because installing a filter costs about as much as
//! the rest of a run. What only the runner may do is allowed when the sixth argument, which none of those
//! calls uses, is a random key. A child erases the key before it runs any of the program.

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::layout::Reply;

pub const READ_WRITE: c_int = 3;
pub const READ_EXECUTE: c_int = 5;
pub const MAP_SHARED: c_int = 1;
pub const MAP_PRIVATE: c_int = 2;
pub const MAP_ANONYMOUS: c_int = 0x20;
pub const MAP_NORESERVE: c_int = 0x4000;
pub const MAP_FIXED_NOREPLACE: c_int = 0x10_0000;
pub const RTLD_NOW_GLOBAL: c_int = 0x102;
/// As the kernel returns it.
pub const ENOSYS: isize = -38;

const SYS_CLONE: usize = 56;
const SYS_KILL: usize = 62;
const SYS_PRCTL: usize = 157;
const SYS_TIMER_CREATE: usize = 222;
const SYS_TIMER_SETTIME: usize = 223;
const PR_SET_PDEATHSIG: usize = 1;
const PR_SET_SECCOMP: usize = 22;
const SECCOMP_MODE_FILTER: usize = 2;
const CLOCK_PROCESS_CPUTIME: usize = 2;
const SIGKILL: usize = 9;
const SIGCHLD: usize = 17;

unsafe extern "C" {
    pub fn mmap(
        address: usize,
        length: usize,
        protection: c_int,
        flags: c_int,
        file: c_int,
        offset: usize,
    ) -> usize;
    pub fn close(descriptor: c_int) -> c_int;
    pub fn signal(signal: c_int, handler: extern "C" fn(c_int)) -> usize;
    pub fn dlopen(name: *const u8, flags: c_int) -> usize;
    pub fn dlsym(library: usize, name: *const u8) -> usize;
    pub fn exit(code: c_int) -> !;
    pub fn __cxa_atexit(function: usize, argument: usize, library: usize) -> c_int;
    pub fn __register_frame(table: usize);
    pub safe fn __errno_location() -> *mut c_int;
    fn read(descriptor: c_int, buffer: *mut c_void, length: usize) -> isize;
    fn wait4(child: c_int, status: &mut c_int, options: c_int, usage: &mut [usize; 18]) -> c_int;
}

static KEY: AtomicU64 = AtomicU64::new(0);

/// Reads the key straight to its one place, so that no copy is left for a child to find.
pub fn receive_key(control: c_int) -> io::Result<()> {
    // SAFETY: the buffer is eight bytes long.
    if unsafe { read(control, KEY.as_ptr().cast(), 8) } == 8 {
        Ok(())
    } else {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

/// # Safety
/// The arguments must be right for the call.
unsafe fn keyed(number: usize, [first, second, third, fourth]: [usize; 4]) -> io::Result<isize> {
    let result: isize;
    // SAFETY: this is the kernel's calling convention, and the caller answers for the call itself.
    unsafe {
        std::arch::asm!(
            "mov r9, [r9]", "syscall", "xor r9d, r9d",
            inlateout("rax") number => result, in("rdi") first, in("rsi") second, in("rdx") third, in("r10") fourth,
            in("r8") 0, inout("r9") KEY.as_ptr() => _, out("rcx") _, out("r11") _,
        );
    }
    if result < 0 { Err(io::Error::from_raw_os_error(-result as i32)) } else { Ok(result) }
}

pub fn fork() -> io::Result<isize> {
    // SAFETY: the runner has one thread, and holds no lock here.
    unsafe { keyed(SYS_CLONE, [SIGCHLD, 0, 0, 0]) }
}

pub fn kill(child: isize) {
    // SAFETY: the call takes no pointers.
    let _ = unsafe { keyed(SYS_KILL, [child as usize, SIGKILL, 0, 0]) };
}

pub fn add_filter(instructions: &[u8]) -> io::Result<()> {
    let program = [instructions.len() / 8, instructions.as_ptr() as usize];
    // SAFETY: the array is laid out as `sock_fprog` is.
    unsafe { keyed(SYS_PRCTL, [PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program.as_ptr() as usize, 0]) }.map(drop)
}

/// Has this process killed when the runner ends or its CPU time is up, and then gives up the key.
pub fn confine(cpu_microseconds: usize) -> io::Result<()> {
    let event = [0, SIGKILL, 0, 0, 0, 0, 0, 0];
    let expiry = [0, 0, cpu_microseconds / 1_000_000, cpu_microseconds % 1_000_000 * 1000];
    let mut timer = 0usize;
    // SAFETY: the arrays are laid out as `sigevent` and `itimerspec` are.
    unsafe {
        keyed(SYS_PRCTL, [PR_SET_PDEATHSIG, SIGKILL, 0, 0])?;
        keyed(
            SYS_TIMER_CREATE,
            [CLOCK_PROCESS_CPUTIME, event.as_ptr() as usize, &raw mut timer as usize, 0],
        )?;
        keyed(SYS_TIMER_SETTIME, [timer, 0, expiry.as_ptr() as usize, 0])?;
    }
    KEY.store(0, SeqCst);
    Ok(())
}

pub fn wait(child: isize) -> io::Result<Reply> {
    let (mut status, mut usage) = (0, [0; 18]);
    // SAFETY: the array is as large as `rusage`, which starts with the user and system times.
    if unsafe { wait4(child as c_int, &mut status, 0, &mut usage) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok([status as usize, (usage[0] + usage[2]) * 1_000_000 + usage[1] + usage[3]])
}
