//! Which pages of a memory can differ from those that the kernel began it with. The others are zeros or a part of a mapped
//! image, and reading them to find that out would cost a fault each.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

/// The unit in which memories are compared. The system's pages are this size or a multiple.
pub const PAGE: usize = 4096;

/// The unit in which memories grow.
pub const WASM_PAGE: usize = 1 << 16;

/// The bits of a page map entry which say that the page is in memory or in swap.
const EXISTS: u64 = 0b11 << 62;

/// The bit which says that the page is still a file's. A write would have replaced it with a copy.
const IS_FILE: u64 = 1 << 61;

static PAGE_MAP: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/self/pagemap").ok());

/// The index of each page that may have been written, in rising order. Without a page map, these are all pages.
pub fn touched(memory: &[u8]) -> Vec<usize> {
    let (start, system_page) = (memory.as_ptr().addr(), rustix::param::page_size());
    let mut entries = vec![[0; 8]; memory.len().div_ceil(system_page)];
    let read = |map: &File| map.read_exact_at(entries.as_flattened_mut(), (start / system_page * 8) as u64).is_ok();
    if !(start.is_multiple_of(system_page) && PAGE_MAP.as_ref().is_some_and(read)) {
        return (0..memory.len() / PAGE).collect();
    }
    let (mut pages, in_each) = (Vec::with_capacity(16), system_page / PAGE);
    for (index, entry) in entries.into_iter().map(u64::from_ne_bytes).enumerate() {
        if entry & EXISTS != 0 && entry & IS_FILE == 0 {
            pages.extend(index * in_each..((index + 1) * in_each).min(memory.len() / PAGE));
        }
    }
    pages
}
