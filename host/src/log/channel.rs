//! One tenant's part of the log: the bounds on what it can add, and its latest lines.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Allowed, QUEUED_LINES, Rate};
use crate::clock;

/// However slowly the log is read, a tenant leaves most of the queue to the others.
const MAX_QUEUED: usize = QUEUED_LINES / 4;

const KEPT_BYTES: usize = 256 << 10;

pub struct Channel {
    pub(super) tenant: Arc<str>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    per_second: usize,
    /// The host's lines about the tenant have a rate of their own, so a guest's flood cannot hide them.
    rates: [Rate; 2],
    queued: usize,
    kept: VecDeque<Arc<str>>,
    kept_bytes: usize,
    /// How many lines have ever been written.
    written: usize,
}

impl Channel {
    pub fn new(tenant: Arc<str>) -> Self {
        Self { tenant, state: Mutex::default() }
    }

    pub fn set_rate(&self, per_second: usize) {
        self.state.lock().per_second = per_second;
    }

    /// Unless this returns `No`, one line counts as queued until [`note_written`](Self::note_written).
    pub(super) fn admit(&self, is_guest: bool) -> Allowed {
        let state = &mut *self.state.lock();
        if state.queued >= MAX_QUEUED {
            return Allowed::No;
        }
        let allowed = state.rates[usize::from(is_guest)].allow(clock::now(), state.per_second);
        state.queued += usize::from(allowed != Allowed::No);
        allowed
    }

    /// With `None`, the line has been dropped.
    pub(super) fn note_written(&self, line: Option<String>) {
        let mut state = self.state.lock();
        state.queued -= 1;
        let Some(line) = line else { return };
        (state.kept_bytes, state.written) = (state.kept_bytes + line.len(), state.written + 1);
        state.kept.push_back(line.into());
        while state.kept_bytes > KEPT_BYTES {
            state.kept_bytes -= state.kept.pop_front().map_or(0, |oldest| oldest.len());
        }
    }

    /// Returns the lines that are kept, from the one with the number `next` on, and moves `next` past them.
    pub fn read(&self, next: &mut usize) -> Vec<Arc<str>> {
        let state = self.state.lock();
        let new = state.written - std::mem::replace(next, state.written);
        state.kept.iter().skip(state.kept.len().saturating_sub(new)).cloned().collect()
    }

    pub fn forget(&self) {
        let mut state = self.state.lock();
        (state.kept, state.kept_bytes) = (VecDeque::new(), 0);
    }
}
