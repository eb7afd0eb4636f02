//! Which pages of a memory have ever been touched. The others are zeros, and reading them to find that
//! out would cost a fault each.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

/// The unit in which memories are compared. The system's pages are this size or a multiple.
pub const PAGE: usize = 4096;

/// The bits of a page map entry which say that the page is in memory or in swap.
const EXISTS: u64 = 0b11 << 62;

static PAGE_MAP: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/self/pagemap").ok());

/// The index and bytes of each page that may hold anything but zeros, or that `also` selects. Without a page map, this
/// yields every page.
pub fn touched(memory: &[u8], also: impl Fn(usize) -> bool) -> impl Iterator<Item = (usize, &[u8; PAGE])> {
    let (start, system_page) = (memory.as_ptr().addr(), rustix::param::page_size());
    let mut entries = vec![[0; 8]; memory.len().div_ceil(system_page)];
    let read = |map: &File| map.read_exact_at(entries.as_flattened_mut(), (start / system_page * 8) as u64).is_ok();
    let is_known = start.is_multiple_of(system_page) && PAGE_MAP.as_ref().is_some_and(read);
    let exists = move |index| !is_known || u64::from_ne_bytes(entries[index * PAGE / system_page]) & EXISTS != 0;
    memory.as_chunks().0.iter().enumerate().filter(move |&(index, _)| exists(index) || also(index))
}
