//! A hierarchical timer wheel. Time is an argument, in ticks.
//!
//! A deadline sits at the level of the highest base-64 digit in which it differs from the present, in
//! the slot of that digit. When the present reaches the slot, its entries move down. Eleven levels
//! cover every `u64`, so no deadline is out of range. Adding and cancelling are O(1), and entries
//! fire in order of deadline, and then of adding.

use slab::Slab;

const BITS: u32 = 6;
const SLOTS: usize = 1 << BITS;
const LEVELS: usize = u64::BITS.div_ceil(BITS) as usize;
const NONE: u32 = u32::MAX;

/// Identifies one entry. It does not match a later entry that reuses the same index.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Key {
    index: u32,
    serial: u32,
}

struct Entry<T> {
    deadline: u64,
    serial: u32,
    previous: u32,
    next: u32,
    value: T,
}

#[derive(Clone, Copy)]
struct List {
    first: u32,
    last: u32,
}

pub struct Wheel<T> {
    present: u64,
    entries: Slab<Entry<T>>,
    lists: [[List; SLOTS]; LEVELS],
    /// For each level, a bit for each slot that has entries.
    occupied: [u64; LEVELS],
    serial: u32,
}

impl<T> Default for Wheel<T> {
    fn default() -> Self {
        let lists = [[List { first: NONE, last: NONE }; SLOTS]; LEVELS];
        Self { present: 0, entries: Slab::new(), lists, occupied: [0; LEVELS], serial: 0 }
    }
}

impl<T> Wheel<T> {
    /// A deadline in the past counts as the present.
    pub fn add(&mut self, deadline: u64, value: T) -> Key {
        self.serial = self.serial.wrapping_add(1);
        let entry =
            Entry { deadline: deadline.max(self.present), serial: self.serial, previous: NONE, next: NONE, value };
        let index = self.entries.insert(entry) as u32;
        self.link(index);
        Key { index, serial: self.serial }
    }

    /// Returns `None` if the entry has fired.
    pub fn cancel(&mut self, key: Key) -> Option<T> {
        self.entries.get(key.index as usize).filter(|entry| entry.serial == key.serial)?;
        Some(self.remove(key.index))
    }

    /// The next tick at which [`pop`](Self::pop) has anything to do. No deadline is before it.
    pub fn next_tick(&self) -> Option<u64> {
        self.next_slot().map(|(_, _, start)| start)
    }

    /// Takes the earliest entry whose deadline is at most `now`.
    pub fn pop(&mut self, now: u64) -> Option<T> {
        while let Some((level, slot, start)) = self.next_slot().filter(|&(_, _, start)| start <= now) {
            self.present = start;
            let mut index = self.lists[level][slot].first;
            if level == 0 {
                return Some(self.remove(index));
            }
            self.lists[level][slot] = List { first: NONE, last: NONE };
            self.occupied[level] &= !(1 << slot);
            while index != NONE {
                let next = self.entries[index as usize].next;
                self.link(index);
                index = next;
            }
        }
        self.present = self.present.max(now);
        None
    }

    /// Every entry of a lower level comes before every entry of a higher one.
    fn next_slot(&self) -> Option<(usize, usize, u64)> {
        let level = self.occupied.iter().position(|&slots| slots != 0)?;
        let slot = self.occupied[level].trailing_zeros();
        let shift = level as u32 * BITS;
        let above = self.present >> shift & !(SLOTS as u64 - 1);
        Some((level, slot as usize, (above | u64::from(slot)) << shift))
    }

    fn level_and_slot(&self, deadline: u64) -> (usize, usize) {
        let level = ((deadline ^ self.present) | 1).ilog2() / BITS;
        (level as usize, (deadline >> (level * BITS)) as usize % SLOTS)
    }

    fn link(&mut self, index: u32) {
        let (level, slot) = self.level_and_slot(self.entries[index as usize].deadline);
        let list = &mut self.lists[level][slot];
        let previous = std::mem::replace(&mut list.last, index);
        match previous {
            NONE => list.first = index,
            _ => self.entries[previous as usize].next = index,
        }
        let entry = &mut self.entries[index as usize];
        (entry.previous, entry.next) = (previous, NONE);
        self.occupied[level] |= 1 << slot;
    }

    fn remove(&mut self, index: u32) -> T {
        let Entry { deadline, previous, next, value, .. } = self.entries.remove(index as usize);
        let (level, slot) = self.level_and_slot(deadline);
        let list = &mut self.lists[level][slot];
        match previous {
            NONE => list.first = next,
            _ => self.entries[previous as usize].next = next,
        }
        match next {
            NONE => list.last = previous,
            _ => self.entries[next as usize].previous = previous,
        }
        if list.first == NONE {
            self.occupied[level] &= !(1 << slot);
        }
        if self.entries.is_empty() && self.entries.capacity() > 4096 {
            self.entries = Slab::new();
        }
        value
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn deadlines_at_every_edge_fire_once_and_never_early() {
        let edges =
            (0..u64::BITS).step_by(BITS as usize).flat_map(|shift| [(1 << shift) - 1, 1 << shift, (1 << shift) + 1]);
        let deadlines: BTreeSet<u64> = edges.chain([u64::MAX]).collect();
        let mut wheel = Wheel::default();
        for &deadline in deadlines.iter().rev() {
            wheel.add(deadline, deadline);
        }
        for deadline in deadlines {
            assert_eq!(deadline.checked_sub(1).and_then(|before| wheel.pop(before)), None);
            assert_eq!((wheel.pop(deadline), wheel.pop(deadline)), (Some(deadline), None));
        }
    }

    #[test]
    fn a_million_cancelled_deadlines_take_no_room() {
        let mut wheel = Wheel::default();
        for deadline in 0..1_000_000 {
            let key = wheel.add(deadline, ());
            assert_eq!((wheel.cancel(key), wheel.cancel(key)), (Some(()), None));
        }
        assert!(wheel.entries.capacity() < 8 && wheel.next_tick().is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// Large steps of time simulate a timer thread that was delayed.
        #[test]
        fn the_wheel_agrees_with_a_sorted_list(
            steps in prop::collection::vec((0..4, any::<u64>(), 20..64u32), 0..300)
        ) {
            let (mut wheel, mut model, mut keys, mut now) = (Wheel::default(), BTreeSet::new(), Vec::new(), 0);
            for (action, number, shift) in steps {
                match action {
                    0 | 1 => {
                        let entry = (now + (number >> shift), keys.len());
                        model.insert(entry);
                        keys.push((wheel.add(entry.0, entry), entry));
                    }
                    2 if !keys.is_empty() => {
                        let (key, entry) = keys[number as usize % keys.len()];
                        prop_assert_eq!(wheel.cancel(key), model.take(&entry));
                    }
                    _ => {
                        now += number >> shift;
                        let later = model.split_off(&(now + 1, 0));
                        let due = Vec::from_iter(std::mem::replace(&mut model, later));
                        prop_assert_eq!(std::iter::from_fn(|| wheel.pop(now)).collect::<Vec<_>>(), due);
                    }
                }
                prop_assert!(wheel.next_tick() <= model.first().map(|entry| entry.0));
            }
        }
    }
}
