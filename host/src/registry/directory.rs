//! Finds an actor's slot from its address, with no lock and no hashing. Slots are made in chunks and
//! never move. Whether a slot still belongs to an address is for its mailbox to say.

use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::actor::address::Address;

const CHUNK: usize = 1024;

pub struct Directory<S> {
    origin: Address,
    chunks: Box<[OnceLock<Box<[S; CHUNK]>>]>,
    vacancies: Mutex<Vacancies>,
}

struct Vacancies {
    /// The next address of each slot that has been used.
    freed: Vec<Address>,
    /// The first slot that has never been used. Slot 0 stays empty: it is the origin's.
    fresh: usize,
    living: usize,
    /// How many of the living are durable.
    durable: usize,
}

impl<S: Default> Directory<S> {
    pub fn new(origin: Address) -> Self {
        let chunks = (0..Address::SLOTS / CHUNK).map(|_| OnceLock::new()).collect();
        Self { origin, chunks, vacancies: Mutex::new(Vacancies { freed: Vec::new(), fresh: 1, living: 0, durable: 0 }) }
    }

    /// An address of this node that no actor ever has.
    #[inline]
    pub fn origin(&self) -> Address {
        self.origin
    }

    #[inline]
    pub fn get(&self, address: Address) -> Option<&S> {
        Some(&self.chunks[address.slot() / CHUNK].get()?[address.slot() % CHUNK])
    }

    /// Takes a new address, unless `max` addresses are in use.
    pub fn allocate(&self, max: usize, is_durable: bool) -> Option<(Address, &S)> {
        let mut vacancies = self.vacancies.lock();
        if vacancies.living >= max || (vacancies.freed.is_empty() && vacancies.fresh == Address::SLOTS) {
            return None;
        }
        let address = vacancies.freed.pop().unwrap_or_else(|| {
            vacancies.fresh += 1;
            self.origin.with_slot(vacancies.fresh - 1)
        });
        vacancies.living += 1;
        vacancies.durable += usize::from(is_durable);
        drop(vacancies);
        Some((address, self.make(address.slot())))
    }

    /// How many slots have been used.
    pub fn extent(&self) -> usize {
        self.vacancies.lock().fresh
    }

    /// Makes the slot of an address from a checkpoint. Follow the last with [`restore`](Self::restore).
    pub fn restore_slot(&self, address: Address) -> &S {
        self.make(address.slot())
    }

    /// For a new directory: the slots that pass `is_taken` hold restored actors, and no slot from `extent` on was used.
    pub fn restore(&self, extent: usize, is_taken: impl Fn(&S) -> bool) {
        let vacant = (1..extent).rev().filter(|&slot| !is_taken(self.make(slot)));
        let freed: Vec<_> = vacant.map(|slot| self.origin.with_slot(slot)).collect();
        *self.vacancies.lock() = Vacancies { living: extent - 1 - freed.len(), durable: 0, freed, fresh: extent };
    }

    fn make(&self, slot: usize) -> &S {
        let chunk = self.chunks[slot / CHUNK].get_or_init(|| {
            let slots: Box<[S]> = std::iter::repeat_with(S::default).take(CHUNK).collect();
            slots.try_into().unwrap_or_else(|_| unreachable!())
        });
        &chunk[slot % CHUNK]
    }

    pub fn free(&self, address: Address, is_durable: bool) {
        let mut vacancies = self.vacancies.lock();
        vacancies.living -= 1;
        vacancies.durable -= usize::from(is_durable);
        // The start that a restored address comes from may have gone on to use its successors.
        vacancies.freed.extend(if address.origin_of() == self.origin {
            address.successor()
        } else {
            Some(self.origin.with_slot(address.slot()))
        });
    }

    /// How many actors live, and how many of those are durable.
    pub fn living(&self) -> (usize, usize) {
        let vacancies = self.vacancies.lock();
        (vacancies.living, vacancies.durable)
    }

    /// Every slot that has been made, vacant ones too.
    pub fn slots(&self) -> impl Iterator<Item = &S> {
        self.chunks.iter().filter_map(OnceLock::get).flat_map(|chunk| chunk.iter())
    }
}
