//! Linear memories, carved out of a few large mappings. One mapping for each memory would hit the kernel's limit of
//! about 65,000 mappings.
//!
//! Regions have no guard pages between them, so compiled code must check every access. The memory creator refuses any
//! setting under which it might not. A region that is handed out reads as zeros.

#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytesize::ByteSize;
use parking_lot::Mutex;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};
use wasmtime::{LinearMemory, MemoryCreator, MemoryType};

use super::pages::{PAGE, touched};
use super::prefault::PrefaultPool;
use crate::system;

/// The smallest region. Each size class is four times the last, up to the 4 GiB that a guest can address.
const MIN_REGION: usize = 256 << 10;
const CLASSES: usize = 8;

/// The arena grows by this much at a time, or by the smaller step where `ulimit` makes address space scarce.
const STEP: usize = 1 << 30;
const SMALL_STEP: usize = 8 << 20;

const TRIMMED_AT_ONCE: usize = 1024;

/// A module whose data is spread wider than this gets no prefaulted regions.
const MAX_PREFAULTED: usize = 64 << 10;

/// The allocator of regions. Its mappings last as long as the process, unless address space runs out.
#[derive(Clone, Default)]
pub struct Arena(Arc<Regions>);

#[derive(Default)]
struct Regions {
    /// The start addresses of the free regions, for each size class.
    free: [Mutex<Vec<usize>>; CLASSES],
    prefaulted: PrefaultPool,
    /// `mapped` is the arena's address space in bytes, and `share` is the most that it may have under `ulimit`.
    mapped: AtomicUsize,
    share: OnceLock<usize>,
}

struct Region {
    arena: Arena,
    start: usize,
    class: usize,
    /// The length of the part that the guest may touch. The rest is still zeros.
    len: usize,
}

fn capacity(class: usize) -> usize {
    MIN_REGION << (2 * class)
}

impl Arena {
    fn take(&self, len: usize) -> io::Result<Region> {
        let class = (0..CLASSES).find(|&class| len <= capacity(class)).ok_or(io::ErrorKind::OutOfMemory)?;
        let prepared = if class == 0 { self.0.prefaulted.take() } else { None };
        let start = prepared.map_or_else(|| self.take_free(class), Ok).or_else(|_| {
            self.unmap_free();
            self.take_free(class)
        });
        Ok(Region { arena: self.clone(), start: start.map_err(explain)?, class, len })
    }

    /// Gives up the address space of all free regions, so that another class can have it.
    fn unmap_free(&self) {
        for (class, free) in self.0.free.iter().enumerate() {
            // SAFETY: the region is free, so nothing points into it, and it leaves the list.
            let unmap = |start| unsafe { munmap(ptr::with_exposed_provenance_mut(start), capacity(class)) };
            let unmapped = free.lock().extract_if(.., |start| unmap(*start).is_ok()).count();
            self.0.mapped.fetch_sub(unmapped * capacity(class), Relaxed);
        }
    }

    /// Asks for prefaulted regions, after making an instance whose data lies in the range `data`.
    pub fn expect_more(&self, data: Range<usize>) {
        if data.end <= MIN_REGION && (1..=MAX_PREFAULTED).contains(&data.len()) {
            self.0.prefaulted.expect_more(data);
        }
    }

    pub fn prefault(&self) -> ! {
        self.0.prefaulted.fill(|data| {
            let (region, skew) = (self.take_free(0).ok()?, data.start % rustix::param::page_size());
            let start = ptr::with_exposed_provenance_mut(region + data.start - skew);
            // SAFETY: this advice changes no contents. A kernel that lacks it returns an error.
            _ = unsafe { madvise(start, skew + data.len(), Advice::LinuxPopulateWrite) };
            Some(region)
        })
    }

    fn take_free(&self, class: usize) -> io::Result<usize> {
        let mut free = self.0.free[class].lock();
        loop {
            if let Some(start) = free.pop() {
                return Ok(start);
            }
            let limit = system::address_space_limit();
            let size = capacity(class).max(if limit.is_some() { SMALL_STEP } else { STEP });
            if limit.is_some_and(|limit| !self.may_map(size, limit)) {
                return Err(io::ErrorKind::OutOfMemory.into());
            }
            let start = map(size)?;
            self.0.mapped.fetch_add(size, Relaxed);
            free.extend((start..start + size).step_by(capacity(class)).rev());
        }
    }

    /// Whether the arena may map `size` more bytes. Under `ulimit`, the node aborts if its heap cannot grow. Mail and
    /// hibernated actors can take a quarter of `limit` on the heap. So of the address space that was free at first, the
    /// arena leaves that quarter and an eighth more.
    fn may_map(&self, size: usize, limit: usize) -> bool {
        let free = system::free_address_space().unwrap_or(usize::MAX);
        let share = *self.0.share.get_or_init(|| free.saturating_sub(limit / 8 * 3));
        self.0.mapped.load(Relaxed) + size <= share && free >= size + limit / 16
    }

    /// Gives back what dropped instances have left behind: the page tables of their regions, and the C library's free
    /// heap.
    pub fn trim(&self) {
        for (class, free) in self.0.free.iter().enumerate() {
            // The regions that will be used next stay in the list, so that no thread has to map more meanwhile.
            let mut spare: Vec<_> = {
                let mut free = free.lock();
                let count = free.len().saturating_sub(STEP / capacity(class));
                free.drain(..count).collect()
            };
            spare.sort_unstable();
            for row in spare.chunk_by(|a, b| a + capacity(class) == *b).flat_map(|row| row.chunks(TRIMMED_AT_ONCE)) {
                let start = ptr::with_exposed_provenance_mut(row[0]);
                // SAFETY: these regions are free, out of the list and all zeros, which they stay.
                _ = unsafe { madvise(start, row.len() * capacity(class), Advice::LinuxDontNeed) };
            }
            free.lock().splice(..0, spare.into_iter().rev());
        }
        #[cfg(target_env = "gnu")]
        // SAFETY: this only returns memory that the C library holds free.
        unsafe {
            libc::malloc_trim(0)
        };
    }
}

/// The C library reserves 64 MiB of address space for each thread's heap, which under `ulimit -v` would leave none
/// for actors. Call this before any thread starts.
pub fn limit_heap_reservations() {
    #[cfg(target_env = "gnu")]
    if let Some(limit) = system::address_space_limit() {
        // SAFETY: this only sets a number in the C library. A heap for each GiB takes a sixteenth of the limit.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, (limit >> 30).clamp(1, 64) as libc::c_int) };
    }
}

/// Describes a failure to map memory as the node's fault, since the guest has kept to its limits.
fn explain(error: io::Error) -> io::Error {
    io::Error::other(match system::address_space_limit() {
        Some(limit) => {
            format!("the node has used up its address space: raise `ulimit -v` or `-d` ({})", ByteSize(limit as u64))
        }
        None => format!("the node cannot map more memory: {error}"),
    })
}

fn map(size: usize) -> io::Result<usize> {
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: a new mapping at a place of the kernel's choosing overlaps nothing.
    let start = unsafe { mmap_anonymous(ptr::null_mut(), size, access, flags) }?;
    // A huge page would make eight small memories wholly resident. A kernel without them returns an error.
    // SAFETY: this advice changes no contents.
    _ = unsafe { madvise(start, size, Advice::LinuxNoHugepage) };
    Ok(start.expose_provenance())
}

impl Region {
    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the region is mapped, and is this value's alone. Wasmtime does not touch a memory while
        // it asks it to grow.
        unsafe { std::slice::from_raw_parts_mut(self.as_ptr(), self.len) }
    }
}

// SAFETY: the `len` bytes at `start` are readable and writable, overlap no other region, and stay where
// they are until a growth passes the capacity. Bytes that a growth adds are zeros.
unsafe impl LinearMemory for Region {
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
        // A page of data that the guest has zeroed is copied too, so that it still counts as touched.
        for index in touched(self.bytes()) {
            larger.bytes().as_chunks_mut::<PAGE>().0[index] = self.bytes().as_chunks().0[index];
        }
        *self = larger;
        Ok(())
    }

    fn as_ptr(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.start)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: nothing uses the region any more. Its pages go back to the system, and read as zeros.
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
        Ok(Box::new(self.take(minimum).map_err(|error| error.to_string())?))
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
    fn a_reused_region_reads_as_zeros_and_a_moved_memory_keeps_its_bytes() {
        let arena = Arena::default();
        let mut region = arena.take(MIN_REGION).unwrap();
        let start = region.start;
        region.bytes()[PAGE + 1..].fill(7);
        let before = region.bytes().to_vec();
        region.grow_to(2 * MIN_REGION).unwrap();
        assert!(*region.bytes() == [before, vec![0; MIN_REGION]].concat());
        let mut reused = arena.take(MIN_REGION).unwrap();
        assert!(reused.start == start && reused.bytes().iter().all(|&byte| byte == 0));
    }
}
