//! Drives the wheel from the monotonic clock. The thread sleeps until the wheel has work.

use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::wheel::{Key, Wheel};
use crate::clock::{self, MILLISECOND};

const TICK: u64 = MILLISECOND;

/// The lock is released after this many timers, so that workers can set theirs.
const BATCH: usize = 256;

pub struct Timers<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    wheel: Wheel<T>,
    /// The tick that the thread sleeps until, or zero while it is awake.
    asleep_until: u64,
}

impl<T> Default for Timers<T> {
    fn default() -> Self {
        Self { state: Mutex::new(State { wheel: Wheel::default(), asleep_until: 0 }), changed: Condvar::new() }
    }
}

impl<T> Timers<T> {
    pub fn add(&self, deadline: u64, value: T) -> Key {
        let tick = deadline.div_ceil(TICK);
        let mut state = self.state.lock();
        if tick < state.asleep_until {
            state.asleep_until = 0;
            self.changed.notify_one();
        }
        state.wheel.add(tick, value)
    }

    /// Returns false if the timer has fired, or is about to.
    pub fn cancel(&self, key: Key) -> bool {
        self.state.lock().wheel.cancel(key).is_some()
    }

    /// The next time at which [`pop`](Self::pop) has anything to do. A virtual clock uses this.
    pub fn next_time(&self) -> Option<u64> {
        self.state.lock().wheel.next_tick().map(|tick| tick.saturating_mul(TICK))
    }

    pub fn pop(&self, now: u64) -> Option<T> {
        self.state.lock().wheel.pop(now / TICK)
    }

    /// Gives each timer to `fire` when it is due, with no lock held.
    pub fn run(&self, mut fire: impl FnMut(T)) -> ! {
        let mut due = Vec::with_capacity(BATCH);
        let mut state = self.state.lock();
        loop {
            let now = clock::now();
            due.extend(std::iter::from_fn(|| state.wheel.pop(now / TICK)).take(BATCH));
            if due.is_empty() {
                state.asleep_until = state.wheel.next_tick().unwrap_or(u64::MAX);
                let wait = Duration::from_nanos(state.asleep_until.saturating_mul(TICK) - now);
                self.changed.wait_for(&mut state, wait);
                state.asleep_until = 0;
            } else {
                MutexGuard::unlocked(&mut state, || due.drain(..).for_each(&mut fire));
            }
        }
    }
}
