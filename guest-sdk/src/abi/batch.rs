//! The buffer of `handle-batch`. The host may write to it during the callback, so it is never borrowed.

use std::cell::Cell;

use super::{Local, inbox};

#[repr(C, packed)]
struct Record {
    source: u64,
    format: u32,
    len: u32,
    body: [u64; 4],
}

/// A number that may be unaligned.
#[repr(C, packed)]
pub struct Word(u32);

static IS_OVER: Local<Cell<bool>> = Local::new(Cell::new(false));

/// Ends the batch after this message, and leaves the rest to the host: they must wait, or a kill or signal may have to
/// overtake them.
#[inline(always)]
pub fn end() {
    IS_OVER.set(true);
}

/// Gives `handle` the source, format and length of each message. The body is in the inbox.
///
/// # Safety
///
/// The host has just passed `batch` to `handle-batch`.
#[inline(always)]
pub unsafe fn each(batch: *mut Word, mut handle: impl FnMut(u64, u32, usize)) {
    IS_OVER.set(false);
    let mut begun = 0;
    // SAFETY: the buffer has two words and then `count` records.
    while !IS_OVER.get() && begun < unsafe { batch.add(1).read_volatile().0 } {
        // SAFETY: as above. The inbox is longer than a body, and nothing borrows it between two messages.
        let Record { source, format, len, .. } = unsafe {
            let record = batch.add(2).cast::<Record>().add(begun as usize).read();
            inbox::start().cast::<[u64; 4]>().write_unaligned(record.body);
            begun += 1;
            batch.write_volatile(Word(begun));
            record
        };
        handle(source, format, len as usize);
    }
}
