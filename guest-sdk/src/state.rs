//! The actor's state, and who may touch it: an exclusive handler from start to end, or any other
//! task between two awaits.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::task::{Poll, Waker};

use crate::{Actor, executor};

thread_local! {
    /// Empty during `init`, and while an [`Alone`] has it.
    static STATE: Cell<Option<Box<dyn Any>>> = const { Cell::new(None) };
    static WAITING: RefCell<Vec<Waker>> = const { RefCell::new(Vec::new()) };
}

#[inline]
pub fn put(state: Box<dyn Any>) {
    STATE.set(Some(state));
    WAITING.with_borrow_mut(|waiting| {
        if !waiting.is_empty() {
            waiting.drain(..).for_each(Waker::wake);
        }
    });
}

/// Sole use of the state, until it is dropped.
pub struct Alone<A: Actor>(Option<Box<A>>);

impl<A: Actor> Alone<A> {
    /// For an exclusive handler, which starts only when the state is free.
    #[inline]
    pub fn enter() -> Self {
        Self::try_enter().expect("the state is in use")
    }

    #[inline]
    fn try_enter() -> Option<Self> {
        let state = STATE.take()?.downcast().ok();
        Some(Self(Some(state.expect("this type is not the module's actor"))))
    }
}

impl<A: Actor> Deref for Alone<A> {
    type Target = A;

    #[inline]
    fn deref(&self) -> &A {
        self.0.as_ref().expect("set until drop")
    }
}

impl<A: Actor> DerefMut for Alone<A> {
    #[inline]
    fn deref_mut(&mut self) -> &mut A {
        self.0.as_mut().expect("set until drop")
    }
}

impl<A: Actor> Drop for Alone<A> {
    #[inline]
    fn drop(&mut self) {
        if let Some(state) = self.0.take() {
            put(state);
        }
    }
}

/// How interleaved handlers and background tasks reach the actor's state. Others run whenever they
/// await, so they cannot keep a borrow of it.
pub struct This<A>(PhantomData<*const A>);

impl<A> Clone for This<A> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A> Copy for This<A> {}

impl<A: Actor> This<A> {
    pub(crate) fn new() -> Self {
        Self(PhantomData)
    }

    /// Runs `change` on the state, once `init` and any exclusive handler have ended.
    ///
    /// # Panics
    ///
    /// In `init` or an exclusive handler, where it would wait for itself.
    pub async fn with<T>(self, change: impl FnOnce(&mut A) -> T) -> T {
        assert!(!executor::in_exclusive(), "`This::with` would wait for ever here: use `self`");
        let mut state = poll_fn(|context| {
            Alone::<A>::try_enter().map_or_else(
                || {
                    WAITING.with_borrow_mut(|waiting| waiting.push(context.waker().clone()));
                    Poll::Pending
                },
                Poll::Ready,
            )
        })
        .await;
        change(&mut state)
    }
}
