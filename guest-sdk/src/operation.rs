//! What the actor has asked of the host and still waits for. The tag of each is its index here.
//!
//! The host ends each with exactly one envelope, so a tag stays taken until that has come, even if
//! the future that waited for it is gone.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::abi::Local;
use crate::executor::Sleeper;
use crate::{Address, Result, abi};

/// The tag of the executor's own yield, which no operation has.
pub const YIELD_TAG: u64 = u64::MAX;

/// A reply, or the tick of a timer.
pub struct Answer {
    pub source: Address,
    pub format: u32,
    pub body: Vec<u8>,
}

/// The fields are apart so that each step writes only its own. A free slot has all three empty.
#[derive(Default)]
struct Slot {
    sleeper: Sleeper,
    result: Option<Result<Answer>>,
    abandoned: bool,
    next_free: usize,
}

static SLOTS: Local<RefCell<Vec<Slot>>> = Local::new(RefCell::new(Vec::new()));

/// The first free slot. The chain ends at the length of `SLOTS`.
static FREE: Local<Cell<usize>> = Local::new(Cell::new(0));

#[inline(always)]
fn take_tag() -> usize {
    let tag = FREE.get();
    let next = SLOTS.borrow().get(tag).map(|slot| slot.next_free);
    FREE.set(next.unwrap_or_else(add_slot));
    tag
}

#[cold]
fn add_slot() -> usize {
    let mut slots = SLOTS.borrow_mut();
    slots.push(Slot::default());
    slots.len()
}

#[inline(always)]
fn free(slot: &mut Slot, tag: usize) {
    slot.next_free = FREE.replace(tag);
}

/// A future for the envelope that ends one operation.
pub struct Operation {
    /// `None` once the answer has been taken.
    tag: Option<usize>,
}

impl Operation {
    /// Runs an import that takes a tag, and returns a status.
    #[inline(always)]
    pub fn start(import: impl FnOnce(u64) -> u32) -> Result<Self> {
        Self::start_with(|tag| abi::check(import(tag))).map(|(operation, ())| operation)
    }

    #[inline(always)]
    pub fn start_with<T>(import: impl FnOnce(u64) -> Result<T>) -> Result<(Self, T)> {
        let tag = take_tag();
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
            let old = std::mem::take(&mut SLOTS.borrow_mut()[tag]);
            free(&mut SLOTS.borrow_mut()[tag], tag);
            drop(old);
        }
    }
}

impl Future for Operation {
    type Output = Result<Answer>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let tag = self.tag.expect("polled after it ended");
        let slot = &mut SLOTS.borrow_mut()[tag];
        let Some(result) = slot.result.take() else {
            slot.sleeper = Sleeper::of(context);
            return Poll::Pending;
        };
        self.tag = None;
        free(slot, tag);
        Poll::Ready(result)
    }
}

impl Drop for Operation {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(tag) = self.tag {
            abandon(tag);
        }
    }
}

#[inline(never)]
fn abandon(tag: usize) {
    let old = std::mem::take(&mut SLOTS.borrow_mut()[tag]);
    let slot = &mut SLOTS.borrow_mut()[tag];
    if old.result.is_some() { free(slot, tag) } else { slot.abandoned = true }
}

/// Ends the operation with this tag.
#[inline(always)]
pub fn complete(tag: u64, result: Result<Answer>) {
    let mut slots = SLOTS.borrow_mut();
    let slot = &mut slots[tag as usize];
    if slot.abandoned {
        slot.abandoned = false;
        return free(slot, tag as usize);
    }
    slot.result = Some(result);
    let sleeper = std::mem::take(&mut slot.sleeper);
    drop(slots);
    sleeper.wake();
}
