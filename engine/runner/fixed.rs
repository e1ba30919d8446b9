//! The clock, randomness and process id that evaluated programs see: the same in every run.
//!
//! The clock starts at 2020-01-01 and gains a millisecond at each reading, so a loop that waits for it ends.
//! Sleeping only moves the clock, and lets other threads run.

use std::ffi::{c_int, c_uint};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::system::__cxa_atexit;
use crate::threads;

const EPOCH: u64 = 1_577_836_800;
const SECOND: u64 = 1_000_000_000;
const CLOCK_REALTIME: c_int = 0;

static ELAPSED: AtomicU64 = AtomicU64::new(0);
static RANDOM: AtomicU64 = AtomicU64::new(0);

pub fn elapsed() -> u64 {
    ELAPSED.load(Relaxed)
}

pub fn advance(nanoseconds: u64) {
    ELAPSED.fetch_add(nanoseconds, Relaxed);
}

pub fn nanoseconds([seconds, nanoseconds]: &[u64; 2]) -> u64 {
    seconds.saturating_mul(SECOND).saturating_add(*nanoseconds)
}

/// What will have elapsed when a clock shows `time`.
pub fn moment(time: &[u64; 2], is_calendar: bool) -> u64 {
    nanoseconds(time).saturating_sub(if is_calendar { EPOCH * SECOND } else { 0 })
}

pub fn tick() -> u64 {
    ELAPSED.fetch_add(SECOND / 1000, Relaxed) + SECOND / 1000
}

fn pause(nanoseconds: u64) -> c_int {
    match threads::have_started() {
        true => threads::sleep(&[nanoseconds / SECOND, nanoseconds % SECOND]),
        false => advance(nanoseconds),
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn clock_gettime(clock: c_int, time: &mut [u64; 2]) -> c_int {
    let now = tick();
    *time = [now / SECOND + if clock == CLOCK_REALTIME { EPOCH } else { 0 }, now % SECOND];
    0
}

#[unsafe(no_mangle)]
extern "C" fn timespec_get(time: &mut [u64; 2], base: c_int) -> c_int {
    clock_gettime(CLOCK_REALTIME, time);
    base
}

#[unsafe(no_mangle)]
extern "C" fn gettimeofday(time: Option<&mut [u64; 2]>, _zone: usize) -> c_int {
    if let Some(time) = time {
        clock_gettime(CLOCK_REALTIME, time);
        time[1] /= 1000;
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn time(copy: Option<&mut u64>) -> u64 {
    let now = EPOCH + tick() / SECOND;
    copy.into_iter().for_each(|copy| *copy = now);
    now
}

#[unsafe(no_mangle)]
extern "C" fn clock() -> u64 {
    tick() / 1000
}

#[unsafe(no_mangle)]
extern "C" fn times(usage: Option<&mut [u64; 4]>) -> u64 {
    let ticks = tick() / (SECOND / 100);
    usage.into_iter().for_each(|usage| *usage = [ticks, 0, 0, 0]);
    ticks
}

#[unsafe(no_mangle)]
extern "C" fn getrusage(_who: c_int, usage: &mut [u64; 18]) -> c_int {
    let now = tick();
    *usage = [0; 18];
    usage[..2].copy_from_slice(&[now / SECOND, now % SECOND / 1000]);
    0
}

#[unsafe(no_mangle)]
extern "C" fn nanosleep(time: &[u64; 2], _left: usize) -> c_int {
    pause(nanoseconds(time))
}

#[unsafe(no_mangle)]
extern "C" fn clock_nanosleep(clock: c_int, until: c_int, time: &[u64; 2], _left: usize) -> c_int {
    pause(if until == 0 {
        nanoseconds(time)
    } else {
        moment(time, clock == CLOCK_REALTIME).saturating_sub(elapsed())
    })
}

#[unsafe(no_mangle)]
extern "C" fn thrd_sleep(time: &[u64; 2], _left: usize) -> c_int {
    pause(nanoseconds(time))
}

#[unsafe(no_mangle)]
extern "C" fn usleep(microseconds: c_uint) -> c_int {
    pause(u64::from(microseconds) * 1000)
}

#[unsafe(no_mangle)]
extern "C" fn sleep(seconds: c_uint) -> c_int {
    pause(u64::from(seconds) * SECOND)
}

#[unsafe(no_mangle)]
extern "C" fn getpid() -> c_int {
    1000
}

/// The high half of a linear congruential generator.
#[unsafe(no_mangle)]
extern "C" fn arc4random() -> u32 {
    let state =
        RANDOM.load(Relaxed).wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
    RANDOM.store(state, Relaxed);
    (state >> 32) as u32
}

#[unsafe(no_mangle)]
extern "C" fn arc4random_uniform(bound: u32) -> u32 {
    ((u64::from(arc4random()) * u64::from(bound)) >> 32) as u32
}

#[unsafe(no_mangle)]
unsafe extern "C" fn arc4random_buf(buffer: *mut u8, length: usize) {
    for index in 0..length {
        // SAFETY: the caller passes a buffer of that length.
        unsafe { *buffer.add(index) = (arc4random() >> 24) as u8 };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut u8, length: usize, _flags: c_uint) -> usize {
    // SAFETY: the caller passes a buffer of that length.
    unsafe { arc4random_buf(buffer, length) };
    length
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getentropy(buffer: *mut u8, length: usize) -> c_int {
    // SAFETY: the caller passes a buffer of that length.
    unsafe { arc4random_buf(buffer, length) };
    0
}

/// The C library keeps this one out of its shared object, for the static linker to add.
#[unsafe(no_mangle)]
unsafe extern "C" fn atexit(function: usize) -> c_int {
    // SAFETY: the caller passes a function.
    unsafe { __cxa_atexit(function, 0, 0) }
}
