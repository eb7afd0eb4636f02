//! Makes the SDK's [`Heap`] the global allocator, over the module's own memory.

use std::alloc::{GlobalAlloc, Layout};
use std::arch::wasm32;
use std::ptr;

use super::Local;
use crate::heap::{Heap, Memory};

const PAGE: usize = 1 << 16;

unsafe extern "C" {
    /// The linker puts this at the end of the module's data.
    static __heap_base: u8;
}

/// Only `HEAP` has one of these, and it reads and writes only aligned words of its own, below an end that it has reached.
struct Linear;

impl Memory for Linear {
    fn base(&self) -> usize {
        (&raw const __heap_base).addr()
    }

    fn reach(&self, end: usize) -> bool {
        let lacking = end.div_ceil(PAGE).saturating_sub(wasm32::memory_size::<0>());
        lacking == 0 || wasm32::memory_grow::<0>(lacking) != usize::MAX
    }

    #[inline(always)]
    fn load(&self, address: usize) -> usize {
        // SAFETY: see `Linear`.
        unsafe { ptr::with_exposed_provenance::<usize>(address).read() }
    }

    #[inline(always)]
    fn store(&self, address: usize, word: usize) {
        // SAFETY: see `Linear`.
        unsafe { ptr::with_exposed_provenance_mut::<usize>(address).write(word) }
    }
}

/// A static is exported as a global that holds its address.
#[unsafe(export_name = "waspnest:free-lists")]
static HEAP: Local<Heap<Linear>> = Local::new(Heap::new(Linear));

struct Global;

#[global_allocator]
static GLOBAL: Global = Global;

// SAFETY: the heap gives out blocks of the layout's size and alignment that overlap no other, and there is one thread.
unsafe impl GlobalAlloc for Global {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ptr::with_exposed_provenance_mut(HEAP.allocate(layout.size(), layout.align()))
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HEAP.free(block.expose_provenance(), layout.size());
    }

    #[inline(never)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // A small block is quicker to copy than to cut and merge, and then goes back to its cache.
        if size > crate::heap::MAX_CACHED && HEAP.resize(block.expose_provenance(), size) {
            return ptr::with_exposed_provenance_mut(block.addr());
        }
        let moved = ptr::with_exposed_provenance_mut::<u8>(HEAP.allocate(size, layout.align()));
        if !moved.is_null() {
            // SAFETY: the caller owns the old block, the new one is apart from it, and both have this many bytes.
            unsafe { moved.copy_from_nonoverlapping(block, size.min(layout.size())) };
            HEAP.free(block.expose_provenance(), layout.size());
        }
        moved
    }
}
