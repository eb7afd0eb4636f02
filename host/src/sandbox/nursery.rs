//! Small slots whose pages are in memory already. Page faults are most of what an instance costs, so a
//! thread takes them ahead of time, for the module that was last instantiated.

use std::ops::Range;

use parking_lot::{Condvar, Mutex};

/// It is filled to this many once half are gone.
const SLOTS: usize = 256;

#[derive(Default)]
pub struct Nursery {
    state: Mutex<State>,
    wanted: Condvar,
}

#[derive(Default)]
struct State {
    ready: Vec<usize>,
    /// The bytes of each slot to bring in. It is empty when no more are wanted.
    order: Range<usize>,
}

impl Nursery {
    pub fn take(&self) -> Option<usize> {
        self.state.lock().ready.pop()
    }

    /// An instance has been made that touched these bytes.
    pub fn expect_more(&self, touched: Range<usize>) {
        let mut state = self.state.lock();
        if state.ready.len() < SLOTS / 2 && state.order.is_empty() {
            state.order = touched;
            self.wanted.notify_one();
        }
    }

    pub fn fill(&self, prepare: impl Fn(Range<usize>) -> Option<usize>) -> ! {
        loop {
            let mut state = self.state.lock();
            self.wanted.wait_while(&mut state, |state| state.order.is_empty());
            let order = state.order.clone();
            drop(state);
            let slot = prepare(order);
            let mut state = self.state.lock();
            state.ready.extend(slot);
            if slot.is_none() || state.ready.len() >= SLOTS {
                state.order = 0..0;
            }
        }
    }
}
