//! The worker context: the state that a worker's thread carries from turn to turn.
//!
//! Reading the clock costs a tenth of a small message. So a worker that stays busy times only some
//! turns, and books the time since the last one to that turn's job: a sample, as in a profiler.

use crate::{clock, sampling};

/// This many turns after a wake-up are all timed.
const EXACT_TURNS: u8 = 32;

/// After those, one turn in this many is timed. The number is prime, so jobs that take turns are sampled alike.
const SAMPLE: u8 = 13;

pub struct WorkerContext<J> {
    pub(super) next: Option<J>,
    /// When the clock was last read.
    pub(super) now: u64,
    pub(super) index: u16,
    /// Whether the last job handed its worker to a spare thread. The queues then get a slice before the next such job.
    pub(super) stepped_aside: bool,
    exact_turns: u8,
    untimed_turns: u8,
}

impl<J> Default for WorkerContext<J> {
    fn default() -> Self {
        Self { next: None, now: 0, index: 0, stepped_aside: false, exact_turns: 0, untimed_turns: 0 }
    }
}

impl<J> WorkerContext<J> {
    /// The worker's index. It can change during a long turn.
    #[inline]
    pub fn index(&self) -> usize {
        self.index.into()
    }

    /// A recent time, which costs nothing to read.
    #[inline]
    pub fn now(&self) -> u64 {
        self.now
    }

    /// Resets the timing when the thread takes over the worker at `index`, or wakes up as that worker.
    pub(super) fn take(&mut self, index: usize) {
        (self.index, self.now, self.exact_turns, self.untimed_turns) = (index as u16, clock::now(), EXACT_TURNS, 0);
        sampling::note_wake_up(self.now);
    }

    /// Call this once as a turn ends. If it returns true, call [`lap`](Self::lap).
    #[inline]
    pub fn is_timed(&mut self) -> bool {
        self.untimed_turns = self.untimed_turns.saturating_sub(1);
        self.untimed_turns == 0
    }

    /// Forces the timing of a turn that is known to be longer than most.
    #[inline]
    pub fn time_this_turn(&mut self) {
        self.untimed_turns = 0;
    }

    /// Reads the clock, and returns the time since it was last read.
    pub fn lap(&mut self) -> u64 {
        self.exact_turns = self.exact_turns.saturating_sub(1);
        self.untimed_turns = if self.exact_turns > 0 { 0 } else { SAMPLE };
        let before = std::mem::replace(&mut self.now, clock::now());
        self.now - before
    }
}
