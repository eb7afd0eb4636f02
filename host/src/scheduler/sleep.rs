//! Lets threads sleep without missing work.
//!
//! A sleeper counts itself and then looks for work once more. A waker adds work and then looks for
//! sleepers. With a fence between the two steps of each, at least one sees the other.

use std::task::Waker;

use crate::sync::{AtomicUsize, Condvar, Mutex, Ordering, fence};

#[derive(Default)]
pub struct Sleep {
    /// Sleepers that nobody has woken yet. It changes only under the lock.
    sleepers: AtomicUsize,
    state: Mutex<State>,
    woken: Condvar,
}

#[derive(Default)]
struct State {
    /// Wake-ups that no sleeper has taken yet.
    wakeups: usize,
    /// Whether a thread is in the wait of `sleep_elsewhere_unless`, or is returning from it. `waker` holds that
    /// thread's waker until it is used.
    is_one_elsewhere: bool,
    waker: Option<Waker>,
}

impl Sleep {
    pub fn sleep_unless(&self, has_work: impl FnOnce() -> bool) {
        let mut state = self.state.lock();
        if self.register_sleeper(has_work) {
            while state.wakeups == 0 {
                self.woken.wait(&mut state);
            }
            state.wakeups -= 1;
        }
    }

    /// Sleeps in `wait`, which `waker` ends, and which may end by itself. One thread at a time may do so.
    ///
    /// That thread absorbs all wake-ups until it returns, and must wake others if that proves too much work for one.
    pub fn sleep_elsewhere_unless(&self, has_work: impl FnOnce() -> bool, wait: impl FnOnce(), waker: Waker) {
        let mut state = self.state.lock();
        if self.register_sleeper(has_work) {
            (state.is_one_elsewhere, state.waker) = (true, Some(waker));
            drop(state);
            wait();
            let mut state = self.state.lock();
            (state.is_one_elsewhere, state.waker) = (false, None);
            self.sleepers.fetch_sub(1, Ordering::Relaxed);
        }
    }

    /// Counts the caller as a sleeper, unless there is work. The caller must hold the lock.
    fn register_sleeper(&self, has_work: impl FnOnce() -> bool) -> bool {
        self.sleepers.fetch_add(1, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        let has_work = has_work();
        if has_work {
            self.sleepers.fetch_sub(1, Ordering::Relaxed);
        }
        !has_work
    }

    /// Call this after adding work.
    #[inline]
    pub fn wake_one(&self) {
        fence(Ordering::SeqCst);
        if self.sleepers() > 0 {
            self.wake_a_sleeper();
        }
    }

    #[cold]
    fn wake_a_sleeper(&self) {
        let mut state = self.state.lock();
        if state.is_one_elsewhere {
            let waker = state.waker.take();
            drop(state);
            waker.into_iter().for_each(Waker::wake);
        } else if self.sleepers() > 0 {
            self.sleepers.fetch_sub(1, Ordering::Relaxed);
            state.wakeups += 1;
            drop(state);
            self.woken.notify_one();
        }
    }

    #[inline]
    pub fn sleepers(&self) -> usize {
        self.sleepers.load(Ordering::Relaxed)
    }
}
