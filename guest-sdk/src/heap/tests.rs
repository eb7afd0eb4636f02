use std::cell::RefCell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const BASE: usize = 1000;
const LIMIT: usize = 256 << 10;

#[derive(Default)]
struct Words(RefCell<Vec<u32>>);

impl Memory for Words {
    fn base(&self) -> usize {
        BASE
    }

    fn reach(&self, end: usize) -> bool {
        let len = self.0.borrow().len().max(end.min(LIMIT) / 4);
        // The heap must not count on new memory being zeros.
        self.0.borrow_mut().resize(len, u32::MAX);
        end <= LIMIT
    }

    fn load(&self, address: usize) -> usize {
        self.0.borrow()[address / 4] as usize
    }

    fn store(&self, address: usize, word: usize) {
        assert!(address >= BASE && address.is_multiple_of(4));
        self.0.borrow_mut()[address / 4] = word.try_into().unwrap();
    }
}

fn words(address: usize, bytes: usize) -> impl Iterator<Item = usize> {
    (address..address + bytes).step_by(4)
}

/// Overwrites what a hibernated actor does not keep.
fn hibernate(heap: &Heap<Words>) {
    for head in heap.caches.iter().chain(&heap.bins) {
        let blocks =
            std::iter::successors(Some(head.get()), |&block| (block != 0).then(|| heap.memory.load(block + NEXT)));
        for block in blocks.filter(|&block| block != 0) {
            words(block + 16, heap.size(block).saturating_sub(32)).for_each(|word| heap.memory.store(word, 0xdead));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn blocks_keep_their_bytes_and_all_freed_space_can_be_used_again(
        steps in vec((0..7, any::<usize>(), prop_oneof![1..40_usize, 1..600_usize, 1..30_000_usize], 0..9_usize), 1..400),
    ) {
        let (heap, mut live) = (Heap::new(Words::default()), Vec::<(usize, usize)>::new());
        let fill = |address, bytes| words(address, bytes).for_each(|word| heap.memory.store(word, address));
        let is_intact = |address, bytes| words(address, bytes).all(|word| heap.memory.load(word) == address);
        for (action, pick, bytes, power) in steps {
            match action {
                0 => hibernate(&heap),
                1..=3 if !live.is_empty() => {
                    let (address, old) = live.swap_remove(pick % live.len());
                    let is_resized = action == 1 && heap.resize(address, bytes);
                    let kept = if is_resized { old.min(bytes) } else { old };
                    prop_assert!(is_intact(address, kept));
                    if is_resized {
                        fill(address, bytes);
                        live.push((address, bytes));
                    } else {
                        heap.free(address, old);
                    }
                }
                _ => {
                    if let address @ 1.. = heap.allocate(bytes, 1 << power) {
                        prop_assert!(address.is_multiple_of(1 << power));
                        fill(address, bytes);
                        live.push((address, bytes));
                    }
                }
            }
        }
        for (address, bytes) in live {
            prop_assert!(is_intact(address, bytes));
            heap.free(address, bytes);
        }
        prop_assert_ne!(heap.allocate(LIMIT - BASE - 2 * ALIGNMENT, 1), 0);
    }
}

#[test]
fn the_last_block_grows_in_place_and_too_large_a_request_fails() {
    let heap = Heap::new(Words::default());
    let address = heap.allocate(100, 1);
    assert!(heap.resize(address, LIMIT / 4 * 3) && !heap.resize(address, LIMIT));
    assert_eq!([heap.allocate(LIMIT / 2, 1), heap.allocate(i32::MAX as usize, 1), heap.allocate(1, 1 << 31)], [0; 3]);
}
