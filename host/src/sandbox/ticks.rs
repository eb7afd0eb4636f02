//! Counts the watchdog's ticks. Wasmtime shows its own count, the epoch, only to compiled code, and the imports must
//! notice a tick too.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

static TICKS: AtomicU32 = AtomicU32::new(0);

#[inline]
pub fn ticks() -> u32 {
    TICKS.load(Relaxed)
}

pub fn advance() {
    TICKS.fetch_add(1, Relaxed);
}
