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
    beds: Mutex<Beds>,
    woken: Condvar,
}

#[derive(Default)]
struct Beds {
    /// Wake-ups that no sleeper has taken yet.
    wakeups: usize,
    /// Whether one sleeps elsewhere, or is getting up from there, and its waker until that is used.
    is_one_elsewhere: bool,
    waker: Option<Waker>,
}

impl Sleep {
    pub fn sleep_unless(&self, has_work: impl FnOnce() -> bool) {
        let mut beds = self.beds.lock();
        if self.lie_down(has_work) {
            while beds.wakeups == 0 {
                self.woken.wait(&mut beds);
            }
            beds.wakeups -= 1;
        }
    }

    /// Sleeps in `wait`, which `waker` ends, and which may end by itself. One thread at a time may do so.
    ///
    /// It takes all wake-ups until it is back, and must wake others if that proves too much work for one.
    pub fn sleep_elsewhere_unless(&self, has_work: impl FnOnce() -> bool, wait: impl FnOnce(), waker: Waker) {
        let mut beds = self.beds.lock();
        if self.lie_down(has_work) {
            (beds.is_one_elsewhere, beds.waker) = (true, Some(waker));
            drop(beds);
            wait();
            let mut beds = self.beds.lock();
            (beds.is_one_elsewhere, beds.waker) = (false, None);
            self.sleepers.fetch_sub(1, Ordering::Relaxed);
        }
    }

    /// Under the lock: counts a sleeper, unless there is work.
    fn lie_down(&self, has_work: impl FnOnce() -> bool) -> bool {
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
        let mut beds = self.beds.lock();
        if beds.is_one_elsewhere {
            let waker = beds.waker.take();
            drop(beds);
            waker.into_iter().for_each(Waker::wake);
        } else if self.sleepers() > 0 {
            self.sleepers.fetch_sub(1, Ordering::Relaxed);
            beds.wakeups += 1;
            drop(beds);
            self.woken.notify_one();
        }
    }

    #[inline]
    pub fn sleepers(&self) -> usize {
        self.sleepers.load(Ordering::Relaxed)
    }
}
