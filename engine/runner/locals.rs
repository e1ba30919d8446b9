//! The thread-local variables of evaluated programs. The first thread uses the variables themselves, and each
//! other gets copies of what they held before any thread had asked for them.

use crate::heap::{free, memalign};
use crate::system::{MAP_ANONYMOUS, MAP_PRIVATE, READ_WRITE, dlsym, mmap};
use crate::threads;

const SLOTS: usize = 2048;

/// A hash table of each variable's address, and that of its first content. A library's has no content here.
static mut VARIABLES: [(usize, *const u8); SLOTS] = [(0, std::ptr::null()); SLOTS];

/// One thread's addresses, by slot.
pub struct Copies([*mut u8; SLOTS]);

impl Copies {
    pub fn release(&mut self) {
        for (slot, copy) in self.0.iter_mut().enumerate() {
            // SAFETY: a copy of the program's own variable came from `memalign`, and its thread has ended.
            unsafe { free(if VARIABLES[slot].1.is_null() { std::ptr::null_mut() } else { copy.cast() }) };
            *copy = std::ptr::null_mut();
        }
    }
}

/// Code calls this for every use of such a variable. A library's comes with its name, and no size.
#[unsafe(no_mangle)]
unsafe extern "C" fn phasemill_thread_local(
    variable: *mut u8,
    size: usize,
    align: usize,
    name: *const u8,
) -> *mut u8 {
    // SAFETY: there is one kernel thread, and the engine has given the variable's true size.
    unsafe {
        let address = variable as usize;
        let mut slots = (0..SLOTS).map(|step| (address / 16 + step) % SLOTS);
        let slot = slots.find(|slot| [0, address].contains(&{ VARIABLES[*slot].0 }));
        let slot = slot.unwrap_or_else(|| std::process::abort());
        if VARIABLES[slot].0 == 0 {
            VARIABLES[slot].0 = address;
            if name.is_null() {
                // It is kept off the heap, where a program with one thread would notice it.
                let first = mmap(0, size.max(1), READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) as *mut u8;
                first.copy_from_nonoverlapping(variable, size);
                VARIABLES[slot].1 = first;
            }
        }
        let Some(Copies(copies)) = threads::copies() else { return variable };
        if copies[slot].is_null() && name.is_null() {
            copies[slot] = memalign(align, size).cast();
            copies[slot].copy_from_nonoverlapping(VARIABLES[slot].1, size);
        } else if copies[slot].is_null() {
            copies[slot] = dlsym(0, name) as *mut u8;
        }
        copies[slot]
    }
}
