//! The host writes small bodies here, between callbacks, which saves an allocation and a second entry
//! into the guest.

use std::cell::UnsafeCell;

use super::Local;

const BYTES: usize = 256;

static INBOX: Local<UnsafeCell<[u8; BYTES]>> = Local::new(UnsafeCell::new([0; BYTES]));

#[inline(always)]
pub(super) fn start() -> *mut u8 {
    INBOX.get().cast()
}

pub fn announce() {
    // SAFETY: the inbox lives as long as the instance, and is borrowed only within a callback.
    unsafe { super::raw::set_inbox(start(), BYTES) }
}

/// Lends the first `len` bytes of the inbox to `read`. Their address is a constant, so reading needs no bounds check.
#[inline(always)]
pub fn read<T>(len: usize, read: impl FnOnce(&[u8]) -> T) -> T {
    // SAFETY: the inbox is written only between envelopes, and the next cannot come while `read` runs.
    read(&unsafe { &*INBOX.get() }[..len])
}
