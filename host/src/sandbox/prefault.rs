//! Small regions whose pages are in memory already. Page faults are most of what an instance costs, so a
//! thread takes them ahead of time, for the module that was last instantiated.

use std::ops::Range;

use parking_lot::{Condvar, Mutex};

/// The pool is filled to this many regions once half are gone.
const REGIONS: usize = 256;

#[derive(Default)]
pub struct PrefaultPool {
    state: Mutex<State>,
    wanted: Condvar,
}

#[derive(Default)]
struct State {
    ready: Vec<usize>,
    /// The bytes of each region to bring in. The range is empty when no more are wanted.
    wanted_bytes: Range<usize>,
}

impl PrefaultPool {
    pub fn take(&self) -> Option<usize> {
        self.state.lock().ready.pop()
    }

    /// Asks for a refill if the pool is low. `touched` is the range of bytes that a new instance has touched.
    pub fn expect_more(&self, touched: Range<usize>) {
        let mut state = self.state.lock();
        if state.ready.len() < REGIONS / 2 && state.wanted_bytes.is_empty() {
            state.wanted_bytes = touched;
            self.wanted.notify_one();
        }
    }

    pub fn fill(&self, prepare: impl Fn(Range<usize>) -> Option<usize>) -> ! {
        loop {
            let mut state = self.state.lock();
            self.wanted.wait_while(&mut state, |state| state.wanted_bytes.is_empty());
            let bytes = state.wanted_bytes.clone();
            drop(state);
            let region = prepare(bytes);
            let mut state = self.state.lock();
            state.ready.extend(region);
            if region.is_none() || state.ready.len() >= REGIONS {
                state.wanted_bytes = 0..0;
            }
        }
    }
}
