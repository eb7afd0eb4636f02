//! The one socket query for which no crate that we use has a safe function.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::AsFd;

use rustix::ioctl::{Getter, Opcode, ioctl};

const SIOCOUTQ: Opcode = 0x5411;

/// How much of what was written the peer has yet to acknowledge. The end of output counts as a byte.
pub fn unsent(stream: impl AsFd) -> usize {
    // SAFETY: on a socket, this request writes one `int`.
    unsafe { ioctl(stream, Getter::<SIOCOUTQ, c_int>::new()) }.map_or(0, |bytes| bytes as usize)
}
