//! Linear memories, carved out of a few large mappings. A mapping for each would stop at the kernel's
//! limit of about 65,000.
//!
//! Neighbours touch, so compiled code must check every access: the creator refuses any setting under
//! which it might not. A slot that is handed out reads as zeros.

#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous};
use wasmtime::{LinearMemory, MemoryCreator, MemoryType};

use super::nursery::Nursery;
use super::pages::{PAGE, touched};

/// Each class of slot is four times the last, up to the 4 GiB that a guest can address.
const SMALLEST_SLOT: usize = 256 << 10;
const CLASSES: usize = 8;
const SMALLEST_MAPPING: usize = 1 << 30;

const TRIMMED_AT_ONCE: usize = 1024;

/// A module whose data is spread wider than this gets no pages ahead of time.
const MOST_PREPARED: usize = 64 << 10;

/// Its mappings last as long as the process.
#[derive(Clone, Default)]
pub struct Arena(Arc<Slots>);

#[derive(Default)]
struct Slots {
    /// For each class, their addresses.
    free: [Mutex<Vec<usize>>; CLASSES],
    nursery: Nursery,
}

struct Slot {
    arena: Arena,
    start: usize,
    class: usize,
    /// The part that the guest may touch. The rest is still zeros.
    len: usize,
}

fn capacity(class: usize) -> usize {
    SMALLEST_SLOT << (2 * class)
}

impl Arena {
    fn take(&self, len: usize) -> io::Result<Slot> {
        let class = (0..CLASSES).find(|&class| len <= capacity(class)).ok_or(io::ErrorKind::OutOfMemory)?;
        let prepared = if class == 0 { self.0.nursery.take() } else { None };
        Ok(Slot { arena: self.clone(), start: prepared.map_or_else(|| self.take_free(class), Ok)?, class, len })
    }

    /// An instance has been made whose data is in these bytes.
    pub fn expect_more(&self, data: Range<usize>) {
        if data.end <= SMALLEST_SLOT && (1..=MOST_PREPARED).contains(&data.len()) {
            self.0.nursery.expect_more(data);
        }
    }

    pub fn prepare_slots(&self) -> ! {
        self.0.nursery.fill(|data| {
            let (slot, skew) = (self.take_free(0).ok()?, data.start % rustix::param::page_size());
            let start = ptr::with_exposed_provenance_mut(slot + data.start - skew);
            // SAFETY: this advice changes no contents. A kernel that lacks it says no.
            _ = unsafe { madvise(start, skew + data.len(), Advice::LinuxPopulateWrite) };
            Some(slot)
        })
    }

    fn take_free(&self, class: usize) -> io::Result<usize> {
        let mut free = self.0.free[class].lock();
        loop {
            if let Some(start) = free.pop() {
                return Ok(start);
            }
            let size = capacity(class).max(SMALLEST_MAPPING);
            let start = map(size)?;
            free.extend((start..start + size).step_by(capacity(class)).rev());
        }
    }

    /// Gives back what instances that are gone have left behind: the page tables of their slots, and the
    /// C library's free heap.
    pub fn trim(&self) {
        for (class, free) in self.0.free.iter().enumerate() {
            // The slots that are next in turn stay, so nobody need map more meanwhile.
            let mut spare: Vec<_> = {
                let mut free = free.lock();
                let count = free.len().saturating_sub(SMALLEST_MAPPING / capacity(class));
                free.drain(..count).collect()
            };
            spare.sort_unstable();
            for row in spare.chunk_by(|a, b| a + capacity(class) == *b).flat_map(|row| row.chunks(TRIMMED_AT_ONCE)) {
                let start = ptr::with_exposed_provenance_mut(row[0]);
                // SAFETY: these slots are free, out of the list and all zeros, which they stay.
                _ = unsafe { madvise(start, row.len() * capacity(class), Advice::LinuxDontNeed) };
            }
            free.lock().splice(..0, spare.into_iter().rev());
        }
        #[cfg(target_env = "gnu")]
        malloc_trim(0);
    }
}

#[cfg(target_env = "gnu")]
unsafe extern "C" {
    safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
}

fn map(size: usize) -> io::Result<usize> {
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: a new mapping at a place of the kernel's choosing overlaps nothing.
    let start = unsafe { mmap_anonymous(ptr::null_mut(), size, access, flags) }?;
    // A huge page would make eight small memories wholly resident. A kernel without them says no.
    // SAFETY: this advice changes no contents.
    _ = unsafe { madvise(start, size, Advice::LinuxNoHugepage) };
    Ok(start.expose_provenance())
}

impl Slot {
    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the slot is mapped, and is this value's alone. Wasmtime does not touch a memory while
        // it asks it to grow.
        unsafe { std::slice::from_raw_parts_mut(self.as_ptr(), self.len) }
    }
}

// SAFETY: the `len` bytes at `start` are readable and writable, overlap no other slot, and stay where
// they are until a growth passes the capacity. Bytes that a growth adds are zeros.
unsafe impl LinearMemory for Slot {
    fn byte_size(&self) -> usize {
        self.len
    }

    fn byte_capacity(&self) -> usize {
        capacity(self.class)
    }

    fn grow_to(&mut self, len: usize) -> wasmtime::Result<()> {
        if len <= self.byte_capacity() {
            self.len = len;
            return Ok(());
        }
        let mut larger = self.arena.take(len)?;
        for (index, page) in touched(self.bytes(), |_| false).filter(|(_, page)| **page != [0; PAGE]) {
            larger.bytes().as_chunks_mut().0[index] = *page;
        }
        *self = larger;
        Ok(())
    }

    fn as_ptr(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.start)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // SAFETY: nothing uses the slot any more. Its pages go back to the system, and read as zeros.
        if unsafe { madvise(self.as_ptr().cast(), self.len, Advice::LinuxDontNeed) }.is_err() {
            self.bytes().fill(0);
        }
        self.arena.0.free[self.class].lock().push(self.start);
    }
}

// SAFETY: memories are zeroed, and as long as was asked. Requests for a reservation or a guard, which
// compiled code would rely on, are refused.
unsafe impl MemoryCreator for Arena {
    fn new_memory(
        &self,
        _ty: MemoryType,
        minimum: usize,
        _maximum: Option<usize>,
        reservation: Option<usize>,
        guard: usize,
    ) -> Result<Box<dyn LinearMemory>, String> {
        if reservation.unwrap_or(0) > 0 || guard > 0 {
            return Err("the arena has no guard pages, so the engine must check every access".into());
        }
        Ok(Box::new(self.take(minimum).map_err(|error| format!("cannot map memory: {error}"))?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_that_could_skip_a_check_is_refused() {
        let create =
            |reservation, guard| Arena::default().new_memory(MemoryType::new(1, None), 0, None, reservation, guard);
        assert!(create(Some(0), 0).is_ok() && create(Some(1 << 16), 0).is_err() && create(Some(0), 4096).is_err());
    }

    #[test]
    fn a_reused_slot_reads_as_zeros_and_a_moved_memory_keeps_its_bytes() {
        let arena = Arena::default();
        let mut slot = arena.take(SMALLEST_SLOT).unwrap();
        let start = slot.start;
        slot.bytes()[PAGE + 1..].fill(7);
        let before = slot.bytes().to_vec();
        slot.grow_to(2 * SMALLEST_SLOT).unwrap();
        assert!(*slot.bytes() == [before, vec![0; SMALLEST_SLOT]].concat());
        let mut reused = arena.take(SMALLEST_SLOT).unwrap();
        assert!(reused.start == start && reused.bytes().iter().all(|&byte| byte == 0));
    }
}
