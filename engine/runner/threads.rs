//! Threads that take turns on the process's one kernel thread, in an order that is the same in every run.
//!
//! The C library makes its threads as usual, but its `clone`, `futex`, `sched_yield` and `exit` are trapped and
//! end up here. A switch exchanges the registers that the signal handler will return to. It happens only when a
//! thread waits, sleeps, yields or ends, so counters never race, and the kernel never has a thread to limit.

use crate::fixed;
use crate::locals::Copies;
use crate::system::ENOSYS;
use crate::traps::{Context, RAX, call};

const SYS_YIELD: usize = 24;
const SYS_CLONE: usize = 56;
const SYS_EXIT: usize = 60;
const SYS_ARCH_PRCTL: usize = 158;
const SYS_FUTEX: usize = 202;
const SYS_EXIT_GROUP: usize = 231;
const SYS_RSEQ: usize = 334;
const ARCH_SET_FS: usize = 0x1002;
const CLONE_PARENT_SETTID: usize = 0x10_0000;
const CLONE_CHILD_CLEARTID: usize = 0x20_0000;
const FUTEX_CLOCK_REALTIME: usize = 256;

const EAGAIN: isize = -11;
const ETIMEDOUT: isize = -110;

/// Places among the registers.
const R8: usize = 0;
const RSP: usize = 15;

const MOST_THREADS: usize = 256;
/// Above any id that the kernel gives, which the first thread has.
const FIRST_ID: u32 = 1 << 28;
const FLOAT_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
enum State {
    Gone,
    Ready,
    Waiting { word: usize, deadline: u64 },
}

struct Thread {
    state: State,
    registers: [usize; 23],
    blocked: usize,
    /// The address of the C library's record of it.
    base: usize,
    /// The word that is cleared when it ends, if any.
    id_word: usize,
    copies: Copies,
    float: [u8; FLOAT_BYTES],
}

struct Threads {
    current: usize,
    /// The last place that has ever been used.
    last: usize,
    made: u32,
    all: [Thread; MOST_THREADS],
}

/// All zeros is one thread. It keeps the table out of the executable, and its pages untouched.
static mut THREADS: std::mem::MaybeUninit<Threads> = std::mem::MaybeUninit::zeroed();

fn threads() -> &'static mut Threads {
    // SAFETY: zeros are valid, there is one kernel thread, and no caller keeps the reference across a switch.
    unsafe { &mut *(&raw mut THREADS).cast() }
}

pub fn have_started() -> bool {
    threads().made != 0
}

/// The running thread's thread-local variables, unless it is the first thread.
pub fn copies() -> Option<&'static mut Copies> {
    let Threads { current, all, .. } = threads();
    (*current != 0).then(|| &mut all[*current].copies)
}

/// The floating-point and vector registers in a signal's frame. The kernel notes their size among them.
fn float(context: &mut Context) -> &mut [u8] {
    // SAFETY: the kernel has written that many bytes, and without the note there are just the old 512.
    unsafe {
        let [magic, size] = *context.float.add(464).cast::<[u32; 2]>();
        std::slice::from_raw_parts_mut(context.float, if magic == 0x4650_5853 { size as usize } else { 512 })
    }
}

impl Thread {
    fn save(&mut self, context: &mut Context) {
        (self.registers, self.blocked) = (context.registers, context.blocked);
        let float = float(context);
        self.float[..float.len()].copy_from_slice(float);
        // SAFETY: a thread's record starts with its own address.
        unsafe { std::arch::asm!("mov {}, fs:0", out(reg) self.base) };
    }

    fn restore(&self, context: &mut Context) {
        (context.registers, context.blocked) = (self.registers, self.blocked);
        let float = float(context);
        float.copy_from_slice(&self.float[..float.len()]);
        // SAFETY: the handler itself uses no thread-local variable.
        unsafe { call(SYS_ARCH_PRCTL, [ARCH_SET_FS, self.base, 0, 0]) };
    }
}

impl Threads {
    fn used(&mut self) -> &mut [Thread] {
        &mut self.all[..=self.last]
    }

    fn start(&mut self, context: &mut Context, [flags, stack, parent_word, id_word]: [usize; 4]) -> isize {
        let Some(place) = (1..MOST_THREADS).find(|place| self.all[*place].state == State::Gone) else {
            return EAGAIN;
        };
        self.all[self.current].state = State::Ready;
        (self.last, self.made) = (self.last.max(place), self.made + 1);
        let (thread, id) = (&mut self.all[place], FIRST_ID + self.made);
        thread.save(context);
        (thread.registers[RAX], thread.registers[RSP]) = (0, stack);
        (thread.state, thread.base) = (State::Ready, context.registers[R8]);
        thread.id_word = if flags & CLONE_CHILD_CLEARTID != 0 { id_word } else { 0 };
        if flags & CLONE_PARENT_SETTID != 0 {
            // SAFETY: the program answers for its own arguments.
            unsafe { *(parent_word as *mut u32) = id };
        }
        id as isize
    }

    fn wake(&mut self, address: usize, most: usize) -> isize {
        let waits =
            |thread: &&mut Thread| matches!(thread.state, State::Waiting { word, .. } if word == address);
        self.used().iter_mut().filter(waits).take(most).map(|thread| thread.state = State::Ready).count()
            as isize
    }

    /// The next thread in turn that can run. If none can, the clock moves on to the first deadline.
    fn next(&mut self) -> Option<usize> {
        loop {
            let mut soonest = u64::MAX;
            for thread in self.used() {
                match thread.state {
                    State::Waiting { deadline, .. } if deadline <= fixed::elapsed() => {
                        (thread.state, thread.registers[RAX]) = (State::Ready, ETIMEDOUT as usize);
                    }
                    State::Waiting { deadline, .. } => soonest = soonest.min(deadline),
                    _ => {}
                }
            }
            let mut turns = (self.current + 1..=self.last).chain(0..=self.current);
            let ready = turns.find(|place| self.all[*place].state == State::Ready);
            if ready.is_some() || soonest == u64::MAX {
                return ready;
            }
            fixed::advance(soonest - fixed::elapsed());
        }
    }

    /// Leaves the running thread in `state`, with zero as its call's result. Returns that of the one that goes on.
    fn switch(&mut self, context: &mut Context, state: State) -> isize {
        let thread = &mut self.all[self.current];
        thread.save(context);
        (thread.state, thread.registers[RAX]) = (state, 0);
        let Some(next) = self.next() else {
            if self.used().iter().all(|thread| thread.state == State::Gone) {
                // SAFETY: the call takes no pointers.
                unsafe { call(SYS_EXIT_GROUP, [0; 4]) };
            }
            // The threads wait for each other for good.
            std::process::abort()
        };
        self.current = next;
        self.all[next].restore(context);
        context.registers[RAX] as isize
    }

    /// # Safety
    /// The pointers among the arguments must be valid.
    unsafe fn futex(&mut self, context: &mut Context, [word, flags, value, timeout]: [usize; 4]) -> isize {
        match flags & 127 {
            // Waiting for a time, and waiting until a time.
            kind @ (0 | 9) => {
                // SAFETY: the caller answers for these.
                let (seen, timeout) =
                    unsafe { (*(word as *const u32), (timeout as *const [u64; 2]).as_ref()) };
                let deadline = timeout.map_or(u64::MAX, |time| match kind {
                    0 => fixed::elapsed().saturating_add(fixed::nanoseconds(time)),
                    _ => fixed::moment(time, flags & FUTEX_CLOCK_REALTIME != 0),
                });
                if seen == value as u32 {
                    self.switch(context, State::Waiting { word, deadline })
                } else {
                    EAGAIN
                }
            }
            1 | 10 => self.wake(word, value as u32 as usize),
            // These move waiters to another word, and any waiter may be woken instead.
            3 | 4 => self.wake(word, usize::MAX),
            _ => ENOSYS,
        }
    }

    fn end(&mut self, context: &mut Context) -> isize {
        let thread = &mut self.all[self.current];
        thread.copies.release();
        if let word @ 1.. = thread.id_word {
            // SAFETY: the program gave this address for the purpose.
            unsafe { *(word as *mut u32) = 0 };
            self.wake(word, 1);
        }
        self.switch(context, State::Gone)
    }
}

/// Does a trapped call, if it is one that concerns threads.
///
/// # Safety
/// The pointers among the arguments must be valid.
pub unsafe fn answer(context: &mut Context, arguments: [usize; 4]) -> Option<isize> {
    Some(match context.registers[RAX] {
        SYS_CLONE => threads().start(context, arguments),
        // SAFETY: the caller answers for the arguments.
        SYS_FUTEX => unsafe { threads().futex(context, arguments) },
        SYS_YIELD if have_started() => {
            // A thread that yields until another has slept needs time to pass.
            fixed::tick();
            threads().switch(context, State::Ready)
        }
        SYS_EXIT if have_started() => threads().end(context),
        // SAFETY: the call takes no pointers.
        SYS_EXIT => unsafe { call(SYS_EXIT_GROUP, arguments) },
        // The kernel thread is registered already, and the C library aborts if a new thread cannot be.
        SYS_YIELD | SYS_RSEQ => 0,
        _ => return None,
    })
}

/// Lets the other threads run for so long.
pub fn sleep(time: &[u64; 2]) {
    let word = 0_u32;
    // SAFETY: both addresses are of live values.
    unsafe { call(SYS_FUTEX, [&raw const word as usize, 0, 0, time.as_ptr() as usize]) };
}
