//! Pauses the node by taking every actor's run token. No actor can run without its token, and mail still queues.
//!
//! An actor in a long callback keeps its token until that ends, and all others would wait for it. So a polite pause first
//! takes the tokens of only those actors, as their callbacks end, while the rest of the node runs.

use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Node;
use super::slot::State;
use super::turn::Actor;
use crate::actor::address::Address;

/// How long a polite try makes all others wait for a long callback.
const PATIENCE: Duration = Duration::from_millis(20);

/// New long callbacks can begin while earlier ones are waited for. After this many polite tries, all wait for them.
const POLITE_TRIES: usize = 2;

const POLL: Duration = Duration::from_micros(200);

#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    Polite,
    /// All actors wait from the start.
    Immediate,
}

#[derive(Default)]
pub struct Pause {
    /// It changes under the lock of `collector`.
    is_on: AtomicBool,
    collector: Mutex<Collector>,
    /// A thread that is not a worker reads this to start or restart an actor.
    pub births: RwLock<()>,
    /// A death goes on after the actor has ceased to count as living.
    pub burials: AtomicUsize,
}

#[derive(Default)]
struct Collector {
    /// The actors whose tokens are wanted. `None` stands for all.
    wanted: Option<FxHashSet<Address>>,
    handed_in: Vec<Actor>,
}

impl Pause {
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// Keeps an actor whose turn has come, if the pause wants it.
    #[cold]
    pub fn hand_in(&self, mut actor: Actor) -> Option<Actor> {
        let mut collector = self.collector.lock();
        if !self.is_on() || collector.wanted.as_ref().is_some_and(|wanted| !wanted.contains(&actor.context().address)) {
            return Some(actor);
        }
        collector.handed_in.push(actor);
        None
    }

    fn switch(&self, is_on: bool, wanted: Option<FxHashSet<Address>>) {
        let mut collector = self.collector.lock();
        self.is_on.store(is_on, Relaxed);
        collector.wanted = wanted;
    }
}

/// The node goes on when this is dropped.
pub struct Paused<'a> {
    node: &'a Node,
    pub actors: FxHashMap<Address, Actor>,
    /// When the node last began to wait as a whole.
    pub began: Instant,
    births: Option<RwLockWriteGuard<'a, ()>>,
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        self.node.pause.switch(false, None);
        self.release_all_but(&FxHashSet::default());
    }
}

impl Node {
    /// Fails if a callback is still running after it has been waited for for `timeout`.
    pub(super) fn pause(&self, timeout: Duration, urgency: Urgency) -> Result<Paused<'_>> {
        let mut paused = Paused { node: self, actors: FxHashMap::default(), began: Instant::now(), births: None };
        let still_running = |culprits: Vec<Address>| {
            let labels = culprits.into_iter().filter_map(|address| self.with_ties(address, |ties| ties.label()));
            let label = labels.into_iter().next().unwrap_or("an actor".into());
            anyhow!("{label} is still in a callback after {}", humantime::format_duration(timeout))
        };
        let mut stragglers = FxHashSet::default();
        for _ in 0..if urgency == Urgency::Polite { POLITE_TRIES } else { 0 } {
            let Err(running) = paused.take_all(PATIENCE.min(timeout), timeout) else { return Ok(paused) };
            stragglers.extend(running.into_iter().filter(|&address| self.runs_long(address)));
            paused.take_only(&stragglers, timeout).map_err(still_running)?;
        }
        paused.take_all(timeout, timeout).map_err(still_running)?;
        Ok(paused)
    }

    fn runs_long(&self, address: Address) -> bool {
        self.with_ties(address, |_| self.slot(address).meters.state() == State::Long) == Some(true)
    }
}

impl Paused<'_> {
    /// Gives up after `patience` for a long callback, and after `timeout` for any. It then returns the actors that still
    /// run, those in a long callback first.
    fn take_all(&mut self, patience: Duration, timeout: Duration) -> Result<(), Vec<Address>> {
        let node = self.node;
        (self.births, self.began) = (Some(node.pause.births.write()), Instant::now());
        node.pause.switch(true, None);
        loop {
            let waited = self.began.elapsed();
            let mut running = self.collect(node.addresses());
            if self.actors.len() == node.directory.living() && node.pause.burials.load(SeqCst) == 0 {
                return Ok(());
            }
            running.sort_by_cached_key(|&address| !node.runs_long(address));
            match running.first() {
                Some(&first) if waited > timeout || (waited > patience && node.runs_long(first)) => {
                    return Err(running);
                }
                _ => std::thread::sleep(POLL),
            }
        }
    }

    /// Lets all other actors go on, and waits until it has these. Returns those that still run after `timeout`.
    fn take_only(&mut self, wanted: &FxHashSet<Address>, timeout: Duration) -> Result<(), Vec<Address>> {
        self.node.pause.switch(true, Some(wanted.clone()));
        self.release_all_but(wanted);
        self.births = None;
        loop {
            let waited = self.began.elapsed();
            let running =
                self.collect(wanted.iter().copied().filter(|&address| self.node.with_ties(address, |_| ()).is_some()));
            match running {
                _ if running.is_empty() => return Ok(()),
                _ if waited > timeout => return Err(running),
                _ => std::thread::sleep(POLL),
            }
        }
    }

    /// Takes the tokens that have been handed in, and those of the idle among `addresses`. Returns the others.
    fn collect(&mut self, addresses: impl Iterator<Item = Address>) -> Vec<Address> {
        self.take_handed_in();
        let is_running = |&address: &Address| match self.actors.entry(address) {
            Entry::Occupied(_) => false,
            Entry::Vacant(entry) => {
                self.node.slot(address).mailbox.borrow(address).map(|actor| entry.insert(actor)).is_none()
            }
        };
        addresses.filter(is_running).collect()
    }

    fn take_handed_in(&mut self) {
        let handed_in = std::mem::take(&mut self.node.pause.collector.lock().handed_in);
        self.actors.extend(handed_in.into_iter().map(|mut actor| (actor.context().address, actor)));
    }

    fn release_all_but(&mut self, kept: &FxHashSet<Address>) {
        self.take_handed_in();
        for (_, actor) in self.actors.extract_if(|address, _| !kept.contains(address)) {
            self.node.put_back(actor);
        }
    }
}
