//! The node's monotonic clock. Every instant and duration inside the host is nanoseconds in a `u64`.

use std::sync::LazyLock;
use std::time::Instant;

use rustix::time::{ClockId, clock_gettime};

pub const MICROSECOND: u64 = 1_000;
pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

#[inline]
pub fn now() -> u64 {
    START.elapsed().as_nanos() as u64
}

/// The processor time that this thread has used. It costs a system call.
pub fn thread_time() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}
