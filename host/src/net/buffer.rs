//! Bytes that the host keeps for a socket. Their allocation is charged, and freed when the last byte is taken.

use std::ops::Deref;
use std::sync::Arc;

use crate::actor::budget::{Budget, Charge};
use crate::actor::failure::Failure;

/// This many bytes are not charged, since they count as part of the socket, so peers that use up the budget cannot stop
/// small frames.
const FREE_BYTES: usize = 1024;

pub struct Buffer {
    bytes: Vec<u8>,
    taken: usize,
    charge: Charge,
}

impl Buffer {
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self { bytes: Vec::new(), taken: 0, charge: Charge::none(budget) }
    }

    pub fn add(&mut self, more: &[u8]) -> Result<(), Failure> {
        self.bytes.drain(..std::mem::take(&mut self.taken));
        let needed = self.bytes.len() + more.len();
        if needed > self.bytes.capacity() {
            let capacity = if needed <= FREE_BYTES { needed } else { needed.max(self.bytes.capacity() * 3 / 2) };
            self.charge.grow(capacity.saturating_sub(FREE_BYTES + self.charge.bytes()))?;
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    /// How many of `wanted` bytes to add next: fewer if the budget is nearly spent, but at least one.
    pub fn affordable(&self, wanted: usize) -> usize {
        let paid_for = (FREE_BYTES + self.charge.bytes()).saturating_sub(self.len());
        if self.charge.could_grow(4 * wanted) { wanted } else { paid_for.clamp(1, wanted) }
    }

    pub fn take(&mut self, count: usize) {
        self.taken += count;
        if self.taken == self.bytes.len() {
            (self.bytes, self.taken) = (Vec::new(), 0);
            self.charge.shrink(self.charge.bytes());
        }
    }

    pub fn move_to(&mut self, budget: &Arc<Budget>) -> Result<(), Failure> {
        self.charge.move_to(budget)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[self.taken..]
    }
}
