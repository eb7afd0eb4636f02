//! How a memory differs from its module's pristine one.
//!
//! A difference is a row of runs. Each is the number of words to skip and the number to copy, as
//! little-endian `u16`s, and then those words. Checkpoints hold them, so this never changes.

use std::collections::BTreeMap;
use std::ops::Range;

use super::pages::{PAGE, touched};

const WORD: usize = 4;

/// The pages of a new instance's memory that are not all zeros.
pub struct Pristine(BTreeMap<usize, Box<[u8; PAGE]>>);

impl Pristine {
    pub fn of(memory: &[u8]) -> Self {
        Self(
            touched(memory, |_| false)
                .filter(|(_, page)| **page != [0; PAGE])
                .map(|(index, page)| (index, Box::new(*page)))
                .collect(),
        )
    }

    /// From the first of its pages to the last.
    pub fn span(&self) -> Range<usize> {
        let ends = self.0.keys().next().zip(self.0.keys().next_back());
        ends.map_or(0..0, |(first, last)| first * PAGE..(last + 1) * PAGE)
    }

    /// Leaves out all before `from`. Gives up beyond `most` bytes.
    pub fn difference(&self, memory: &[u8], from: usize, most: usize) -> Option<Box<[u8]>> {
        let (mut runs, mut done) = (Vec::with_capacity(PAGE), 0);
        // A page of data that the guest has zeroed is untouched once the memory has moved.
        for (index, page) in
            touched(memory, |index| self.0.contains_key(&index)).filter(|(index, _)| (index + 1) * PAGE > from)
        {
            let before = self.0.get(&index).map_or(&[0; PAGE], |page| page);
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
            if runs.len() > most {
                return None;
            }
        }
        Some(runs.as_slice().into())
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

/// Each run of a difference, and where in the memory it goes.
pub fn runs(mut difference: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let (&[a, b, c, d], rest) = difference.split_first_chunk()?;
        let [skip, len] = [[a, b], [c, d]].map(|count| usize::from(u16::from_le_bytes(count)) * WORD);
        let bytes;
        (bytes, difference) = rest.split_at(len);
        end += skip + len;
        Some((end - len, bytes))
    })
}

#[cfg(test)]
mod tests {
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
            let difference = Pristine::of(&new).difference(&used, from, LEN).unwrap();
            runs(&difference).for_each(|(at, bytes)| new[at..][..bytes.len()].copy_from_slice(bytes));
            prop_assert!(new[from..] == used[from..]);
            prop_assert!(difference.len() <= work.iter().map(|&(_, len, _)| 2 * len + 32).sum());
        }
    }
}
