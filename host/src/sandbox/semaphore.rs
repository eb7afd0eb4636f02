//! A count with a limit, for which nobody waits.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct Semaphore {
    used: Arc<AtomicUsize>,
    max: usize,
}

/// Gives its amount back on drop.
pub struct Permit {
    used: Arc<AtomicUsize>,
    amount: usize,
}

impl Semaphore {
    pub fn new(max: usize) -> Self {
        Self { used: Arc::default(), max }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn take(&self, amount: usize) -> Option<Permit> {
        self.take_up_to(amount, self.max)
    }

    /// The last quarter is only for those that have priority.
    pub fn take_fairly(&self, amount: usize, has_priority: bool) -> Option<Permit> {
        self.take_up_to(amount, if has_priority { self.max } else { self.max / 4 * 3 })
    }

    fn take_up_to(&self, amount: usize, max: usize) -> Option<Permit> {
        let add = |used: usize| Some(used + amount).filter(|&total| total <= max);
        self.used.fetch_update(Relaxed, Relaxed, add).ok().map(|_| Permit { used: self.used.clone(), amount })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.used.fetch_sub(self.amount, Relaxed);
    }
}

#[test]
fn the_last_quarter_is_kept_for_those_with_priority() {
    let semaphore = Semaphore::new(8);
    let take_all = |has_priority| std::iter::from_fn(|| semaphore.take_fairly(1, has_priority)).collect::<Vec<_>>();
    let (ordinary, preferred) = (take_all(false), take_all(true));
    assert_eq!((ordinary.len(), preferred.len()), (6, 2));
    drop(ordinary);
    assert_eq!(semaphore.used(), 2);
}
