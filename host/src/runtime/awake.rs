//! The awake list: the actors with an instance, ordered by when they last ran, and which of them is to hibernate next.
//!
//! A message does not touch the list. It only notes the time in its own slot, and an entry that is out of date is moved when
//! it comes to the front.
//!
//! The list has two segments, as the cache policy 2Q has. An actor begins among the newcomers, of which only a few stay awake.
//! So a burst of spawns, or one call to each of a million actors, goes through the same few instances, whose pages are in
//! memory already. An actor that is woken soon after it has hibernated has shown that it is in use, and becomes a regular.
//! So does one that has grown large, as it would be slow to wake.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::{Runtime, hibernation};
use crate::actor::address::Address;
use crate::clock::{self, MILLISECOND, SECOND};
use crate::manifest::Settings;
use crate::registry::Meters;

/// The instances of this many small actors still fit a processor's cache.
const MAX_NEWCOMERS: usize = 256;

/// The hibernating thread is woken for this many newcomers at a time.
const NEWCOMERS_AT_ONCE: usize = 64;

/// The hibernating thread may fall this many actors behind. It should do most of the work, because what a worker keeps of
/// an actor lies among instances in the heap, and holds their pages once they are gone.
const BACKLOG: usize = 4096;
const BACKLOG_OF_NEWCOMERS: usize = 2 * NEWCOMERS_AT_ONCE;

/// A worker that makes an instance beyond that backlog takes this many steps to hibernate others, so the limit holds however
/// fast actors wake.
const STEPS_FOR_A_WORKER: usize = 3;

/// A worker leaves memories above this size to the hibernating thread, and looks past `MAX_SKIPPED` of them.
const MAX_MEMORY_FOR_A_WORKER: u64 = 1 << 20;
const MAX_SKIPPED: usize = 256;

/// However many actors are awake, one that has run this lately stays so.
const MIN_IDLE: u64 = MILLISECOND;

/// An actor that was never listed can leave a spare instance too.
const MAX_SWEEP_PAUSE: u64 = 10 * SECOND;

pub struct AwakeList {
    state: Mutex<State>,
    changed: Condvar,
    hibernated: AtomicUsize,
    /// Counts hibernations, and wraps around.
    serial: AtomicU32,
    max_awake: usize,
    pub(super) hibernate_after: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Segment {
    Newcomer,
    Regular,
}

#[derive(Default)]
struct State {
    /// A set for each [`Segment`]. Each actor's time is also in its meters, as `listed`.
    segments: [BTreeSet<(u64, Address)>; 2],
    /// Whether an actor has left since the last sweep, or that sweep has left spare instances.
    needs_sweep: bool,
    /// When the hibernating thread will next look by itself.
    asleep_until: u64,
}

impl State {
    fn segment(&self, segment: Segment) -> &BTreeSet<(u64, Address)> {
        &self.segments[segment as usize]
    }

    fn len(&self) -> usize {
        self.segments.iter().map(BTreeSet::len).sum()
    }

    fn insert(&mut self, segment: Segment, address: Address, meters: &Meters, time: u64) {
        meters.listed.set(time);
        self.segments[segment as usize].insert((time, address));
    }

    fn relist(&mut self, segment: Segment, address: Address, meters: &Meters, time: u64) {
        self.remove(address, meters);
        self.insert(segment, address, meters, time);
    }

    fn remove(&mut self, address: Address, meters: &Meters) {
        self.segments.iter_mut().any(|segment| segment.remove(&(meters.listed.get(), address)));
    }
}

impl AwakeList {
    pub(super) fn new(settings: &Settings) -> Self {
        let (state, changed, hibernated, serial) = Default::default();
        let (max_awake, hibernate_after) = (settings.awake.0, settings.hibernate_after.0);
        Self { state, changed, hibernated, serial, max_awake, hibernate_after }
    }

    pub fn hibernated(&self) -> usize {
        self.hibernated.load(Relaxed)
    }

    pub(super) fn count_hibernated(&self, change: isize) {
        self.hibernated.fetch_add(change.cast_unsigned(), Relaxed);
    }

    /// Returns the number that [`segment`](Self::segment) needs when the actor wakes.
    pub(super) fn next_serial(&self) -> u32 {
        self.serial.fetch_add(1, Relaxed)
    }

    /// An actor is a regular if the whole list would have been long enough to keep it awake since its last hibernation. With
    /// `hibernate_after = "never"`, all are.
    pub(super) fn segment(&self, last_hibernation: Option<u32>) -> Segment {
        let is_recent = |serial| self.serial.load(Relaxed).wrapping_sub(serial) as usize <= self.max_awake;
        let is_regular = self.hibernate_after == u64::MAX || last_hibernation.is_some_and(is_recent);
        if is_regular { Segment::Regular } else { Segment::Newcomer }
    }

    /// Lists an actor as idle from `time` on. This worker may have to hibernate others for it.
    pub(super) fn add(&self, runtime: &Runtime, segment: Segment, address: Address, time: u64) {
        let mut state = self.state.lock();
        state.insert(segment, address, &runtime.registry().slot(address).meters, time);
        let (awake, newcomers) = (state.len(), state.segment(Segment::Newcomer).len());
        let is_due_sooner = time.saturating_add(self.hibernate_after) < state.asleep_until;
        drop(state);
        if is_due_sooner || awake == self.max_awake.wrapping_add(1) || newcomers == MAX_NEWCOMERS + NEWCOMERS_AT_ONCE {
            self.changed.notify_one();
        }
        if awake.saturating_sub(BACKLOG) > self.max_awake || newcomers > MAX_NEWCOMERS + BACKLOG_OF_NEWCOMERS {
            (0..STEPS_FOR_A_WORKER).all(|_| self.step(runtime, MAX_MEMORY_FOR_A_WORKER));
        }
    }

    pub(super) fn remove(&self, address: Address, meters: &Meters) {
        let mut state = self.state.lock();
        state.remove(address, meters);
        if !std::mem::replace(&mut state.needs_sweep, true) {
            self.changed.notify_one();
        }
    }

    /// The loop of the hibernating thread, which also sweeps the sandbox once a second while instances come and go.
    pub fn run(&self, runtime: &Runtime) -> ! {
        let mut last_sweep = 0;
        loop {
            while self.step(runtime, u64::MAX) {}
            let mut state = self.state.lock();
            let now = clock::now();
            let sweep_at = last_sweep + if state.needs_sweep { SECOND } else { MAX_SWEEP_PAUSE };
            if sweep_at <= now {
                // While actors are hibernated as fast as they wake, their memory is used again, and a trim would be wasted.
                let is_full = state.len() >= self.max_awake;
                (state.needs_sweep, last_sweep) = (false, now);
                drop(state);
                let has_spares = runtime.catalog.sandbox.sweep(!is_full);
                self.state.lock().needs_sweep |= has_spares;
            } else {
                let until = self.first_due(&state).map_or(u64::MAX, |(due, _)| due).min(sweep_at);
                state.asleep_until = until;
                self.changed.wait_for(&mut state, Duration::from_nanos(until.saturating_sub(now)));
                state.asleep_until = 0;
            }
        }
    }

    /// The segment whose front is to be looked at next, and when.
    fn first_due(&self, state: &State) -> Option<(u64, Segment)> {
        let due = |segment| {
            let is_crowded = segment == Segment::Newcomer && state.segment(segment).len() > MAX_NEWCOMERS;
            let idle = if is_crowded || state.len() > self.max_awake { 0 } else { self.hibernate_after };
            state.segment(segment).first().map(|(since, _)| (since.saturating_add(idle.max(MIN_IDLE)), segment))
        };
        [Segment::Newcomer, Segment::Regular].into_iter().filter_map(due).min_by_key(|&(due, _)| due)
    }

    /// Takes a step toward hibernating the actor that has been idle for longest. Returns false if none is due.
    fn step(&self, runtime: &Runtime, max_memory: u64) -> bool {
        let registry = runtime.registry();
        let mut state = self.state.lock();
        let now = clock::now();
        let Some((_, segment)) = self.first_due(&state).filter(|&(due, _)| due <= now) else { return false };
        let mut front = state.segment(segment).iter().take(MAX_SKIPPED);
        let Some(&(listed, address)) =
            front.find(|&&(_, address)| registry.slot(address).meters.memory.get() <= max_memory)
        else {
            return false;
        };
        let slot = registry.slot(address);
        let last_ran = slot.meters.last_ran.get();
        let idle = if last_ran <= listed { slot.mailbox.take_idle(address) } else { None };
        // An actor that is busy goes to the back. It is plainly in use, so it does not crowd the newcomers either.
        let segment = if last_ran <= listed && idle.is_none() { Segment::Regular } else { segment };
        state.relist(segment, address, &slot.meters, if last_ran > listed { last_ran } else { now });
        drop(state);
        if let Some(mut token) = idle {
            if segment == Segment::Newcomer && hibernation::is_large(&mut token) {
                self.state.lock().relist(Segment::Regular, address, &slot.meters, listed);
                token.park();
                return true;
            }
            if slot.meters.last_ran.get() == last_ran { hibernation::hibernate(token) } else { token }.park();
        }
        true
    }
}
