//! Callbacks that run long. At each tick of the watchdog, one can be killed, meet its time limit, or
//! give its worker to others and keep only its thread.
//!
//! A family has a share of those threads. While it uses them all, its other members wait at its gate.

use std::sync::atomic::Ordering::Relaxed;

use super::Node;
use super::context::{Context, Pace};
use super::family::Family;
use super::slot::State;
use super::turn::Actor;
use crate::actor::address::Address;
use crate::actor::failure::{Exit, Failure, Reason};
use crate::clock;

impl Context {
    /// Only processor time counts toward the limit, so waiting for a worker costs an actor nothing.
    pub fn preempt(&mut self) -> Result<(), Exit> {
        self.yielding = true;
        self.seat.time_this_turn();
        self.node.scheduler.release_next(&mut self.seat);
        let used = clock::thread_time();
        let (Pace::Ticked(began) | Pace::Long(began)) = self.pace else {
            self.pace = Pace::Ticked(used);
            return self.check_doom();
        };
        if used - began > self.role.limits.time.0 {
            let limit = Failure::limit("time", self.role.limits.time);
            return Err(Reason::Limit.because(format!("one callback ran for too long: {limit}")));
        }
        if self.pace == Pace::Ticked(began) {
            self.pace = Pace::Long(began);
            self.role.family.long_runners.fetch_add(1, Relaxed);
            self.meters().show(State::Long);
        }
        self.check_doom()?;
        self.account();
        self.node.scheduler.step_aside(&self.node, &mut self.seat);
        self.check_doom()
    }

    fn check_doom(&self) -> Result<(), Exit> {
        self.node.slot(self.address).mailbox.doomed().map_or(Ok(()), |exit| Err(*exit))
    }

    /// Books the time since the worker last read the clock to this actor.
    pub fn account(&mut self) {
        let lap = self.seat.lap();
        self.meters().busy_time.add(lap);
        self.node.tallies[self.seat.place()].busy_time.add(lap);
    }

    #[inline]
    pub fn end_callback(&mut self) {
        if let Pace::Long(_) = std::mem::replace(&mut self.pace, Pace::Brief) {
            self.end_long_callback();
        }
    }

    #[cold]
    fn end_long_callback(&self) {
        self.show_phase();
        let family = &self.role.family;
        family.long_runners.fetch_sub(1, Relaxed);
        if !family.has_its_share() {
            let waiting = std::mem::take(&mut *family.gate.lock());
            waiting.into_values().for_each(|actor| self.node.scheduler.submit(actor));
        }
    }
}

impl Family {
    #[inline]
    pub fn has_its_share(&self) -> bool {
        self.long_runners.load(Relaxed) >= self.limits.family_threads.0.max(1)
    }
}

impl Node {
    /// Keeps the actor, unless its family has room again or it is only to be buried. Both are checked
    /// under the gate's lock, which is taken after either changes.
    #[cold]
    pub(super) fn pass_gate(&self, mut actor: Actor) -> Option<Actor> {
        let (address, family) = (actor.context().address, actor.context().role.family.clone());
        let mut gate = family.gate.lock();
        if !family.has_its_share() || self.slot(address).mailbox.doomed().is_some() {
            return Some(actor);
        }
        gate.insert(address, actor);
        None
    }

    pub(super) fn take_from_gate(&self, address: Address) {
        let family = self.with_ties(address, |ties| ties.role.family.clone());
        if let Some(actor) = family.and_then(|family| family.gate.lock().remove(&address)) {
            self.scheduler.submit(actor);
        }
    }
}
