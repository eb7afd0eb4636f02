//! How much of the store a tenant uses, and how fast.
//!
//! The store is measured from time to time. Until the next measurement, each write counts as all that it could have added.

use std::ops::{Add, Sub};

use parking_lot::Mutex;

use crate::actor::allowance::Allowance;
use crate::actor::failure::{Failure, Outcome};
use crate::actor::limits::Size;
use crate::clock::{self, SECOND};
use crate::manifest::BudgetsEntry;
use crate::store::Usage;

/// This many bytes of a commit count as one more operation.
const OPERATION_BYTES: usize = 4096;

#[derive(Default)]
pub struct StoreQuota(Mutex<State>);

#[derive(Default)]
struct State {
    max: Usage,
    per_second: usize,
    measured: Usage,
    /// The growth that has been committed since, and that which has yet to be.
    committed: Usage,
    reserved: Usage,
    /// When the last measurement began, unless this node has written since.
    measured_at: Option<u64>,
    operations: Allowance,
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { rows: self.rows + other.rows, bytes: self.bytes + other.bytes }
    }
}

impl Sub for Usage {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { rows: self.rows.saturating_sub(other.rows), bytes: self.bytes.saturating_sub(other.bytes) }
    }
}

impl StoreQuota {
    pub(super) fn set(&self, entry: &BudgetsEntry) {
        let mut state = self.0.lock();
        (state.max, state.per_second) =
            (Usage { rows: entry.store_rows.0, bytes: entry.store_size.0 }, entry.store_rate.0);
    }

    pub fn measured(&self) -> Usage {
        self.0.lock().measured
    }

    /// A write that adds nothing is never refused. Follow a success with [`settle`](Self::settle).
    pub fn reserve(&self, growth: Usage) -> Outcome {
        let mut state = self.0.lock();
        let total = state.measured + state.committed + state.reserved + growth;
        if growth.rows > 0 && total.rows > state.max.rows {
            return Err(Failure::limit("budgets.store_rows", state.max.rows));
        } else if growth.bytes > 0 && total.bytes > state.max.bytes {
            return Err(Failure::limit("budgets.store_size", Size(state.max.bytes)));
        }
        state.reserved = state.reserved + growth;
        Ok(())
    }

    /// What was reserved has been committed, may have been, or has been discarded.
    pub fn settle(&self, growth: Usage, may_be_stored: bool) {
        let mut state = self.0.lock();
        state.reserved = state.reserved - growth;
        if may_be_stored {
            (state.committed, state.measured_at) = (state.committed + growth, None);
        }
    }

    /// Books a job with the store, and returns the time until which it must wait.
    pub fn schedule(&self, operations: usize, bytes: usize) -> u64 {
        let state = &mut *self.0.lock();
        let ready_at = state.operations.ready_at(SECOND);
        state.operations.spend(clock::now(), operations + bytes / OPERATION_BYTES, state.per_second);
        ready_at
    }

    /// Has `read` measure the store, if this node has written to it or the last measurement is older than `max_age`.
    pub fn measure<E>(&self, max_age: u64, read: impl FnOnce() -> Result<Usage, E>) -> Result<(), E> {
        let (mut state, now) = (self.0.lock(), clock::now());
        if state.measured_at.is_some_and(|then| now - then < max_age) {
            return Ok(());
        }
        let included = state.committed;
        state.measured_at = Some(now);
        drop(state);
        let measured = read().inspect_err(|_| self.0.lock().measured_at = None)?;
        let mut state = self.0.lock();
        (state.measured, state.committed) = (measured, state.committed - included);
        Ok(())
    }
}
