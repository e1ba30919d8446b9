//! The OpenCL functions that this library stands in for, and the real ones behind them.
//!
//! Every handle here is one that the application passed or the driver gave, and every pointer is as OpenCL's
//! specification has it. That is all that the calls need to be safe.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{bail, ensure};

use crate::{Build, is_wanted, log};

type Handle = *mut c_void;

const INVALID_PROGRAM: i32 = -44;
const PROGRAM_REFERENCE_COUNT: u32 = 0x1160;
const PROGRAM_CONTEXT: u32 = 0x1161;
const PROGRAM_DEVICES: u32 = 0x1163;
const PROGRAM_SOURCE: u32 = 0x1164;
const PROGRAM_BUILD_LOG: u32 = 0x1183;
const KERNEL_FUNCTION_NAME: u32 = 0x1190;

/// The twin of each program, by address. A reference to both is held, so neither address can be reused.
static TWINS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

fn twins() -> MutexGuard<'static, BTreeMap<usize, usize>> {
    TWINS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The next library's function of this name. An application that has loaded OpenCL privately, as Python does, has
/// none to find, and then it comes from the table with which every driver's objects start.
fn find(name: &CStr, slot: usize, object: Handle) -> *mut c_void {
    // SAFETY: the object is a driver's and is not null, and every table has the slots of OpenCL 1.0.
    unsafe {
        let next = libc::dlsym(libc::RTLD_NEXT, name.as_ptr());
        if next.is_null() { *(*object.cast::<*const *mut c_void>()).add(slot) } else { next }
    }
}

/// Declares a way to call each real function, given its slot in a driver's table.
macro_rules! real {
    ($($own:ident = $slot:literal $name:literal ($($param:ident: $ty:ty),*) -> $result:ty;)*) => {$(
        fn $own(object: Handle, $($param: $ty),*) -> $result {
            // SAFETY: this is the function's signature in the specification; see the module's header.
            unsafe {
                let function = find($name, $slot, object);
                std::mem::transmute::<*mut c_void, unsafe extern "C" fn(Handle, $($ty),*) -> $result>(function)(object, $($param),*)
            }
        }
    )*};
}

real! {
    create_program = 26 c"clCreateProgramWithSource" (count: u32, texts: *const *const u8, sizes: *const usize, status: *mut i32) -> Handle;
    retain_program = 28 c"clRetainProgram" () -> i32;
    release_program = 29 c"clReleaseProgram" () -> i32;
    build_program = 30 c"clBuildProgram" (count: u32, devices: *const Handle, options: *const c_char, notify: Handle, data: Handle) -> i32;
    program_info = 32 c"clGetProgramInfo" (what: u32, room: usize, value: *mut u8, size: *mut usize) -> i32;
    build_info = 33 c"clGetProgramBuildInfo" (device: Handle, what: u32, room: usize, value: *mut u8, size: *mut usize) -> i32;
    create_kernel = 34 c"clCreateKernel" (name: *const c_char, status: *mut i32) -> Handle;
    create_kernels = 35 c"clCreateKernelsInProgram" (room: u32, kernels: *mut Handle, count: *mut u32) -> i32;
    release_kernel = 37 c"clReleaseKernel" () -> i32;
    kernel_info = 39 c"clGetKernelInfo" (what: u32, room: usize, value: *mut u8, size: *mut usize) -> i32;
}

/// Asks for the size of an answer, and then for the answer. It is empty if there is none.
fn answer(ask: impl Fn(usize, *mut u8, *mut usize) -> i32) -> Vec<u8> {
    let mut size = 0;
    ask(0, null_mut(), &mut size);
    let mut bytes = vec![0; size];
    if size > 0 && ask(size, bytes.as_mut_ptr(), null_mut()) == 0 { bytes } else { Vec::new() }
}

fn about(program: Handle, what: u32) -> Vec<u8> {
    answer(|room, value, size| program_info(program, what, room, value, size))
}

fn first_handle(bytes: &[u8]) -> Option<Handle> {
    bytes.first_chunk().map(|word| usize::from_ne_bytes(*word) as Handle)
}

fn text(bytes: &[u8]) -> &CStr {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default()
}

fn forget(program: Handle) {
    let twin = twins().remove(&(program as usize));
    twin.into_iter().flat_map(|twin| [twin as Handle, program]).for_each(|held| _ = release_program(held));
}

fn compile(
    program: Handle,
    count: u32,
    devices: *const Handle,
    source: &[u8],
    options: &str,
) -> anyhow::Result<Handle> {
    let (Some(context), options) = (first_handle(&about(program, PROGRAM_CONTEXT)), CString::new(options)?)
    else {
        bail!("the driver does not tell its context");
    };
    let mut status = 0;
    let twin = create_program(context, 1, &source.as_ptr(), &source.len(), &mut status);
    ensure!(!twin.is_null(), "the driver takes no new program (error {status})");
    let status = build_program(twin, count, devices, options.as_ptr(), null_mut(), null_mut());
    if status != 0 {
        let device = first_handle(&about(twin, PROGRAM_DEVICES)).unwrap_or(null_mut());
        let log = answer(|room, value, size| build_info(twin, device, PROGRAM_BUILD_LOG, room, value, size));
        release_program(twin);
        bail!(
            "the driver does not build the new source (error {status}): {:.400}",
            text(&log).to_string_lossy().trim()
        );
    }
    Ok(twin)
}

fn prepare(program: Handle, count: u32, devices: *const Handle, options: &CStr) {
    let source = text(&about(program, PROGRAM_SOURCE)).to_bytes().to_vec();
    if source.is_empty() {
        return log("a program", "using the original: it was not made from source");
    }
    let build = Build::new(source, &options.to_string_lossy());
    let build = build.inspect_err(|error| log("a program", &format!("using the original: {error:#}")));
    if let Some(twin) = build
        .ok()
        .and_then(|build| build.handle(|source, options| compile(program, count, devices, source, options)))
    {
        retain_program(program);
        twins().insert(program as usize, twin as usize);
    }
}

/// The twin's kernel in place of `kernel`, if there is one.
fn swapped(program: Handle, kernel: Handle) -> Handle {
    let Some(twin) = twins().get(&(program as usize)).copied().filter(|_| !kernel.is_null()) else {
        return kernel;
    };
    let (name, mut status) =
        (answer(|room, value, size| kernel_info(kernel, KERNEL_FUNCTION_NAME, room, value, size)), 0);
    let other = create_kernel(twin as Handle, text(&name).as_ptr(), &mut status);
    if other.is_null() {
        log(
            &text(&name).to_string_lossy(),
            &format!("using the original: the new source gives no such kernel (error {status})"),
        );
        return kernel;
    }
    release_kernel(kernel);
    other
}

#[unsafe(export_name = "clBuildProgram")]
extern "C" fn build(
    program: Handle,
    count: u32,
    devices: *const Handle,
    options: *const c_char,
    notify: Handle,
    data: Handle,
) -> i32 {
    if program.is_null() {
        return INVALID_PROGRAM;
    }
    forget(program);
    // The twin comes first, since `notify` may already ask for kernels.
    if is_wanted() {
        // SAFETY: options that are given end in a NUL.
        let options = if options.is_null() { c"" } else { unsafe { CStr::from_ptr(options) } };
        _ = catch_unwind(AssertUnwindSafe(|| prepare(program, count, devices, options)));
    }
    build_program(program, count, devices, options, notify, data)
}

#[unsafe(export_name = "clCreateKernel")]
extern "C" fn kernel(program: Handle, name: *const c_char, status: Option<&mut i32>) -> Handle {
    if program.is_null() {
        status.into_iter().for_each(|status| *status = INVALID_PROGRAM);
        return null_mut();
    }
    swapped(program, create_kernel(program, name, status.map_or(null_mut(), |status| status)))
}

#[unsafe(export_name = "clCreateKernelsInProgram")]
extern "C" fn kernels(program: Handle, room: u32, kernels: *mut Handle, count: Option<&mut u32>) -> i32 {
    let mut made = 0;
    let status =
        if program.is_null() { INVALID_PROGRAM } else { create_kernels(program, room, kernels, &mut made) };
    if status == 0 && !kernels.is_null() {
        // SAFETY: the driver has just put that many there.
        let kernels = unsafe { std::slice::from_raw_parts_mut(kernels, made.min(room) as usize) };
        kernels.iter_mut().for_each(|kernel| *kernel = swapped(program, *kernel));
    }
    count.into_iter().filter(|_| status == 0).for_each(|count| *count = made);
    status
}

#[unsafe(export_name = "clReleaseProgram")]
extern "C" fn release(program: Handle) -> i32 {
    if program.is_null() {
        return INVALID_PROGRAM;
    }
    // One reference is the application's last, and the other is ours.
    let has_twin = twins().contains_key(&(program as usize));
    if has_twin && about(program, PROGRAM_REFERENCE_COUNT) == 2u32.to_ne_bytes() {
        forget(program);
    }
    release_program(program)
}
