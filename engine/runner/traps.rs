//! Stands in for the system calls that Landlock and the limits do not bind. The kernel sends them here as SIGSYS.
//!
//! Nothing is entrusted to this code: it runs in the program's process, and makes only calls that the program
//! could make itself. It is here so that honest programs do not notice that the others are gone.
//!
//! - Landlock lets a process look at any path, by `stat`, `access`, `chdir` or an `open` that neither reads
//!   nor writes. Here the file is opened for reading first, so one that may not be read is not there.
//! - A file that its owner cannot read would be compared by a root worker alone.
//! - Shared memory outlives its mapping, and so the limit on memory. With one process, private is as good.
//! - A lock on a library would bind other processes. The program is alone with its files, so it gets every lock.
//! - [`crate::threads`] stands in for the kernel's threads.
//! - A program must not block or catch SIGSYS.

use std::ffi::c_int;
use std::io;

use crate::layout::UNTRAPPED;
use crate::system::{ENOSYS, MAP_PRIVATE, MAP_SHARED, add_filter};

const SYS_OPEN: usize = 2;
const SYS_CLOSE: usize = 3;
const SYS_STAT: usize = 4;
const SYS_FSTAT: usize = 5;
const SYS_LSTAT: usize = 6;
const SYS_MMAP: usize = 9;
const SYS_SIGACTION: usize = 13;
const SYS_SIGPROCMASK: usize = 14;
const SYS_ACCESS: usize = 21;
const SYS_FCNTL: usize = 72;
const SYS_CHDIR: usize = 80;
const SYS_FCHDIR: usize = 81;
const SYS_CREAT: usize = 85;
const SYS_OPENAT: usize = 257;
const SYS_FSTATAT: usize = 262;

const ENOENT: isize = -2;
const EACCES: isize = -13;
const EINVAL: isize = -22;

const HERE: usize = -100_isize as usize;
const AT_EMPTY_PATH: usize = 0x1000;
const F_GETLK: u32 = 5;
const F_UNLCK: i16 = 2;
const O_ACCMODE: usize = 3;
const O_PATH: usize = 0o1000_0000;
/// `O_WRONLY | O_CREAT | O_TRUNC`.
const CREATING: usize = 0o1101;

const SIGSYS: usize = 31;
const BLOCKABLE: usize = !(1 << (SIGSYS - 1));
/// `SA_SIGINFO | SA_ONSTACK`.
const HANDLER_FLAGS: usize = 0x0800_0004;

/// The start of `ucontext_t`.
#[repr(C)]
pub struct Context {
    _header: [usize; 5],
    pub registers: [usize; 23],
    pub float: *mut u8,
    _rest: [usize; 8],
    pub blocked: usize,
}

/// The places in `registers` of a call's arguments, and of its number and result.
const ARGUMENTS: [usize; 4] = [8, 9, 12, 2];
pub const RAX: usize = 13;

/// A signal's frame has a size that depends on the processor, so it is kept off the program's stack.
static mut STACK: [u8; STACK_BYTES] = [0; STACK_BYTES];
const STACK_BYTES: usize = 256 << 10;

unsafe extern "C" {
    fn sigaltstack(stack: &[usize; 3], old: usize) -> c_int;
    fn sigaction(signal: c_int, action: &[usize; 19], old: usize) -> c_int;
}

/// Leaves `errno` alone. The last two arguments suit an anonymous `mmap`, and the other calls ignore them.
pub unsafe fn call(number: usize, [first, second, third, fourth]: [usize; 4]) -> isize {
    let result;
    // SAFETY: this is the kernel's calling convention, and the caller answers for the call itself.
    unsafe {
        std::arch::asm!(
            "syscall",
            inlateout("rax") number => result, in("rdi") first, in("rsi") second, in("rdx") third, in("r10") fourth,
            in("r8") -1_isize, in("r9") UNTRAPPED, out("rcx") _, out("r11") _,
        );
    }
    result
}

/// Gives `work` a descriptor of `path`, if the program may read it.
unsafe fn opened(folder: usize, path: usize, work: impl FnOnce(usize) -> isize) -> isize {
    // SAFETY: the kernel checks the path's address, and the descriptor is our own.
    unsafe {
        match call(SYS_OPENAT, [folder, path, 0, 0]) {
            EACCES => ENOENT,
            error @ ..0 => error,
            file => (work(file as usize), call(SYS_CLOSE, [file as usize, 0, 0, 0])).0,
        }
    }
}

/// # Safety
/// The pointers among the arguments must be valid. If they are not, it is the program that crashes.
unsafe fn answer(number: usize, [first, second, third, fourth]: [usize; 4], blocked: &mut usize) -> isize {
    // SAFETY: each call gets the program's own arguments, or buffers of the size that the kernel expects.
    unsafe {
        let status = |file, buffer| call(SYS_FSTAT, [file, buffer, 0, 0]);
        let open = |folder, path, flags: usize, mode: usize| match flags & O_ACCMODE {
            O_ACCMODE => EINVAL,
            _ => call(SYS_OPENAT, [folder, path, flags & !O_PATH, mode | 0o400]),
        };
        match number {
            SYS_STAT | SYS_LSTAT => opened(HERE, first, |file| status(file, second)),
            SYS_FSTATAT if fourth & AT_EMPTY_PATH != 0 && (second == 0 || *(second as *const u8) == 0) => {
                status(first, third)
            }
            SYS_FSTATAT => opened(first, second, |file| status(file, third)),
            SYS_ACCESS => opened(HERE, first, |file| {
                let mut words = [0_usize; 18];
                status(file, words.as_mut_ptr() as usize);
                if second & 7 & !(words[3] >> 6) == 0 { 0 } else { EACCES }
            }),
            SYS_CHDIR => opened(HERE, first, |folder| call(SYS_FCHDIR, [folder, 0, 0, 0])),
            SYS_FCNTL => {
                if second as u32 == F_GETLK {
                    (third as *mut i16).write_unaligned(F_UNLCK);
                }
                0
            }
            SYS_OPEN => open(HERE, first, second, third),
            SYS_OPENAT => open(first, second, third, fourth),
            SYS_CREAT => open(HERE, first, CREATING, second),
            SYS_MMAP => {
                call(SYS_MMAP, [first, second, third, fourth & !(MAP_SHARED as usize) | MAP_PRIVATE as usize])
            }
            SYS_SIGPROCMASK => {
                let (old, set) = (*blocked, (second as *const usize).read_unaligned());
                let Some(new) = [old | set, old & !set, set].get(first as u32 as usize).copied() else {
                    return EINVAL;
                };
                *blocked = new & BLOCKABLE;
                if third != 0 {
                    (third as *mut usize).write_unaligned(old);
                }
                0
            }
            SYS_SIGACTION if second == 0 || first as u32 as usize == SIGSYS => {
                call(number, [first, 0, third, fourth])
            }
            SYS_SIGACTION => {
                let mut action = (second as *const [usize; 4]).read_unaligned();
                action[3] &= BLOCKABLE;
                call(number, [first, action.as_ptr() as usize, third, fourth])
            }
            // That is `statx` or `clone3`, for which the C library then uses `fstatat` or `clone`.
            _ => ENOSYS,
        }
    }
}

extern "C" fn handle(_signal: c_int, _details: usize, context: &mut Context) {
    let arguments = ARGUMENTS.map(|register| context.registers[register]);
    // SAFETY: the program answers for its own arguments.
    context.registers[RAX] = unsafe {
        let result = crate::threads::answer(context, arguments);
        result.unwrap_or_else(|| answer(context.registers[RAX], arguments, &mut context.blocked))
    } as usize;
}

/// `filter` is the seccomp filter that traps the calls.
pub fn install(filter: &[u8]) -> io::Result<()> {
    let mut action = [0; 19];
    (action[0], action[17]) = (handle as *const () as usize, HANDLER_FLAGS);
    // SAFETY: the arrays are laid out as `stack_t` and `struct sigaction` are.
    let failed = unsafe {
        sigaltstack(&[&raw mut STACK as usize, 0, STACK_BYTES], 0) != 0
            || sigaction(SIGSYS as c_int, &action, 0) != 0
    };
    if failed { Err(io::Error::last_os_error()) } else { add_filter(filter) }
}
