//! Idle actors give up their instances, and get new ones with their next envelopes.
//!
//! The awake list has the actors with an instance, ordered by when they last ran. A message does not touch that list. It
//! only notes the time in its own slot, and an entry that is out of date is moved when it comes to the front.
//!
//! To hibernate an actor, a thread takes its run token, as a worker does. So mail that comes meanwhile is seen when the
//! token is parked again.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::Runtime;
use super::token::{NoInstance, RunToken};
use crate::actor::address::Address;
use crate::clock::{self, MILLISECOND, SECOND};
use crate::manifest::Settings;
use crate::registry::Meters;

/// The hibernating thread may fall this many actors behind. It should do most of the work, because what a worker keeps of
/// an actor lies among instances in the heap, and holds their pages once they are gone.
const BACKLOG: usize = 4096;

/// A worker that makes an instance beyond that backlog takes this many steps to hibernate others, so the limit holds however
/// fast actors wake.
const STEPS_FOR_A_WORKER: usize = 3;

/// A worker leaves memories above this size to the hibernating thread, and looks past `MAX_SKIPPED` of them.
const MAX_MEMORY_FOR_A_WORKER: u64 = 1 << 20;
const MAX_SKIPPED: usize = 256;

/// An actor with more state than this would save little by hibernating, and be slow to wake.
const MAX_SNAPSHOT_BYTES: usize = 32 << 20;

/// However many actors are awake, one that has run this lately stays so.
const MIN_IDLE: u64 = MILLISECOND;

/// After this many instances have gone, the memory that they leave behind is given back when the thread is next idle.
const GONE_FOR_A_TRIM: usize = 1000;

pub struct AwakeList {
    state: Mutex<State>,
    changed: Condvar,
    hibernated: AtomicUsize,
    max_awake: usize,
    hibernate_after: u64,
}

#[derive(Default)]
struct State {
    /// Each actor's time is also in its meters, as `listed`.
    list: BTreeSet<(u64, Address)>,
    /// How many actors have left the list since the last trim.
    gone: usize,
}

impl AwakeList {
    pub(super) fn new(settings: &Settings) -> Self {
        let (state, changed, hibernated) = Default::default();
        Self { state, changed, hibernated, max_awake: settings.awake.0, hibernate_after: settings.hibernate_after.0 }
    }

    pub fn hibernated(&self) -> usize {
        self.hibernated.load(Relaxed)
    }

    pub(super) fn count_hibernated(&self, change: isize) {
        self.hibernated.fetch_add(change.cast_unsigned(), Relaxed);
    }

    /// The loop of the hibernating thread.
    pub fn run(&self, runtime: &Runtime) -> ! {
        let mut last_trim = 0;
        loop {
            while self.step(runtime, u64::MAX) {}
            let mut state = self.state.lock();
            let now = clock::now();
            let trim_at = if state.gone < GONE_FOR_A_TRIM { u64::MAX } else { last_trim + SECOND };
            // While actors are hibernated as fast as they wake, their memory is used again, and a trim would be wasted.
            if trim_at <= now && state.list.len() < self.max_awake {
                (state.gone, last_trim) = (0, now);
                drop(state);
                runtime.catalog.sandbox.trim();
            } else {
                let until = self.first_due(&state).unwrap_or(u64::MAX).min(trim_at.max(now + SECOND));
                self.changed.wait_for(&mut state, Duration::from_nanos(until.saturating_sub(now)));
            }
        }
    }

    /// When the front of the list is to be looked at.
    fn first_due(&self, state: &State) -> Option<u64> {
        let idle = if state.list.len() > self.max_awake { 0 } else { self.hibernate_after };
        state.list.first().map(|(since, _)| since.saturating_add(idle.max(MIN_IDLE)))
    }

    /// Takes a step toward hibernating the actor that has been idle for longest. Returns false if none is due.
    fn step(&self, runtime: &Runtime, max_memory: u64) -> bool {
        let registry = runtime.registry();
        let mut state = self.state.lock();
        let now = clock::now();
        let is_due = self.first_due(&state).is_some_and(|due| due <= now);
        let mut front = state.list.iter().take(if is_due { MAX_SKIPPED } else { 0 });
        let Some(&(listed, address)) =
            front.find(|&&(_, address)| registry.slot(address).meters.memory.get() <= max_memory)
        else {
            return false;
        };
        let slot = registry.slot(address);
        let last_ran = slot.meters.last_ran.get();
        let idle = if last_ran <= listed { slot.mailbox.take_idle(address) } else { None };
        // An actor that is busy goes to the back.
        self.relist(&mut state, address, &slot.meters, Some(if last_ran > listed { last_ran } else { now }));
        drop(state);
        if let Some(token) = idle {
            if slot.meters.last_ran.get() == last_ran { hibernate(token) } else { token }.park();
        }
        true
    }

    /// Moves an actor to `time` in the list, or with `None` takes it out.
    fn relist(&self, state: &mut State, address: Address, meters: &Meters, time: Option<u64>) {
        let was_listed = state.list.remove(&(meters.listed.get(), address));
        if let Some(time) = time {
            meters.listed.set(time);
            state.list.insert((time, address));
        }
        state.gone += usize::from(was_listed && time.is_none());
        let is_new = !was_listed && time.is_some();
        if (is_new && [1, self.max_awake + 1].contains(&state.list.len())) || state.gone == GONE_FOR_A_TRIM {
            self.changed.notify_one();
        }
    }

    /// Returns how many actors are awake now.
    fn add(&self, address: Address, meters: &Meters) -> usize {
        let mut state = self.state.lock();
        // The time is that of the callback, since this thread may have been held up after it answered the starter.
        self.relist(&mut state, address, meters, Some(meters.last_ran.get()));
        state.list.len()
    }

    pub(super) fn remove(&self, address: Address, meters: &Meters) {
        self.relist(&mut self.state.lock(), address, meters, None);
    }
}

/// A callback has returned. If it was the first in its instance, this puts the actor in the awake list, or with
/// `hibernate_after = "0s"` hibernates it again.
pub(super) fn note_callback(mut token: RunToken) -> RunToken {
    let context = token.context();
    let (runtime, code) = (context.runtime, context.owner.role.code());
    let list = &runtime.awake;
    if std::mem::replace(&mut context.is_listed, true) || !code.can_hibernate() {
        return token;
    }
    let awake = list.add(context.owner.address, context.meters());
    // Near the limit, a spare core is better left to the hibernating thread.
    if awake + BACKLOG < list.max_awake {
        code.expect_more();
    }
    let steps = awake.saturating_sub(list.max_awake + BACKLOG).min(1) * STEPS_FOR_A_WORKER;
    (0..steps).all(|_| list.step(runtime, MAX_MEMORY_FOR_A_WORKER));
    if list.hibernate_after == 0 { hibernate(token) } else { token }
}

#[cold]
pub(super) fn hibernate(token: RunToken) -> RunToken {
    let RunToken::Awake(mut instance) = token else { return token };
    let context = instance.host();
    context.runtime.awake.remove(context.address(), context.meters());
    // A memory hardly ever gets emptier, and each look is dear. So an actor that is too large is not listed again.
    let Some(snapshot) = instance.live().and_then(|live| live.snapshot(MAX_SNAPSHOT_BYTES)) else {
        return RunToken::Awake(instance);
    };
    let mut context = instance.into_host();
    context.resources.shrink(&mut context.owner.charge);
    context.is_listed = false;
    RunToken::asleep(context, NoInstance::Hibernated(snapshot))
}
