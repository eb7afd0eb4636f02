//! A byte buffer whose pages go back to the system as soon as it is done with them.
//!
//! The allocator keeps freed memory for later use. That is of no help to an actor that wakes, whose bytes move from the
//! heap to the arena: the node would hold them twice.

#![allow(unsafe_code)]

use std::ops::{Deref, Range};

use rustix::mm::{Advice, madvise};

/// Fewer bytes than this are not worth a system call.
const MIN_RELEASED: usize = 16 << 10;

#[derive(Default)]
pub struct Blob(Box<[u8]>);

impl Blob {
    /// Returns `None` if the heap has no space for the bytes of all `parts`.
    pub fn join(parts: &[impl Deref<Target = [u8]>]) -> Option<Self> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(parts.iter().map(|part| part.len()).sum()).ok()?;
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        Some(bytes.into())
    }

    /// Gives back the whole pages within `range`. The contents of that range are unspecified afterwards.
    pub fn release(&mut self, range: Range<usize>) {
        let bytes = &mut self.0[range];
        if bytes.len() < MIN_RELEASED {
            return;
        }
        let page = rustix::param::page_size();
        let unaligned = bytes.as_ptr().align_offset(page).min(bytes.len());
        let aligned = &mut bytes[unaligned..];
        // SAFETY: these pages lie within a slice that is borrowed mutably, and any bytes are valid in it.
        _ = unsafe { madvise(aligned.as_mut_ptr().cast(), aligned.len() / page * page, Advice::LinuxDontNeed) };
    }
}

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

impl Deref for Blob {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Blob {
    fn drop(&mut self) {
        self.release(0..self.len());
    }
}

#[test]
fn releasing_a_range_keeps_the_bytes_around_it() {
    let mut blob = Blob::from(vec![7; 1 << 20]);
    blob.release(1000..500_000);
    assert!(blob[..1000].iter().chain(&blob[500_000..]).all(|&byte| byte == 7));
    assert_eq!(blob[250_000], 0);
}
