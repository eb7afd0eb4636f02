//! Where the exclusive task's future lives. There is only ever one, so it needs no allocation, and
//! at a constant address its variables need no bounds check.

use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::Local;
use super::waker::EXCLUSIVE_WAKER;

/// Static storage for the future. A future that is larger or more aligned is boxed.
type Storage = [u128; 32];

#[derive(Clone, Copy)]
enum State {
    Empty,
    Running,
    /// Holds the function that polls the stored future.
    Pending(unsafe fn() -> Poll<()>),
}

static STORAGE: Local<UnsafeCell<MaybeUninit<Storage>>> = Local::new(UnsafeCell::new(MaybeUninit::uninit()));
static STATE: Local<Cell<State>> = Local::new(Cell::new(State::Empty));

/// Takes a future, and polls it once.
#[inline(always)]
pub fn start<F: Future<Output = ()> + 'static>(future: F) -> Poll<()> {
    if const { size_of::<F>() > size_of::<Storage>() || align_of::<F>() > align_of::<Storage>() } {
        return start::<Pin<Box<dyn Future<Output = ()>>>>(Box::pin(future));
    }
    assert!(matches!(STATE.replace(State::Running), State::Empty), "two tasks are exclusive");
    // SAFETY: the storage was empty, and an `F` fits. It then holds one, and the state is `Running`.
    unsafe {
        STORAGE.get().cast::<F>().write(future);
        poll::<F>()
    }
}

/// Polls the future again, if one is pending.
#[inline(always)]
pub fn resume() -> Option<Poll<()>> {
    let State::Pending(poll) = STATE.get() else { return None };
    STATE.set(State::Running);
    // SAFETY: this is the `poll` for the type that the storage holds.
    Some(unsafe { poll() })
}

/// # Safety
///
/// The storage holds an `F`, and the caller has just set the state to `Running`.
#[inline(never)]
unsafe fn poll<F: Future<Output = ()>>() -> Poll<()> {
    let future = STORAGE.get().cast::<F>();
    // SAFETY: nothing else touches the storage while the state is `Running`. The future never moves.
    let polled = unsafe { Pin::new_unchecked(&mut *future) }.poll(&mut Context::from_waker(&EXCLUSIVE_WAKER));
    if polled.is_pending() {
        STATE.set(State::Pending(poll::<F>));
    } else {
        // SAFETY: as above, and the storage counts as empty from here on.
        unsafe { future.drop_in_place() };
        STATE.set(State::Empty);
    }
    polled
}

#[inline(always)]
pub fn is_running() -> bool {
    matches!(STATE.get(), State::Running)
}

#[inline(always)]
pub fn exists() -> bool {
    !matches!(STATE.get(), State::Empty)
}
