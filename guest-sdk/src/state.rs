//! The actor's state, and who may touch it: an exclusive handler from start to end, or any other
//! task between two awaits.

use std::cell::{Cell, RefCell, RefMut};
use std::future::poll_fn;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::task::{Poll, Waker};

use crate::abi::Local;
use crate::{Actor, executor, task};

/// Holds an actor's state, and the tasks that wait for it.
pub struct Home<A>(Local<Contents<A>>);

struct Contents<A> {
    /// The state, or `None` during `init`.
    state: RefCell<Option<A>>,
    wanted: Cell<bool>,
    waiting: RefCell<Vec<Waker>>,
}

impl<A> Home<A> {
    /// A home with no state in it.
    pub const fn empty() -> Self {
        Self(Local::new(Contents {
            state: RefCell::new(None),
            wanted: Cell::new(false),
            waiting: RefCell::new(Vec::new()),
        }))
    }

    #[cold]
    #[inline(never)]
    fn wake_all(&self) {
        self.0.wanted.set(false);
        self.0.waiting.take().into_iter().for_each(Waker::wake);
    }
}

pub fn put<A: Actor>(state: A) {
    A::__state().0.state.replace(Some(state));
    A::__state().wake_all();
}

/// A guard that gives exclusive access to the state until it is dropped.
pub struct Alone<A: Actor>(RefMut<'static, A>);

impl<A: Actor> Alone<A> {
    /// Takes the state for an exclusive handler, which starts only when the state is free.
    #[inline(always)]
    pub fn enter() -> Self {
        Self::try_enter().expect("the state is in use")
    }

    #[inline(always)]
    fn try_enter() -> Option<Self> {
        RefMut::filter_map(A::__state().0.state.try_borrow_mut().ok()?, Option::as_mut).ok().map(Self)
    }
}

impl<A: Actor> Deref for Alone<A> {
    type Target = A;

    #[inline(always)]
    fn deref(&self) -> &A {
        &self.0
    }
}

impl<A: Actor> DerefMut for Alone<A> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut A {
        &mut self.0
    }
}

impl<A: Actor> Drop for Alone<A> {
    #[inline(always)]
    fn drop(&mut self) {
        if A::__state().0.wanted.get() {
            A::__state().wake_all();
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
                    A::__state().0.wanted.set(true);
                    A::__state().0.waiting.borrow_mut().push(context.waker().clone());
                    Poll::Pending
                },
                Poll::Ready,
            )
        })
        .await;
        change(&mut state)
    }

    /// Like [`with`](Self::with), for a change that awaits. It runs as an exclusive handler does: mail waits until it
    /// has ended. Once it has begun, dropping this future does not stop it.
    pub async fn alone<T: 'static>(self, change: impl AsyncFnOnce(&mut A) -> T + 'static) -> T {
        self.with(|_| ()).await;
        let (work, outcome) = task::prepare(async { change(&mut Alone::<A>::enter()).await });
        executor::exclusive(work);
        outcome.await
    }
}
