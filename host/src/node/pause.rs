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

/// How long all others wait for a long callback at first. It doubles with each try.
const PATIENCE: Duration = Duration::from_millis(20);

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
        for actor in self.node.pause.switch(false).into_iter().chain(self.actors.drain().map(|(_, actor)| actor)) {
            self.node.put_back(actor);
        }
    }
}

impl Node {
    /// A long callback is mostly waited for while the node runs, so that it holds nobody up.
    pub(super) fn pause(&self, timeout: Duration) -> Result<Paused<'_>> {
        let (began, mut patience) = (Instant::now(), PATIENCE);
        loop {
            let culprit = match self.try_to_pause(patience, timeout.saturating_sub(began.elapsed())) {
                Ok(paused) => return Ok(paused),
                Err(culprit) => culprit,
            };
            while self.runs_long(culprit) && began.elapsed() < timeout {
                std::thread::sleep(POLL);
            }
            if began.elapsed() >= timeout
                && let Some(label) = self.with_ties(culprit, |ties| ties.label())
            {
                bail!("{label} is still in a callback after {}", humantime::format_duration(timeout));
            }
            patience = patience.saturating_mul(2);
        }
    }

    fn runs_long(&self, address: Address) -> bool {
        self.with_ties(address, |_| self.slot(address).meters.state() == State::Long) == Some(true)
    }

    /// Gives up after `patience` for a long callback, and after `timeout` for any. Returns whose that is.
    fn try_to_pause(&self, patience: Duration, timeout: Duration) -> Result<Paused<'_>, Address> {
        let mut paused = Paused { node: self, _births: self.pause.births.write(), actors: FxHashMap::default() };
        let began = Instant::now();
        loop {
            let waited = began.elapsed();
            paused.actors.extend(self.pause.switch(true).into_iter().map(|mut actor| (actor.context().address, actor)));
            let mut busy = Vec::new();
            for address in self.addresses() {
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
            match busy.into_iter().map(|address| (self.runs_long(address), address)).max() {
                Some((is_long, culprit)) if waited > timeout || (is_long && waited > patience) => return Err(culprit),
                _ => std::thread::sleep(POLL),
            }
        }
    }
}
