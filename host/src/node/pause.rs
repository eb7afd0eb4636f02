//! Brings every actor to rest, by collecting all their residents. Nothing can run without one, and mail
//! still queues.

use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use rustc_hash::FxHashMap;

use super::Node;
use super::slot::State;
use super::turn::Actor;
use crate::actor::address::Address;

const POLL: Duration = Duration::from_micros(200);

#[derive(Default)]
pub struct Pause {
    /// It changes under the lock of `handed_in`.
    is_on: AtomicBool,
    handed_in: Mutex<Vec<Actor>>,
    /// A thread that is not a worker reads this to start or restart an actor.
    pub births: RwLock<()>,
    /// A death goes on after the actor has ceased to count as living.
    pub burials: AtomicUsize,
}

impl Pause {
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// Keeps an actor whose turn has come, unless the pause is over.
    #[cold]
    pub fn hand_in(&self, actor: Actor) -> Option<Actor> {
        let mut handed_in = self.handed_in.lock();
        if !self.is_on() {
            return Some(actor);
        }
        handed_in.push(actor);
        None
    }

    fn switch(&self, is_on: bool) -> Vec<Actor> {
        let mut handed_in = self.handed_in.lock();
        self.is_on.store(is_on, Relaxed);
        std::mem::take(&mut handed_in)
    }
}

/// The node goes on when this is dropped.
pub struct Paused<'a> {
    node: &'a Node,
    pub actors: FxHashMap<Address, Actor>,
    _births: RwLockWriteGuard<'a, ()>,
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        for mut actor in self.node.pause.switch(false).into_iter().chain(self.actors.drain().map(|(_, actor)| actor)) {
            let (address, holding) = (actor.context().address, actor.context().holds_mail());
            self.node.wake(self.node.slot(address).mailbox.park(actor, holding));
        }
    }
}

impl Node {
    pub(super) fn pause(&self, timeout: Duration) -> Result<Paused<'_>> {
        let mut paused = Paused { node: self, _births: self.pause.births.write(), actors: FxHashMap::default() };
        let began = Instant::now();
        loop {
            let is_late = began.elapsed() > timeout;
            paused.actors.extend(self.pause.switch(true).into_iter().map(|mut actor| (actor.context().address, actor)));
            let living = self.directory.slots().filter_map(|slot| slot.ties.lock().as_ref().map(|ties| ties.address));
            let mut busy = Vec::new();
            for address in living {
                if let Entry::Vacant(place) = paused.actors.entry(address) {
                    match self.slot(address).mailbox.borrow(address) {
                        Some(actor) => _ = place.insert(actor),
                        None => busy.push(address),
                    }
                }
            }
            if paused.actors.len() == self.directory.living() && self.pause.burials.load(SeqCst) == 0 {
                return Ok(paused);
            }
            // Others may only be waiting for the one that runs long.
            let culprit = busy.into_iter().max_by_key(|&address| self.slot(address).meters.state() == State::Long);
            if is_late && let Some(label) = culprit.and_then(|address| self.with_ties(address, |ties| ties.label())) {
                bail!("{label} is still in a callback after {}", humantime::format_duration(timeout));
            }
            std::thread::sleep(POLL);
        }
    }
}
