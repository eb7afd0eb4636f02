//! One actor's table of things that have ids, such as calls and timers. An id is never given twice, and the table's
//! capacity is charged to the actor.

use std::marker::PhantomData;

use serde::{Deserialize, Serialize};
use slab::Slab;

use super::budget::Charge;
use super::failure::Failure;

const INDEX_BITS: u32 = 24;

/// No limit on a count can be above this.
pub const MAX_ENTRIES: usize = 1 << INDEX_BITS;

/// The cost of an entry: the entry itself, the envelope that ends it, and its node in the timer wheel.
const ENTRY_BYTES: usize = 256;

/// A table up to this size keeps its capacity when it empties.
const KEPT_ENTRIES: usize = 16;

/// Declares a newtype for the ids of one kind of table.
macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        pub struct $name(pub u64);

        impl From<u64> for $name {
            #[inline]
            fn from(id: u64) -> Self {
                Self(id)
            }
        }

        impl From<$name> for u64 {
            #[inline]
            fn from(id: $name) -> Self {
                id.0
            }
        }
    };
}

pub(crate) use id;

pub struct Table<I, T> {
    /// An id is a serial number above the entry's index, so a stale id finds nothing in a reused entry.
    entries: Slab<(u64, T)>,
    serial: u64,
    ids: PhantomData<I>,
}

/// A table in a checkpoint. It keeps the serial number, so that ids go on from where they were.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct TableImage<T>(pub u64, pub Vec<(u64, T)>);

impl<T> Default for TableImage<T> {
    fn default() -> Self {
        Self(0, Vec::new())
    }
}

impl<I, T> Default for Table<I, T> {
    fn default() -> Self {
        Self { entries: Slab::new(), serial: 0, ids: PhantomData }
    }
}

impl<I: Copy + From<u64> + Into<u64>, T> Table<I, T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Returns an id that is above zero, also as an `i64`. The caller keeps the table within [`MAX_ENTRIES`].
    #[inline]
    pub fn insert(&mut self, value: T, charge: &mut Charge) -> Result<I, Failure> {
        if self.entries.len() == self.entries.capacity() {
            self.grow(charge)?;
        }
        self.serial = self.serial % (i64::MAX as u64 >> INDEX_BITS) + 1;
        let id = self.serial << INDEX_BITS | self.entries.vacant_key() as u64;
        self.entries.insert((id, value));
        Ok(id.into())
    }

    #[cold]
    fn grow(&mut self, charge: &mut Charge) -> Result<(), Failure> {
        let more = self.entries.capacity().max(1);
        charge.grow(more * ENTRY_BYTES)?;
        self.entries.reserve_exact(more);
        Ok(())
    }

    #[inline]
    pub fn get_mut(&mut self, id: I) -> Option<&mut T> {
        let (known, value) = self.entries.get_mut(id.into() as usize % MAX_ENTRIES)?;
        (*known == id.into()).then_some(value)
    }

    #[inline]
    pub fn remove(&mut self, id: I, charge: &mut Charge) -> Option<T> {
        self.get_mut(id)?;
        let (_, value) = self.entries.remove(id.into() as usize % MAX_ENTRIES);
        if self.entries.capacity() > KEPT_ENTRIES {
            self.shrink(charge);
        }
        Some(value)
    }

    /// Removes some entry of a full table. The choice goes round the table, so it falls on an old entry.
    pub fn evict(&mut self) -> Option<T> {
        let index = self.serial.checked_rem(self.entries.len() as u64)?;
        self.entries.try_remove(index as usize).map(|(_, value)| value)
    }

    /// Gives the capacity back, if the table is empty.
    pub fn shrink(&mut self, charge: &mut Charge) {
        if self.entries.is_empty() {
            drop(self.drain(charge));
        }
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (I, &mut T)> {
        self.entries.iter_mut().map(|(_, (id, value))| (I::from(*id), value))
    }

    /// Takes all entries out, and gives the capacity back. Ids go on from where they were.
    pub fn drain(&mut self, charge: &mut Charge) -> impl Iterator<Item = (I, T)> + use<I, T> {
        if self.entries.capacity() > 0 {
            charge.shrink(self.entries.capacity() * ENTRY_BYTES);
        }
        std::mem::take(&mut self.entries).into_iter().map(|(_, (id, value))| (id.into(), value))
    }

    pub fn export<S>(&self, export: impl Fn(&T) -> S) -> TableImage<S> {
        TableImage(self.serial, self.entries.iter().map(|(_, (id, value))| (*id, export(value))).collect())
    }

    pub fn import<S>(
        TableImage(serial, entries): TableImage<S>,
        charge: &mut Charge,
        mut import: impl FnMut(I, S) -> T,
    ) -> Self {
        let entry = |(id, value): (u64, S)| (id as usize % MAX_ENTRIES, (id, import(id.into(), value)));
        let entries: Slab<_> = entries.into_iter().map(entry).collect();
        charge.grow_regardless(entries.capacity() * ENTRY_BYTES);
        Self { entries, serial, ids: PhantomData }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::actor::budget::Budget;

    #[test]
    fn an_id_works_once_and_the_charge_goes_back() {
        let mut charge = Charge::none(&Budget::new("test", 64 * ENTRY_BYTES, None));
        let mut table = Table::<u64, _>::default();
        let old = table.insert(0, &mut charge).unwrap();
        assert_eq!(table.remove(old, &mut charge), Some(0));
        let ids: Vec<_> = (0..64).map(|n| table.insert(n, &mut charge).unwrap()).collect();
        assert_eq!(table.remove(old, &mut charge), None);
        assert!(table.insert(64, &mut charge).is_err());
        assert!(ids.iter().map(|&id| table.remove(id, &mut charge).unwrap()).eq(0..64));
        assert_eq!(charge.bytes(), 0);
    }
}
