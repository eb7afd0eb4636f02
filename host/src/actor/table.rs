//! One actor's table of things that have ids: calls, tickets, timers. An id is never given twice, and
//! the room that the table takes is charged to the actor.

use slab::Slab;

use super::budget::Charge;
use super::failure::Failure;
use crate::checkpoint::records;

const INDEX_BITS: u32 = 24;

/// No limit on a count can be above this.
pub const MOST_ENTRIES: usize = 1 << INDEX_BITS;

/// An entry's price: itself, the envelope that ends it, and its place in the timer wheel.
const ENTRY_BYTES: usize = 256;

/// A table up to this size keeps its room when it empties.
const KEPT_ENTRIES: usize = 16;

pub struct Table<T> {
    entries: Slab<(u64, T)>,
    serial: u64,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { entries: Slab::new(), serial: 0 }
    }
}

impl<T> Table<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Returns an id that is above zero, also as an `i64`. The caller keeps to [`MOST_ENTRIES`].
    #[inline]
    pub fn insert(&mut self, value: T, charge: &mut Charge) -> Result<u64, Failure> {
        if self.entries.len() == self.entries.capacity() {
            self.grow(charge)?;
        }
        self.serial = self.serial % (i64::MAX as u64 >> INDEX_BITS) + 1;
        let id = self.serial << INDEX_BITS | self.entries.vacant_key() as u64;
        self.entries.insert((id, value));
        Ok(id)
    }

    #[cold]
    fn grow(&mut self, charge: &mut Charge) -> Result<(), Failure> {
        let more = self.entries.capacity().max(1);
        charge.grow(more * ENTRY_BYTES)?;
        self.entries.reserve_exact(more);
        Ok(())
    }

    #[inline]
    pub fn get_mut(&mut self, id: u64) -> Option<&mut T> {
        let (known, value) = self.entries.get_mut(id as usize % MOST_ENTRIES)?;
        (*known == id).then_some(value)
    }

    #[inline]
    pub fn remove(&mut self, id: u64, charge: &mut Charge) -> Option<T> {
        self.get_mut(id)?;
        let (_, value) = self.entries.remove(id as usize % MOST_ENTRIES);
        if self.entries.capacity() > KEPT_ENTRIES {
            self.shrink(charge);
        }
        Some(value)
    }

    /// Removes an entry to make room. Entries take turns, so it is an old one.
    pub fn evict(&mut self) -> Option<T> {
        let index = self.serial.checked_rem(self.entries.len() as u64)?;
        self.entries.try_remove(index as usize).map(|(_, value)| value)
    }

    /// Gives the room back, if the table is empty.
    pub fn shrink(&mut self, charge: &mut Charge) {
        if self.entries.is_empty() {
            drop(self.drain(charge));
        }
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (u64, &mut T)> {
        self.entries.iter_mut().map(|(_, (id, value))| (*id, value))
    }

    pub fn save<R: Default + PartialEq>(&self, save: impl Fn(&T) -> R) -> records::Table<R> {
        records::Table {
            serial: self.serial,
            entries: self.entries.iter().map(|(_, (id, value))| (*id, save(value))).collect(),
        }
    }

    pub fn restore<R: Default + PartialEq>(
        saved: records::Table<R>,
        charge: &mut Charge,
        mut restore: impl FnMut(u64, R) -> T,
    ) -> Self {
        let entry = |(id, value)| (id as usize % MOST_ENTRIES, (id, restore(id, value)));
        let entries: Slab<_> = saved.entries.into_iter().map(entry).collect();
        charge.grow_regardless(entries.capacity() * ENTRY_BYTES);
        Self { entries, serial: saved.serial }
    }

    /// Takes all out. Ids go on from where they were.
    pub fn drain(&mut self, charge: &mut Charge) -> impl Iterator<Item = (u64, T)> + use<T> {
        if self.entries.capacity() > 0 {
            charge.shrink(self.entries.capacity() * ENTRY_BYTES);
        }
        std::mem::take(&mut self.entries).into_iter().map(|(_, entry)| entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::actor::budget::Budget;

    #[test]
    fn an_id_works_once_and_the_room_goes_back() {
        let mut charge = Charge::none(&Budget::new("test", 64 * ENTRY_BYTES, None));
        let mut table = Table::default();
        let old = table.insert(0, &mut charge).unwrap();
        assert_eq!(table.remove(old, &mut charge), Some(0));
        let ids: Vec<_> = (0..64).map(|n| table.insert(n, &mut charge).unwrap()).collect();
        assert_eq!(table.remove(old, &mut charge), None);
        assert!(table.insert(64, &mut charge).is_err());
        assert!(ids.iter().map(|&id| table.remove(id, &mut charge).unwrap()).eq(0..64));
        assert_eq!(charge.bytes(), 0);
    }
}
