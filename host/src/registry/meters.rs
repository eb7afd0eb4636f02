//! The numbers that an actor's runner publishes, for `ps`, the metrics and hibernation to read without a lock.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};

use crate::lifecycle::Phase;

/// A number that one thread at a time writes.
#[derive(Default)]
pub struct Meter(AtomicU64);

impl Meter {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// With one writer, this needs no locked instruction.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.store(self.get() + amount, Relaxed);
    }
}

/// What other threads see of an actor's phase.
#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Starting,
    Running,
    /// The actor is in a callback that has run for a whole slice.
    RunningLong,
    Upgrading,
    Stopping,
    Hibernated,
}

impl From<Phase> for State {
    fn from(phase: Phase) -> Self {
        match phase {
            Phase::Unborn | Phase::Starting | Phase::Resuming => Self::Starting,
            Phase::Running => Self::Running,
            Phase::Upgrading => Self::Upgrading,
            Phase::Stopping => Self::Stopping,
        }
    }
}

/// Only the holder of the actor's run token writes these, unless a field says otherwise.
#[derive(Default)]
pub struct Meters {
    pub messages: Meter,
    pub busy_time: Meter,
    pub memory: Meter,
    /// When its last callback returned.
    pub last_ran: Meter,
    /// The time under which the actor is in the awake list. It is written under that list's lock.
    pub listed: Meter,
    /// It is written under the lock of the tracers.
    pub is_traced: AtomicBool,
    state: AtomicU8,
}

impl Meters {
    pub(super) fn reset(&self) {
        [&self.messages, &self.busy_time, &self.memory].iter().for_each(|meter| meter.set(0));
        self.is_traced.store(false, Relaxed);
        self.show(State::Starting);
    }

    pub fn show(&self, state: State) {
        self.state.store(state as u8, Relaxed);
    }

    pub fn state(&self) -> State {
        use State::*;
        [Starting, Running, RunningLong, Upgrading, Stopping, Hibernated][usize::from(self.state.load(Relaxed))]
    }
}
