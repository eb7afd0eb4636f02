//! Wakers that are only a task's index, so that making, cloning and dropping one does nothing.

use std::ptr;
use std::task::{RawWaker, RawWakerVTable, Waker};

use crate::executor;

static VTABLE: RawWakerVTable = RawWakerVTable::new(raw, wake, wake, |_| {});

pub static EXCLUSIVE_WAKER: Waker = waker_of(executor::EXCLUSIVE);

const fn raw(index: *const ()) -> RawWaker {
    RawWaker::new(index, &VTABLE)
}

fn wake(index: *const ()) {
    executor::wake(index.addr());
}

#[inline]
pub const fn waker_of(task: usize) -> Waker {
    // SAFETY: the functions of the table never follow the pointer, and are safe on any thread.
    unsafe { Waker::from_raw(raw(ptr::without_provenance(task))) }
}

/// The index of the task that `waker` wakes, or `None` for a combinator's waker.
#[inline]
pub fn task_of(waker: &Waker) -> Option<usize> {
    ptr::eq(waker.vtable(), &VTABLE).then(|| waker.data().addr())
}
