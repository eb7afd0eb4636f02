//! How a memory differs from its module's pristine one.
//!
//! A difference is a sequence of runs. Each run is the number of words to skip and the number to copy, as little-endian
//! `u16`s, and then those words. Checkpoints hold differences, so this format never changes.

use std::ops::Range;

use super::blob::Blob;
use super::pages::{PAGE, touched};

const WORD: usize = 4;

/// A difference is handed over in parts of about this size.
const PART_BYTES: usize = 256 << 10;

/// The pages of a new instance's memory that are not all zeros.
pub struct Pristine {
    /// The index of each page, in rising order.
    indexes: Vec<usize>,
    pages: Blob,
}

impl Pristine {
    pub fn of(memory: &[u8]) -> Self {
        let (indexes, pages): (_, Vec<_>) = touched(memory, |_| false).filter(|(_, page)| **page != [0; PAGE]).unzip();
        Self { indexes, pages: pages.into_iter().copied().collect::<Vec<_>>().into_flattened().into() }
    }

    pub fn bytes(&self) -> usize {
        self.pages.len()
    }

    /// The bytes from the first of its pages to the last.
    pub fn span(&self) -> Range<usize> {
        let ends = self.indexes.first().zip(self.indexes.last());
        ends.map_or(0..0, |(first, last)| first * PAGE..(last + 1) * PAGE)
    }

    fn page(&self, index: usize) -> Option<&[u8; PAGE]> {
        self.pages.as_chunks().0.get(self.indexes.binary_search(&index).ok()?)
    }

    /// Hands `sink` the difference of `memory`, a part at a time. It leaves out all bytes before `from`.
    pub fn write_difference<E>(
        &self,
        memory: &[u8],
        from: usize,
        mut sink: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut runs, mut done) = (Vec::with_capacity(PAGE), 0);
        // A page of data that the guest has zeroed is untouched once the memory has moved.
        let pages = touched(memory, |index| self.page(index).is_some());
        for (index, page) in pages.filter(|(index, _)| (index + 1) * PAGE > from) {
            let before = self.page(index).unwrap_or(&[0; PAGE]);
            if page == before {
                continue;
            }
            let (words, before) = (page.as_chunks::<WORD>().0, before.as_chunks::<WORD>().0);
            let mut end = from.saturating_sub(index * PAGE) / WORD;
            while let Some(start) = (end..words.len()).find(|&at| words[at] != before[at]) {
                end = (start..words.len()).find(|&at| words[at] == before[at]).unwrap_or(words.len());
                let first = index * PAGE / WORD + start;
                add_run(&mut runs, first - done, words[start..end].as_flattened());
                done = first + end - start;
            }
            if runs.len() >= PART_BYTES {
                sink(&runs)?;
                runs.clear();
            }
        }
        sink(&runs)
    }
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
        fn a_difference_makes_the_memory_again(data in strokes(), work in strokes(), from in 0..2 * PAGE) {
            let mut new = paint(vec![0; LEN], &data);
            let used = paint(new.clone(), &work);
            let mut difference = Vec::new();
            Pristine::of(&new).write_difference(&used, from, |part| difference.write_all(part)).unwrap();
            prop_assert!(difference.len() <= work.iter().map(|&(_, len, _)| 2 * len + 32).sum());
            prop_assert_eq!(apply(difference.into(), &mut new, || Ok::<_, ()>(())), Ok(true));
            prop_assert!(new[from..] == used[from..]);
        }
    }
}
