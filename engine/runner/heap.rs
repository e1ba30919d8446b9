//! The `malloc` of evaluated programs and their libraries.
//!
//! The C library's would give addresses that vary with the run and the host. This one cuts blocks of a few
//! sizes from a fixed range and keeps a free list for each size. Threads never switch inside it, so it has no locks.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::layout::{COUNTERS, HEAP_START};
use crate::system::{__errno_location, MAP_ANONYMOUS, MAP_PRIVATE, READ_WRITE};

const ENOMEM: c_int = 12;
const ALIGN: usize = 16;
/// Each block is preceded by one word, which holds its size with that word included.
const HEADER: usize = 8;
const SMALL: usize = 1024;

struct Heap {
    next: usize,
    end: usize,
    size: usize,
    free: [usize; 256],
}

/// Serves the runner itself and the loading of libraries, so that a run's heap starts out the same anywhere.
#[repr(align(16))]
struct Early([u8; 4 << 20]);

static mut EARLY: Early = Early([0; 4 << 20]);
static mut HEAP: Heap = Heap { next: 0, end: 0, size: 0, free: [0; 256] };

fn heap() -> &'static mut Heap {
    let heap = &raw mut HEAP;
    // SAFETY: there is one thread, and no caller keeps the reference across another call.
    unsafe { &mut *heap }
}

pub fn set_size(bytes: usize) {
    heap().size = bytes;
}

pub fn begin_run() {
    let size = heap().size;
    *heap() = Heap { next: HEAP_START + HEADER, end: HEAP_START + size, size, free: [0; 256] };
}

/// The free list and the block size for `bytes`: steps of 16 up to a kibibyte, then four to a doubling.
fn class(bytes: usize) -> (usize, usize) {
    if bytes <= SMALL {
        return (bytes.div_ceil(ALIGN), bytes.next_multiple_of(ALIGN));
    }
    let shift = (bytes - 1).ilog2() as usize - 2;
    let steps = bytes.div_ceil(1 << shift);
    (SMALL / ALIGN + (shift - 8) * 4 + steps - 4, steps << shift)
}

fn exhausted() -> *mut c_void {
    // SAFETY: `errno` is always there, and the counters are mapped whenever the heap has a size.
    unsafe {
        *__errno_location() = ENOMEM;
        if heap().size != 0 {
            *(COUNTERS.start as *mut usize) = 1;
        }
    }
    null_mut()
}

/// Returns a block, and whether it is still all zeros.
fn allocate(bytes: usize, align: usize) -> (*mut c_void, bool) {
    if bytes.max(align) >= 1 << 46 {
        return (exhausted(), true);
    }
    let (heap, (list, size)) = (heap(), class(bytes + HEADER));
    if heap.end == 0 {
        // SAFETY: only the address is taken.
        let early = unsafe { &raw mut EARLY.0 } as usize;
        (heap.next, heap.end) = (early + HEADER, early + size_of::<Early>());
    }
    let reused = heap.free[list];
    if reused != 0 && reused & (align - 1) == 0 {
        // SAFETY: a free block's first word links to the next.
        heap.free[list] = unsafe { *(reused as *const usize) };
        return (reused as *mut c_void, false);
    }
    let block = (heap.next + HEADER + align - 1) & !(align - 1);
    if block + size > heap.end {
        return (exhausted(), true);
    }
    heap.next = block - HEADER + size;
    // SAFETY: the header lies in the unused part of the heap.
    unsafe { *((block - HEADER) as *mut usize) = size };
    (block as *mut c_void, true)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc(bytes: usize) -> *mut c_void {
    allocate(bytes, ALIGN).0
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, each: usize) -> *mut c_void {
    let bytes = count.saturating_mul(each);
    let (block, zeroed) = allocate(bytes, ALIGN);
    if !zeroed {
        // SAFETY: the block is at least that long.
        unsafe { block.cast::<u8>().write_bytes(0, bytes) };
    }
    block
}

#[unsafe(no_mangle)]
pub extern "C" fn memalign(align: usize, bytes: usize) -> *mut c_void {
    allocate(bytes, align.clamp(ALIGN, 1 << 46).next_power_of_two()).0
}

#[unsafe(no_mangle)]
extern "C" fn aligned_alloc(align: usize, bytes: usize) -> *mut c_void {
    memalign(align, bytes)
}

#[unsafe(no_mangle)]
extern "C" fn valloc(bytes: usize) -> *mut c_void {
    memalign(4096, bytes)
}

#[unsafe(no_mangle)]
extern "C" fn posix_memalign(block: &mut *mut c_void, align: usize, bytes: usize) -> c_int {
    *block = memalign(align, bytes);
    if block.is_null() { ENOMEM } else { 0 }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_usable_size(block: *mut c_void) -> usize {
    // SAFETY: the caller passes null or a block from here.
    if block.is_null() { 0 } else { unsafe { *block.byte_sub(HEADER).cast::<usize>() - HEADER } }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn free(block: *mut c_void) {
    if !block.is_null() {
        // SAFETY: the caller passes a block from here, and has done with it.
        unsafe {
            let list = &mut heap().free[class(malloc_usable_size(block) + HEADER).0];
            *block.cast() = std::mem::replace(list, block as usize);
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(block: *mut c_void, bytes: usize) -> *mut c_void {
    // SAFETY: the caller passes null or a block from here, and the new block is the longer one.
    unsafe {
        if block.is_null() {
            return malloc(bytes);
        } else if bytes == 0 {
            free(block);
            return null_mut();
        }
        let room = malloc_usable_size(block);
        if bytes <= room {
            return block;
        }
        let moved = malloc(bytes);
        if !moved.is_null() {
            moved.cast::<u8>().copy_from_nonoverlapping(block.cast(), room);
            free(block);
        }
        moved
    }
}

/// The kernel puts the break at a random address, often among the runner's own ranges, where it cannot grow.
/// This one lies between the counters and the heap.
static BREAK: AtomicUsize = AtomicUsize::new(COUNTERS.end);
static BREAK_MAPPED: AtomicUsize = AtomicUsize::new(COUNTERS.end);

#[unsafe(no_mangle)]
extern "C" fn brk(end: usize) -> c_int {
    let mapped = BREAK_MAPPED.load(Relaxed);
    let map =
        || crate::map(mapped..end.next_multiple_of(4096), READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if !(COUNTERS.end..=HEAP_START).contains(&end) || end > mapped && map().is_err() {
        exhausted();
        return -1;
    }
    BREAK_MAPPED.fetch_max(end.next_multiple_of(4096), Relaxed);
    BREAK.store(end, Relaxed);
    0
}

#[unsafe(no_mangle)]
extern "C" fn sbrk(change: isize) -> usize {
    let old = BREAK.load(Relaxed);
    if brk(old.wrapping_add_signed(change)) == 0 { old } else { usize::MAX }
}
