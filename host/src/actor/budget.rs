//! Limits that many actors share. A [`Charge`] takes part of a budget, and gives it back on drop.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytesize::ByteSize;

use super::failure::Failure;

/// A number of bytes or of things, which may itself be part of a larger budget.
#[derive(Debug)]
pub struct Budget {
    /// The limit's key in the manifest.
    key: &'static str,
    limit: AtomicUsize,
    is_bytes: bool,
    used: AtomicUsize,
    whole: Option<Arc<Budget>>,
}

impl Budget {
    pub fn new(key: &'static str, limit: usize, whole: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self { key, limit: limit.into(), is_bytes: true, used: AtomicUsize::new(0), whole })
    }

    pub fn counting(key: &'static str, limit: usize, whole: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self { key, limit: limit.into(), is_bytes: false, used: AtomicUsize::new(0), whole })
    }

    #[cold]
    fn refusal(&self) -> Failure {
        if self.is_bytes {
            Failure::limit(self.key, ByteSize(self.limit() as u64))
        } else {
            Failure::limit(self.key, self.limit())
        }
    }

    pub fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    /// What is charged already stays, even if it is over the new limit.
    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Fails if [`Charge::regardless`] has taken this budget, or one that it is part of, past its limit.
    pub fn check_not_overdrawn(&self) -> Result<(), Failure> {
        self.take(0)
    }

    /// Whether over three quarters are used, of this budget or of one that it is part of.
    pub fn is_nearly_spent(&self) -> bool {
        self.used() > self.limit() / 4 * 3 || self.whole.as_ref().is_some_and(|whole| whole.is_nearly_spent())
    }

    fn take(&self, bytes: usize) -> Result<(), Failure> {
        self.used
            .fetch_update(Relaxed, Relaxed, |used| used.checked_add(bytes).filter(|&sum| sum <= self.limit()))
            .map_err(|_| self.refusal())?;
        let Some(whole) = &self.whole else { return Ok(()) };
        whole.take(bytes).inspect_err(|_| _ = self.used.fetch_sub(bytes, Relaxed))
    }

    fn has_free(&self, bytes: usize) -> bool {
        self.used() + bytes <= self.limit() && self.whole.as_ref().is_none_or(|whole| whole.has_free(bytes))
    }

    fn overdraw(&self, bytes: usize) {
        self.used.fetch_add(bytes, Relaxed);
        if let Some(whole) = &self.whole {
            whole.overdraw(bytes);
        }
    }

    fn give(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
        if let Some(whole) = &self.whole {
            whole.give(bytes);
        }
    }
}

/// One holder's part of a budget.
#[derive(Debug)]
pub struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Charge {
    pub fn none(budget: &Arc<Budget>) -> Self {
        Self { budget: budget.clone(), bytes: 0 }
    }

    pub fn new(budget: &Arc<Budget>, bytes: usize) -> Result<Self, Failure> {
        budget.take(bytes).map(|()| Self { budget: budget.clone(), bytes })
    }

    /// Charges without checking the limit. Use it to replace something that is about to give as much back.
    pub fn regardless(budget: &Arc<Budget>, bytes: usize) -> Self {
        budget.overdraw(bytes);
        Self { budget: budget.clone(), bytes }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    /// Whether the budget has `bytes` free now. This reserves nothing, so another holder may take them first.
    pub fn could_grow(&self, bytes: usize) -> bool {
        self.budget.has_free(bytes)
    }

    pub fn grow(&mut self, bytes: usize) -> Result<(), Failure> {
        self.budget.take(bytes).map(|()| self.bytes += bytes)
    }

    /// Grows the charge without checking the limit. Use it for bytes that a node has already accepted once.
    pub fn grow_regardless(&mut self, bytes: usize) {
        self.absorb(&mut Self::regardless(&self.budget, bytes));
    }

    /// Moves the charge to another budget. On failure the charge stays with its old budget.
    pub fn move_to(&mut self, budget: &Arc<Budget>) -> Result<(), Failure> {
        if !Arc::ptr_eq(&self.budget, budget) {
            *self = Self::new(budget, self.bytes)?;
        }
        Ok(())
    }

    /// Takes over all bytes of `other`, which is a charge on the same budget.
    pub fn absorb(&mut self, other: &mut Self) {
        self.bytes += std::mem::take(&mut other.bytes);
    }

    pub fn shrink(&mut self, bytes: usize) {
        self.bytes -= bytes;
        self.budget.give(bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.budget.give(self.bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_names_the_budget_and_takes_nothing() {
        let node = Budget::new("node", 100, None);
        let [first, second] = [(); 2].map(|()| Budget::new("family", 70, Some(node.clone())));
        let held = Charge::new(&first, 60).unwrap();
        assert!(Charge::new(&first, 11).unwrap_err().text().contains("`family`"));
        assert!(Charge::new(&second, 41).unwrap_err().text().contains("`node`"));
        assert_eq!((node.used(), second.used()), (60, 0));
        drop(held);
        assert_eq!((node.used(), first.used()), (0, 0));
    }
}
