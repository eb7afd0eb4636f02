//! The allocator: dlmalloc, as in the standard library, with two changes.
//!
//! The heap starts right after the module's data and grows in small steps, so a small actor touches no extra page for
//! its heap. Also, one freed block of each small size is cached, so that the next message reuses the last one's blocks
//! at the cost of a load and a store.

use std::alloc::{GlobalAlloc, Layout};
use std::arch::wasm32;
use std::cell::{Cell, UnsafeCell};
use std::ptr;

use dlmalloc::{Allocator, Dlmalloc};

use super::Local;

const PAGE: usize = 1 << 16;
const STEP: usize = 512;

/// Small blocks come in multiples of this size, and all have dlmalloc's own alignment.
const CLASS: usize = 32;
const CLASSES: usize = 16;
const ALIGNMENT: usize = 8;

unsafe extern "C" {
    /// The linker puts this at the end of the module's data.
    static __heap_base: u8;
}

/// The end of the heap, or zero before it has begun.
struct Break(Cell<usize>);

// SAFETY: each region that `alloc` returns is within the memory, after the module's data, and after
// every region before it. None is taken back.
unsafe impl Allocator for Break {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let start = self.0.get().max((&raw const __heap_base).addr().next_multiple_of(ALIGNMENT));
        let Some(end) = start.checked_add(size) else { return (ptr::null_mut(), 0, 0) };
        let lacking = end.div_ceil(PAGE).saturating_sub(wasm32::memory_size::<0>());
        if lacking > 0 && wasm32::memory_grow::<0>(lacking) == usize::MAX {
            return (ptr::null_mut(), 0, 0);
        }
        self.0.set(end);
        (ptr::with_exposed_provenance_mut(start), size, 0)
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        ptr::null_mut()
    }

    fn free_part(&self, _: *mut u8, _: usize, _: usize) -> bool {
        false
    }

    fn free(&self, _: *mut u8, _: usize) -> bool {
        false
    }

    fn can_release_part(&self, _: u32) -> bool {
        false
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        STEP
    }
}

static HEAP: Local<UnsafeCell<Dlmalloc<Break>>> = Local::new(UnsafeCell::new({
    let mut heap = Dlmalloc::new_with_allocator(Break(Cell::new(0)));
    assert!(heap.set_granularity(STEP));
    heap
}));

static KEPT: Local<[Cell<*mut u8>; CLASSES]> = Local::new([const { Cell::new(ptr::null_mut()) }; CLASSES]);

struct Heap;

#[global_allocator]
static GLOBAL: Heap = Heap;

/// The cache entry for blocks of this layout, or `None` if the layout is not small.
#[inline(always)]
fn kept(layout: Layout) -> Option<&'static Cell<*mut u8>> {
    KEPT.get(layout.size().wrapping_sub(1) / CLASS).filter(|_| layout.align() <= ALIGNMENT)
}

/// The size that is requested from dlmalloc for a block of `size` bytes.
#[inline(always)]
fn padded(size: usize) -> usize {
    size.next_multiple_of(CLASS)
}

#[inline(never)]
fn allocate(size: usize, align: usize) -> *mut u8 {
    // SAFETY: there is one thread, and dlmalloc does not call back into the allocator.
    unsafe { (*HEAP.get()).malloc(size, align) }
}

// SAFETY: every block comes from dlmalloc with its padded size. A kept block is free, and has the
// padded size and the alignment of every layout of its class.
unsafe impl GlobalAlloc for Heap {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match kept(layout) {
            Some(kept) if !kept.get().is_null() => kept.replace(ptr::null_mut()),
            _ => allocate(padded(layout.size()), layout.align()),
        }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match kept(layout) {
            Some(kept) if kept.get().is_null() => kept.set(block),
            // SAFETY: as in `allocate`, and the caller's block came from there.
            _ => unsafe { (*HEAP.get()).c_free(block) },
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as in `allocate`, and the caller's block came from there with this padded size.
        unsafe { (*HEAP.get()).realloc(block, padded(layout.size()), layout.align(), padded(size)) }
    }
}
