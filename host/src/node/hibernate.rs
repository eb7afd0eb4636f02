//! Idle actors give up their instances, and get new ones with their next envelope.
//!
//! Those that are awake are listed by when they last ran. A message does not touch that list: it only
//! notes the time in its own slot, and an entry that is out of date is moved when it comes to the front.
//!
//! To hibernate an actor is to hold its resident, as a worker does. So mail that comes meanwhile is seen
//! when it is parked again.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::Node;
use super::context::{Context, Phase};
use super::slot::State;
use super::turn::{Actor, Remains};
use crate::actor::address::Address;
use crate::clock::{self, MILLISECOND, SECOND};
use crate::sandbox::{Instance, Snapshot};

/// The hibernating thread may fall this far behind. It should do most of the work: what a worker keeps of
/// an actor lies among instances in the heap, and holds their pages once they are gone.
const BACKLOG: usize = 4096;

/// A worker that makes an instance beyond that takes this many steps to hibernate others, so the limit
/// holds however fast actors wake.
const STEPS_FOR_A_WORKER: usize = 3;

/// It leaves larger memories to the hibernating thread.
const LARGEST_FOR_A_WORKER: u64 = 1 << 20;

/// It looks past this many of those.
const MOST_PASSED: usize = 256;

/// An actor with more state than this would save little by hibernating, and be slow to wake.
const MOST_BYTES: usize = 32 << 20;

/// However many are awake, one that has run so lately stays.
const LEAST_IDLE: u64 = MILLISECOND;

/// After this many instances have gone, their leavings are given back at the next pause.
const GONE_FOR_A_TRIM: usize = 1000;

#[derive(Default)]
pub struct Dormitory {
    awake: Mutex<Awake>,
    changed: Condvar,
    pub hibernated: AtomicUsize,
}

#[derive(Default)]
struct Awake {
    /// Each one's time is also in its slot, as `listed`.
    list: BTreeSet<(u64, Address)>,
    /// How many have left the list since the last trim.
    gone: usize,
}

impl Node {
    /// The loop of the hibernating thread.
    pub(super) fn hibernate_the_idle(&self) -> ! {
        let mut trimmed = 0;
        loop {
            while self.hibernate_one(u64::MAX) {}
            let (mut awake, now) = (self.dormitory.awake.lock(), clock::now());
            let trim = if awake.gone < GONE_FOR_A_TRIM { u64::MAX } else { trimmed + SECOND };
            let due = self.first_due(&awake).unwrap_or(u64::MAX);
            // While actors are hibernated as fast as they wake, their room is used again.
            if trim <= now && awake.list.len() < self.settings.awake.0 {
                (awake.gone, trimmed) = (0, now);
                drop(awake);
                self.sandbox.trim();
            } else {
                let until = due.min(trim.max(now + SECOND));
                self.dormitory.changed.wait_for(&mut awake, Duration::from_nanos(until.saturating_sub(now)));
            }
        }
    }

    /// When the front of the list is to be looked at.
    fn first_due(&self, awake: &Awake) -> Option<u64> {
        let is_crowded = awake.list.len() > self.settings.awake.0;
        let idle = if is_crowded { 0 } else { self.settings.hibernate_after.0 };
        awake.list.first().map(|(since, _)| since.saturating_add(idle.max(LEAST_IDLE)))
    }

    /// Takes a step toward hibernating the actor that has been idle for longest, unless none is due.
    fn hibernate_one(&self, largest: u64) -> bool {
        let (mut awake, now) = (self.dormitory.awake.lock(), clock::now());
        let is_due = self.first_due(&awake).is_some_and(|due| due <= now);
        let mut front = awake.list.iter().take(if is_due { MOST_PASSED } else { 0 });
        let Some(&(listed, address)) = front.find(|&&(_, address)| self.slot(address).meters.memory.get() <= largest)
        else {
            return false;
        };
        let slot = self.slot(address);
        let last_ran = slot.meters.last_ran.get();
        let idle = if last_ran <= listed { slot.mailbox.borrow(address) } else { None };
        // One that is busy goes to the back.
        self.relist(&mut awake, address, Some(if last_ran > listed { last_ran } else { now }));
        drop(awake);
        if let Some(actor) = idle {
            self.put_back(if slot.meters.last_ran.get() == last_ran { actor.hibernate(self) } else { actor });
        }
        true
    }

    fn relist(&self, awake: &mut Awake, address: Address, time: Option<u64>) {
        let listed = &self.slot(address).meters.listed;
        let was_listed = awake.list.remove(&(listed.get(), address));
        if let Some(time) = time {
            listed.set(time);
            awake.list.insert((time, address));
        }
        awake.gone += usize::from(was_listed && time.is_none());
        let has_come = !was_listed && time.is_some();
        if (has_come && [1, self.settings.awake.0 + 1].contains(&awake.list.len())) || awake.gone == GONE_FOR_A_TRIM {
            self.dormitory.changed.notify_one();
        }
    }

    /// The actor has no instance any more.
    pub(super) fn unlist(&self, address: Address) {
        self.relist(&mut self.dormitory.awake.lock(), address, None);
    }

    /// The actor has an instance, and is running.
    #[cold]
    pub(super) fn list(&self, context: &Context) {
        let (count, most) = (|| self.dormitory.awake.lock().list.len(), self.settings.awake.0);
        self.relist(&mut self.dormitory.awake.lock(), context.address, Some(clock::now()));
        // Near the limit, a spare core is better left to the hibernating thread.
        if count() + BACKLOG < most {
            context.role.blueprint.module.expect_more();
        }
        (0..STEPS_FOR_A_WORKER).all(|_| count() > most + BACKLOG && self.hibernate_one(LARGEST_FOR_A_WORKER));
    }
}

impl Actor {
    #[cold]
    pub(super) fn hibernate(self, node: &Node) -> Self {
        let Self::Awake(mut instance) = self else { return self };
        let Some(snapshot) = instance.live().and_then(|live| live.snapshot(MOST_BYTES)) else {
            // A memory hardly ever gets emptier, and each look is dear. So it is not listed again.
            node.unlist(instance.host().address);
            return Self::Awake(instance);
        };
        let mut context = Box::new(instance.into_host());
        let Context { calls, owed, timers, charge, .. } = &mut *context;
        calls.shrink(charge);
        owed.shrink(charge);
        timers.shrink(charge);
        node.unlist(context.address);
        context.keep(snapshot);
        Self::Dormant(context)
    }
}

impl Context {
    /// It is hibernated from now on.
    pub(super) fn keep(&mut self, snapshot: Snapshot) {
        self.meters().memory.set(snapshot.bytes() as u64);
        if self.phase == Phase::Started {
            self.meters().show(State::Hibernated);
        }
        (self.snapshot, self.is_listed) = (Some(snapshot), false);
        self.node.dormitory.hibernated.fetch_add(1, Relaxed);
    }

    /// Gives a new or hibernated actor its instance.
    #[cold]
    pub(super) fn awaken(mut self, node: &Node) -> Result<Box<Instance<Self>>, Remains> {
        let module = self.role.blueprint.module.clone();
        let Some(snapshot) = self.snapshot.take() else { return Instance::new(&module, self) };
        node.dormitory.hibernated.fetch_sub(1, Relaxed);
        self.show_phase();
        Instance::restore(&module, self, snapshot)
    }
}
