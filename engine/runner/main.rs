//! The small process that evaluated programs are forked from.
//!
//! It starts inside the sandbox, maps the memory that the engine links programs into, and then forks once
//! for each run. It is its own executable because forking it costs a fraction of forking an engine. It uses
//! no crates, since the engine's build script compiles it with one call of rustc.

#![no_main]
#![allow(unsafe_code)]

mod fixed;
mod heap;
mod layout;
mod locals;
mod system;
mod threads;
mod traps;

use std::ffi::{CStr, c_char, c_int};
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::fd::FromRawFd;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use layout::{Reply, Request, Words};
use system::*;

const STACK: Range<usize> = 0x0800_0000..layout::CODE.start;

static CHILD: AtomicIsize = AtomicIsize::new(0);

fn map(range: Range<usize>, protection: c_int, flags: c_int, file: c_int, offset: usize) -> io::Result<()> {
    let flags = flags | MAP_FIXED_NOREPLACE | MAP_NORESERVE;
    // SAFETY: the flags forbid replacing anything that is already mapped.
    let address = unsafe { mmap(range.start, range.len(), protection, flags, file, offset) };
    if address == range.start { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn words<'a>(words: Words) -> &'a [usize] {
    // SAFETY: the engine has written them, aligned, in the mapped image.
    unsafe { std::slice::from_raw_parts(words.address as *const usize, words.count) }
}

/// Runs the program as the C library's start-up code would.
extern "C" fn start(request: &Request) -> ! {
    type Entry = extern "C" fn(c_int, usize, usize) -> c_int;
    let Words { address: argv, count } = request.arguments;
    // SAFETY: these are the addresses of the program's own functions and tables. Whatever they then do is
    // the sandbox's concern.
    unsafe {
        let call =
            |entry: usize| std::mem::transmute::<usize, Entry>(entry)(count as c_int, argv, argv + 8 * count);
        for frame in words(request.frames) {
            __register_frame(*frame);
        }
        for destructor in words(request.destructors) {
            __cxa_atexit(*destructor, 0, 0);
        }
        for constructor in words(request.constructors) {
            call(*constructor);
        }
        exit(call(request.main))
    }
}

/// Calls [`start`] on the stack at `top`, in a frame that ends any unwinding.
#[unsafe(naked)]
extern "C" fn start_on_stack(request: &Request, top: usize) -> ! {
    std::arch::naked_asm!(
        ".cfi_startproc",
        ".cfi_undefined rip",
        "mov rsp, rsi",
        "xor ebp, ebp",
        "call {start}",
        ".cfi_endproc",
        start = sym start,
    )
}

fn run(request: &Request, control: c_int) -> io::Result<Reply> {
    let child = fork()?;
    if child == 0 {
        // SAFETY: nothing in the child uses the descriptor again.
        unsafe { close(control) };
        if confine(request.cpu_microseconds).is_err() {
            std::process::abort();
        }
        heap::begin_run();
        start_on_stack(request, STACK.end - request.stack_shift);
    }
    CHILD.store(child, Relaxed);
    let reply = wait(child);
    CHILD.store(0, Relaxed);
    reply
}

extern "C" fn stop_run(_: c_int) {
    match CHILD.load(Relaxed) {
        0 => {}
        child => kill(child),
    }
}

fn serve([control, image, counters, heap_bytes]: [usize; 4]) -> io::Result<()> {
    let [control, image, counters] = [control, image, counters].map(|descriptor| descriptor as c_int);
    let private = MAP_PRIVATE | MAP_ANONYMOUS;
    map(STACK, READ_WRITE, private, -1, 0)?;
    map(layout::CODE, READ_EXECUTE, MAP_SHARED, image, 0)?;
    map(layout::DATA, READ_WRITE, MAP_PRIVATE, image, layout::CODE.len())?;
    map(layout::BSS, READ_WRITE, private, -1, 0)?;
    map(layout::COUNTERS, READ_WRITE, MAP_SHARED, counters, 0)?;
    map(layout::HEAP_START..layout::HEAP_START + heap_bytes, READ_WRITE, private, -1, 0)?;
    heap::set_size(heap_bytes);
    // SAFETY: the engine passed these descriptors for this process to own.
    let mut socket = unsafe {
        close(image);
        close(counters);
        signal(layout::STOP_SIGNAL, stop_run);
        File::from_raw_fd(control)
    };
    receive_key(control)?;

    loop {
        let mut bytes = [0; size_of::<Request>()];
        socket.read_exact(&mut bytes)?;
        // SAFETY: a request is only integers.
        let request: Request = unsafe { std::mem::transmute(bytes) };
        let mut name = vec![0; request.name_length + 1];
        socket.read_exact(&mut name[..request.name_length])?;
        let reply = match request.kind {
            // SAFETY: the name ends in a NUL.
            layout::OPEN_LIBRARY => [usize::from(unsafe { dlopen(name.as_ptr(), RTLD_NOW_GLOBAL) } != 0), 0],
            // SAFETY: the name ends in a NUL.
            layout::FIND_SYMBOL => [unsafe { dlsym(0, name.as_ptr()) }, 0],
            layout::RUN => run(&request, control)?,
            layout::TRAP => traps::install(&name[..request.name_length]).map(|()| [0, 0])?,
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        socket.write_all(reply.map(usize::to_ne_bytes).as_flattened())?;
    }
}

/// The arguments are the descriptors of the control socket, the image and the counters, and the heap's size.
#[unsafe(no_mangle)]
extern "C" fn main(count: c_int, arguments: *const *const c_char) -> c_int {
    assert_eq!(count, 5);
    let numbers = [1, 2, 3, 4].map(|index| {
        // SAFETY: there are five arguments.
        let text = unsafe { CStr::from_ptr(*arguments.add(index)) };
        text.to_string_lossy().parse().expect("every argument is a number")
    });
    if let Err(error) = serve(numbers) {
        eprintln!("{error}");
    }
    1
}
