//! Lets threads sleep without missing work.
//!
//! A sleeper counts itself and then looks for work once more. A waker adds work and then looks for
//! sleepers. With a fence between the two steps of each, at least one sees the other.

use crate::sync::{AtomicUsize, Condvar, Mutex, Ordering, fence};

#[derive(Default)]
pub struct Sleep {
    /// Sleepers that nobody has woken yet. It changes only under the lock.
    sleepers: AtomicUsize,
    /// Wake-ups that no sleeper has taken yet.
    wakeups: Mutex<usize>,
    woken: Condvar,
}

impl Sleep {
    pub fn sleep_unless(&self, has_work: impl FnOnce() -> bool) {
        let mut wakeups = self.wakeups.lock();
        self.sleepers.fetch_add(1, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        if has_work() {
            self.sleepers.fetch_sub(1, Ordering::Relaxed);
            return;
        }
        while *wakeups == 0 {
            self.woken.wait(&mut wakeups);
        }
        *wakeups -= 1;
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
        let mut wakeups = self.wakeups.lock();
        if self.sleepers() > 0 {
            self.sleepers.fetch_sub(1, Ordering::Relaxed);
            *wakeups += 1;
            drop(wakeups);
            self.woken.notify_one();
        }
    }

    #[inline]
    pub fn sleepers(&self) -> usize {
        self.sleepers.load(Ordering::Relaxed)
    }
}
