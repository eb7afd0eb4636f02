//! The parts of a memory that hold nothing between two callbacks, which a snapshot therefore leaves out. The top of
//! `wit/actor.wit` has the rules. A guest that lies here loses its own data, and nothing else.

use std::ops::Range;

/// The global with the address of the guest's free lists.
pub const FREE_LISTS_EXPORT: &str = "waspnest:free-lists";

/// An allocator may keep this much of its own at each end of a free block.
const KEPT: usize = 16;

/// These bound the time that a walk takes, even around a cycle.
const MAX_LISTS: usize = 256;
const MAX_BLOCKS: usize = 1 << 18;
const BYTES_FOR_A_BLOCK: usize = 64;

/// The free blocks and `others`, sorted by their starts. They can overlap, and reach past the memory's end.
pub fn ranges(memory: &[u8], free_lists: Option<u32>, others: [Range<usize>; 2]) -> Vec<Range<usize>> {
    let word = |at: usize| memory.get(at..)?.first_chunk().map(|&word| u32::from_le_bytes(word) as usize);
    let (mut ranges, mut left) = (Vec::with_capacity(16), MAX_BLOCKS.min(memory.len() / BYTES_FOR_A_BLOCK));
    let table = free_lists.and_then(|table| memory.get(table as usize..)).unwrap_or_default().as_chunks().0;
    let heads =
        table.split_first().and_then(|(&count, heads)| heads.get(..MAX_LISTS.min(u32::from_le_bytes(count) as usize)));
    // The last lists have the largest blocks, so those are found before the walk is cut short.
    for &head in heads.unwrap_or_default().iter().rev().filter(|&&head| head != [0; 4]) {
        let mut next = Some(u32::from_le_bytes(head) as usize);
        while let (Some(block @ 1..), 1..) = (next, left) {
            ranges.extend(word(block).map(|size| block + KEPT..(block + (size & !7)).saturating_sub(KEPT)));
            (next, left) = (word(block + 4), left - 1);
        }
    }
    ranges.extend(others);
    ranges.retain(|range| !range.is_empty());
    ranges.sort_unstable_by_key(|range| range.start);
    ranges
}

#[test]
fn free_blocks_are_found_and_a_wild_list_ends() {
    let found = |words: &[(usize, u32)]| {
        let mut memory = vec![0; 4096];
        words.iter().for_each(|&(at, word)| memory[at..at + 4].copy_from_slice(&word.to_le_bytes()));
        ranges(&memory, Some(100), [0..8, 0..0])
    };
    let lists = [(100, 2), (104, 1000), (1000, 16), (108, 3000), (3000, 803), (3004, 200), (200, 64)];
    assert_eq!(found(&lists), [0..8, 216..248, 3016..3784]);
    assert_eq!(found(&[(100, u32::MAX), (104, u32::MAX), (108, 4094)]).len(), 1);
    assert_eq!(found(&[(100, 1), (104, 200), (200, 64), (204, 200)]).len(), 1 + 4096 / BYTES_FOR_A_BLOCK);
}
