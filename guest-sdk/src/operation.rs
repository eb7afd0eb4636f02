//! What the actor has asked of the host and still waits for. The tag of each is its index here.
//!
//! The host ends each with exactly one envelope, so a tag stays taken until that has come, even if
//! the future that waited for it is gone.

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use slab::Slab;

use crate::{Address, Result, abi};

/// The tag of the executor's own yield, which no operation has.
pub const YIELD_TAG: u64 = u64::MAX;

/// A reply, or the tick of a timer.
pub struct Answer {
    pub source: Address,
    pub format: u32,
    pub body: Vec<u8>,
}

enum Slot {
    Waiting(Option<Waker>),
    Done(Result<Answer>),
    Abandoned,
}

thread_local! {
    static SLOTS: RefCell<Slab<Slot>> = const { RefCell::new(Slab::new()) };
}

/// A future for the envelope that ends one operation.
pub struct Operation {
    /// `None` once the answer has been taken.
    tag: Option<usize>,
}

impl Operation {
    /// Runs an import that takes a tag, and returns a status.
    #[inline]
    pub fn start(import: impl FnOnce(u64) -> u32) -> Result<Self> {
        Self::start_with(|tag| abi::check(import(tag))).map(|(operation, ())| operation)
    }

    #[inline]
    pub fn start_with<T>(import: impl FnOnce(u64) -> Result<T>) -> Result<(Self, T)> {
        let tag = SLOTS.with_borrow_mut(|slots| slots.insert(Slot::Waiting(None)));
        let operation = Self { tag: Some(tag) };
        match import(tag as u64) {
            Ok(value) => Ok((operation, value)),
            Err(error) => {
                operation.forget();
                Err(error)
            }
        }
    }

    /// Frees the tag of an operation for which the host will send nothing.
    pub fn forget(mut self) {
        if let Some(tag) = self.tag.take() {
            drop(SLOTS.with_borrow_mut(|slots| slots.remove(tag)));
        }
    }
}

impl Future for Operation {
    type Output = Result<Answer>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let tag = self.tag.expect("polled after it ended");
        SLOTS.with_borrow_mut(|slots| {
            if let Slot::Waiting(waker) = &mut slots[tag] {
                *waker = Some(context.waker().clone());
                return Poll::Pending;
            }
            self.tag = None;
            match slots.remove(tag) {
                Slot::Done(result) => Poll::Ready(result),
                _ => unreachable!(),
            }
        })
    }
}

impl Drop for Operation {
    #[inline]
    fn drop(&mut self) {
        if let Some(tag) = self.tag {
            abandon(tag);
        }
    }
}

fn abandon(tag: usize) {
    let old = SLOTS.with_borrow_mut(|slots| match slots[tag] {
        Slot::Done(_) => slots.remove(tag),
        _ => std::mem::replace(&mut slots[tag], Slot::Abandoned),
    });
    drop(old);
}

/// Ends the operation with this tag.
#[inline]
pub fn complete(tag: u64, result: Result<Answer>) {
    let tag = tag as usize;
    let old = SLOTS.with_borrow_mut(|slots| match &mut slots[tag] {
        Slot::Abandoned => slots.remove(tag),
        slot => std::mem::replace(slot, Slot::Done(result)),
    });
    if let Slot::Waiting(Some(waker)) = old {
        waker.wake();
    }
}
