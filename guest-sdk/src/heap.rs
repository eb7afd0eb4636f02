//! The allocator's bookkeeping. It works on addresses alone, so it needs no `unsafe`, and its tests run on any machine.
//!
//! The heap is a row of blocks that ends with an empty one. Each block begins with a word that has its size and two flags. A
//! free block is in the list for its size, and ends with its size again, so that the block after it can merge with it. Small
//! blocks are first kept as they are, in a cache for each size, so that a message reuses the last one's blocks.
//!
//! The heap starts right after the module's data and grows by just what it needs, so a small actor touches no extra page. The
//! host reads the lists, and leaves free blocks out of a hibernated actor.

use std::cell::Cell;

/// Every block's size is a multiple of this, and so is the address after its header.
const ALIGNMENT: usize = 16;
const HEADER: usize = 4;

const IS_FREE: usize = 1;
const FOLLOWS_FREE: usize = 2;

/// Where a block that is in a list has its neighbours' addresses. A cached block has only the first.
const NEXT: usize = 4;
const PREVIOUS: usize = 8;

/// Blocks of this many sizes are cached, and of each size this many.
const CACHES: usize = 32;
const CACHE_DEPTH: u8 = 64;
pub const MAX_CACHED: usize = CACHES * ALIGNMENT;

/// There are two lists for each power of two.
const BINS: usize = 2 * (32 - ALIGNMENT.ilog2() as usize);

/// How many blocks of nearly the right size are looked at before a larger one is split.
const MAX_TRIED: usize = 4;

/// No block is larger, and none ends later, so no sum wraps around.
const MAX_SIZE: usize = 0xff00_0000;

pub trait Memory {
    /// The first address that the heap may use.
    fn base(&self) -> usize;
    /// Makes all addresses below `end` valid, if it can.
    fn reach(&self, end: usize) -> bool;
    fn load(&self, address: usize) -> usize;
    fn store(&self, address: usize, word: usize);
}

/// The first three fields are the table of free lists that the top of `wit/actor.wit` describes.
#[repr(C)]
pub struct Heap<M> {
    lists: usize,
    caches: [Cell<usize>; CACHES],
    bins: [Cell<usize>; BINS],
    /// A bit for each bin that is not empty.
    filled: Cell<u64>,
    cached: [Cell<u8>; CACHES],
    /// The address of the empty block, or zero before the heap has begun.
    end: Cell<usize>,
    memory: M,
}

#[inline(always)]
fn block_size(bytes: usize) -> usize {
    (bytes + HEADER).next_multiple_of(ALIGNMENT)
}

#[inline(always)]
fn cache_of(bytes: usize) -> usize {
    (bytes + HEADER - 1) / ALIGNMENT
}

fn bin_of(size: usize) -> usize {
    let power = size.ilog2() as usize;
    2 * (power - ALIGNMENT.ilog2() as usize) + (size >> (power - 1) & 1)
}

/// The ways in. Sizes and alignments are those of a valid `Layout`, and the address zero means a failure.
impl<M: Memory> Heap<M> {
    pub const fn new(memory: M) -> Self {
        Self {
            lists: CACHES + BINS,
            caches: [const { Cell::new(0) }; _],
            bins: [const { Cell::new(0) }; _],
            filled: Cell::new(0),
            cached: [const { Cell::new(0) }; _],
            end: Cell::new(0),
            memory,
        }
    }

    #[inline(always)]
    pub fn allocate(&self, bytes: usize, align: usize) -> usize {
        let cache = cache_of(bytes);
        match self.caches.get(cache).map(Cell::get) {
            Some(block @ 1..) if align <= ALIGNMENT => {
                self.caches[cache].set(self.memory.load(block + NEXT));
                self.cached[cache].update(|count| count - 1);
                block + HEADER
            }
            _ => self.allocate_uncached(block_size(bytes), align),
        }
    }

    #[inline(always)]
    pub fn free(&self, address: usize, bytes: usize) {
        let (block, cache) = (address - HEADER, cache_of(bytes));
        match self.cached.get(cache) {
            Some(count) if count.get() < CACHE_DEPTH => {
                count.update(|count| count + 1);
                self.memory.store(block + NEXT, self.caches[cache].replace(block));
            }
            _ => self.release(block),
        }
    }

    /// Returns whether the block now has room for `bytes`, without having moved.
    pub fn resize(&self, address: usize, bytes: usize) -> bool {
        let (block, wanted) = (address - HEADER, block_size(bytes));
        let next = block + self.size(block);
        let spare = if self.memory.load(next) & IS_FREE == 0 { 0 } else { self.size(next) };
        if let Some(lacking @ 1..) = wanted.checked_sub(self.size(block) + spare) {
            // A hole that fits comes before a larger memory, which would never shrink again.
            let is_last = next + spare == self.end.get();
            if !is_last || self.find(wanted, MAX_TRIED).is_some() || self.extend(spare + lacking).is_none() {
                return false;
            }
        }
        if wanted > self.size(block) {
            self.take(next);
            self.memory.store(block, self.memory.load(block) + self.size(next));
        }
        self.cut(block, wanted);
        true
    }

    #[inline(never)]
    fn allocate_uncached(&self, size: usize, align: usize) -> usize {
        let Some(padded) = size.checked_add(align.saturating_sub(ALIGNMENT)).filter(|&size| size <= MAX_SIZE) else {
            return 0;
        };
        let Some(mut block) = self.find(padded, MAX_TRIED).or_else(|| self.make_room(padded)) else { return 0 };
        self.take(block);
        if let lead @ 1.. = (block + HEADER).wrapping_neg() & (align - 1) {
            self.memory.store(block + lead, self.size(block) - lead);
            self.memory.store(block, lead);
            self.release(block);
            block += lead;
        }
        self.cut(block, size);
        block + HEADER
    }

    /// Cached blocks can keep large free ones apart, so they go before the heap grows for a large block, or fails to grow.
    fn make_room(&self, size: usize) -> Option<usize> {
        let after_flush = |tries| {
            for (cache, count) in self.caches.iter().zip(&self.cached) {
                while let block @ 1.. = cache.get() {
                    cache.set(self.memory.load(block + NEXT));
                    self.release(block);
                }
                count.set(0);
            }
            self.find(size, tries)
        };
        let found = if size > MAX_CACHED { after_flush(MAX_TRIED) } else { None };
        found.or_else(|| self.extend(size)).or_else(|| after_flush(usize::MAX))
    }

    /// A free block of at least this size.
    #[inline]
    fn find(&self, size: usize, tries: usize) -> Option<usize> {
        let bin = bin_of(size);
        let mut block = self.bins[bin].get();
        for _ in 0..tries {
            if block == 0 {
                break;
            } else if self.size(block) >= size {
                return Some(block);
            }
            block = self.memory.load(block + NEXT);
        }
        self.bins.get((self.filled.get() & u64::MAX << (bin + 1)).trailing_zeros() as usize).map(Cell::get)
    }

    /// Grows the heap until it ends with a free block of this size, and returns that block.
    fn extend(&self, size: usize) -> Option<usize> {
        if self.end.get() == 0 {
            let first = (self.memory.base() + HEADER).next_multiple_of(ALIGNMENT) - HEADER;
            self.memory.reach(first + HEADER).then(|| self.memory.store(first, 0))?;
            self.end.set(first);
        }
        let (old_end, header) = (self.end.get(), self.memory.load(self.end.get()));
        let last = old_end - if header & FOLLOWS_FREE == 0 { 0 } else { self.memory.load(old_end - HEADER) };
        let end = last.checked_add(size).filter(|&end| end <= MAX_SIZE && self.memory.reach(end + HEADER))?;
        if end > old_end {
            self.memory.store(end, 0);
            self.memory.store(old_end, (end - old_end) | header);
            self.end.set(end);
            self.release(old_end);
        }
        Some(last)
    }

    #[inline(always)]
    fn size(&self, block: usize) -> usize {
        self.memory.load(block) & !(ALIGNMENT - 1)
    }

    /// Marks a free block as used.
    #[inline]
    fn take(&self, block: usize) {
        let size = self.unlink(block);
        self.memory.store(block, size);
        self.memory.store(block + size, self.memory.load(block + size) & !FOLLOWS_FREE);
    }

    /// Frees all of a used block but its first `size` bytes.
    #[inline]
    fn cut(&self, block: usize, size: usize) {
        if let rest @ 1.. = self.size(block) - size {
            self.memory.store(block, self.memory.load(block) - rest);
            self.memory.store(block + size, rest);
            self.release(block + size);
        }
    }

    /// Marks a used block as free, and merges it with its free neighbours.
    #[inline(never)]
    fn release(&self, mut block: usize) {
        let mut end = block + self.size(block);
        if self.memory.load(end) & IS_FREE != 0 {
            end += self.unlink(end);
        }
        if self.memory.load(block) & FOLLOWS_FREE != 0 {
            block -= self.unlink(block - self.memory.load(block - HEADER));
        }
        let (size, bin) = (end - block, bin_of(end - block));
        let next = self.bins[bin].replace(block);
        self.memory.store(block, size | IS_FREE);
        self.memory.store(block + NEXT, next);
        self.memory.store(block + PREVIOUS, 0);
        self.memory.store(end - HEADER, size);
        self.memory.store(end, self.memory.load(end) | FOLLOWS_FREE);
        if next != 0 {
            self.memory.store(next + PREVIOUS, block);
        }
        self.filled.update(|bits| bits | 1 << bin);
    }

    /// Takes a free block out of its list, and returns its size.
    #[inline(always)]
    fn unlink(&self, block: usize) -> usize {
        let (size, next, previous) =
            (self.size(block), self.memory.load(block + NEXT), self.memory.load(block + PREVIOUS));
        if next != 0 {
            self.memory.store(next + PREVIOUS, previous);
        }
        if previous != 0 {
            self.memory.store(previous + NEXT, next);
        } else {
            let bin = bin_of(size);
            self.bins[bin].set(next);
            self.filled.update(|bits| bits & !(u64::from(next == 0) << bin));
        }
        size
    }
}

#[cfg(test)]
mod tests;
