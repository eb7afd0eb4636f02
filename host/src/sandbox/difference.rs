//! How a memory differs from its module's pristine one.
//!
//! A difference is a sequence of runs. Each run is the number of words to skip and the number to copy, as little-endian
//! `u16`s, and then those words. Checkpoints hold differences, so this format never changes.

use std::ops::Range;

use super::blob::Blob;
use super::pages::PAGE;

const WORD: usize = 4;

/// Pages are compared in lines of this size, most of which are unchanged.
const LINE: usize = PAGE / u64::BITS as usize;

/// A difference is handed over in parts of about this size.
const PART_BYTES: usize = 256 << 10;

/// The pages of a new instance's memory that are not all zeros.
pub struct Pristine {
    /// The index of each page, in rising order.
    indexes: Vec<usize>,
    pages: Blob,
}

/// The pages in which a memory differs from the pristine one.
pub struct Changes {
    /// Their indexes in rising order, each with a bit for every line that differs.
    pages: Vec<(usize, u64)>,
    /// How many pages the memory has of its own, changed or not.
    pub resident: usize,
}

impl Pristine {
    /// `indexes` has at least the pages that are not all zeros, in rising order.
    pub fn of(memory: &[u8], mut indexes: Vec<usize>) -> Self {
        let (pages, _) = memory.as_chunks::<PAGE>();
        indexes.retain(|&index| pages[index] != [0; PAGE]);
        Self { pages: indexes.iter().map(|&index| pages[index]).collect::<Vec<_>>().into_flattened().into(), indexes }
    }

    pub fn bytes(&self) -> usize {
        self.pages.len()
    }

    /// The bytes from the first of its pages to the last.
    pub fn span(&self) -> Range<usize> {
        let ends = self.indexes.first().zip(self.indexes.last());
        ends.map_or(0..0, |(first, last)| first * PAGE..(last + 1) * PAGE)
    }

    fn page(&self, index: usize) -> &[u8; PAGE] {
        self.indexes.binary_search(&index).map_or(&[0; PAGE], |position| &self.pages.as_chunks().0[position])
    }

    /// Gives a new memory its own copy of the first and last page of mapped data, where compilers put the top of the stack and
    /// the variables. A page that is read first and then written takes two faults, and interrupts every other core.
    pub fn write_ends(&self, memory: &mut [u8]) {
        for &index in self.indexes.first().into_iter().chain(self.indexes.last()) {
            memory[index * PAGE] = self.page(index)[0];
        }
    }

    /// Finds the pages of `memory` that differ. Only those in `touched` can.
    pub fn changes(&self, memory: &[u8], touched: &[usize]) -> Changes {
        let changed = |&index: &usize| {
            let (page, before) = (&memory.as_chunks::<PAGE>().0[index], self.page(index));
            let lines = page.as_chunks().0.iter().zip(before.as_chunks().0).enumerate();
            let bits = || lines.fold(0, |bits, (at, (line, before))| bits | u64::from(differs(line, before)) << at);
            (page != before).then(|| (index, bits()))
        };
        Changes { pages: touched.iter().filter_map(changed).collect(), resident: touched.len() }
    }

    /// Makes `memory` pristine again.
    pub fn reset(&self, memory: &mut [u8], changes: &Changes) {
        for &(index, mut lines) in &changes.pages {
            let (page, before) = (&mut memory.as_chunks_mut::<PAGE>().0[index], self.page(index));
            while let Some(&line) = before.as_chunks::<LINE>().0.get(lines.trailing_zeros() as usize) {
                page.as_chunks_mut().0[lines.trailing_zeros() as usize] = line;
                lines &= lines - 1;
            }
        }
    }

    /// Hands `sink` the difference of `memory`, a part at a time. It leaves out the bytes in `unused`, whose ranges are sorted
    /// by their starts.
    pub fn write_difference<E>(
        &self,
        memory: &[u8],
        changes: &Changes,
        mut unused: &[Range<usize>],
        mut sink: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut runs, mut done) = (Vec::with_capacity(PAGE / 4), 0);
        for &(index, lines) in &changes.pages {
            let (page, before) = (&memory.as_chunks::<PAGE>().0[index], self.page(index));
            let (first, end) = (index * PAGE, (index + 1) * PAGE);
            let mut from = first;
            while from < end {
                let gap = unused.first().filter(|gap| gap.start < end).cloned().unwrap_or(end..end);
                let used = (from - first) / WORD..gap.start.saturating_sub(first).div_ceil(WORD);
                for run in changed_words(page, before, lines, used) {
                    add_run(&mut runs, first / WORD + run.start - done, &page[run.start * WORD..run.end * WORD]);
                    done = first / WORD + run.end;
                }
                from = from.max(gap.end).max(gap.start.next_multiple_of(WORD));
                if gap.end <= end && gap.start < end {
                    unused = &unused[1..];
                }
            }
            if runs.len() >= PART_BYTES {
                sink(&runs)?;
                runs.clear();
            }
        }
        sink(&runs)
    }
}

/// Unlike `!=`, this is a few vector instructions and no call.
#[inline]
fn differs(line: &[u8; LINE], before: &[u8; LINE]) -> bool {
    let words = line.as_chunks().0.iter().zip(before.as_chunks().0);
    words.fold(0, |bits, (&word, &before)| bits | u64::from_ne_bytes(word) ^ u64::from_ne_bytes(before)) != 0
}

/// The runs of words in `within` that differ between two pages. `lines` has a bit for each line with such a word.
fn changed_words<'a>(
    page: &'a [u8; PAGE],
    before: &'a [u8; PAGE],
    lines: u64,
    mut within: Range<usize>,
) -> impl Iterator<Item = Range<usize>> + 'a {
    const WORDS_IN_A_LINE: usize = LINE / WORD;
    let is_changed = |at: usize| page.as_chunks::<WORD>().0[at] != before.as_chunks::<WORD>().0[at];
    std::iter::from_fn(move || {
        while !within.is_empty() {
            let (start, line) = (within.start, within.start / WORDS_IN_A_LINE);
            if let unchanged @ 1.. = (lines >> line).trailing_zeros() as usize {
                within.start = (line + unchanged) * WORDS_IN_A_LINE;
            } else if is_changed(start) {
                within.start = within.clone().find(|&at| !is_changed(at)).unwrap_or(within.end);
                return Some(start..within.start);
            } else {
                within.start += 1;
            }
        }
        None
    })
}

fn add_run(runs: &mut Vec<u8>, mut skip: usize, bytes: &[u8]) {
    const FARTHEST: usize = u16::MAX as usize;
    while skip > FARTHEST {
        runs.extend([0xff, 0xff, 0, 0]);
        skip -= FARTHEST;
    }
    runs.extend([skip, bytes.len() / WORD].map(|count| (count as u16).to_le_bytes()).as_flattened());
    runs.extend_from_slice(bytes);
}

/// Writes a difference into a pristine memory, and frees it on the way. `pause` runs after each run, and can end
/// the work. Returns `Ok(false)` if the difference is malformed, or does not fit the memory.
pub fn apply<E>(mut difference: Blob, memory: &mut [u8], mut pause: impl FnMut() -> Result<(), E>) -> Result<bool, E> {
    let (mut read, mut released, mut written) = (0, 0, 0);
    while let Some(&[a, b, c, d]) = difference[read..].first_chunk() {
        let [skip, len] = [[a, b], [c, d]].map(|count| usize::from(u16::from_le_bytes(count)) * WORD);
        (read, written) = (read + WORD + len, written + skip + len);
        let Some((from, to)) = difference.get(read - len..read).zip(memory.get_mut(written - len..written)) else {
            return Ok(false);
        };
        to.copy_from_slice(from);
        if read - released >= PART_BYTES {
            difference.release(released..read);
            released = read;
        }
        pause()?;
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const LEN: usize = 200 * PAGE;

    fn strokes() -> impl Strategy<Value = Vec<(usize, usize, u8)>> {
        vec((prop_oneof![0..3 * PAGE, 0..LEN], prop_oneof![0..9_usize, 0..3 * PAGE], 0..3_u8), 0..6)
    }

    fn paint(mut memory: Vec<u8>, strokes: &[(usize, usize, u8)]) -> Vec<u8> {
        strokes.iter().for_each(|&(at, len, byte)| memory[at..LEN.min(at + len)].fill(byte));
        memory
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_difference_makes_the_memory_again(data in strokes(), work in strokes(), gaps in strokes()) {
            let (new, all): (_, Vec<_>) = (paint(vec![0; LEN], &data), (0..LEN / PAGE).collect());
            let (pristine, mut used) = (Pristine::of(&new, all.clone()), paint(new.clone(), &work));
            let mut unused: Vec<_> = gaps.iter().map(|&(at, len, _)| at..at + len).collect();
            unused.sort_by_key(|gap| gap.start);
            let mut difference = Vec::new();
            let changes = pristine.changes(&used, &all);
            pristine.write_difference(&used, &changes, &unused, |part| difference.write_all(part)).unwrap();
            prop_assert!(difference.len() <= work.iter().map(|&(_, len, _)| 2 * len + 64).sum());

            let mut woken = new.clone();
            prop_assert_eq!(apply(difference.into(), &mut woken, || Ok::<_, ()>(())), Ok(true));
            prop_assert!(paint(woken.clone(), &gaps) == paint(used.clone(), &gaps));
            // Whole words in a gap are left out.
            for gap in unused.iter().map(|gap| gap.start.next_multiple_of(WORD)..gap.end.min(LEN) / WORD * WORD) {
                prop_assert!(gap.is_empty() || woken[gap.clone()] == new[gap]);
            }
            pristine.reset(&mut used, &changes);
            prop_assert!(used == new);
        }
    }
}
