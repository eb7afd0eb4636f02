//! Pauses the node by taking every actor's run token. No actor can run without its token, and mail still queues.
//! Durable actors are in no checkpoint, and run on.
//!
//! An actor in a long callback keeps its token until that ends, and all others would wait for it. So a polite pause first
//! takes the tokens of only those actors, as their callbacks end, while the rest of the node runs.
//!
//! A tenant's callback is waited for only briefly. It is then held where it is, and its actor counts as interrupted.

use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Runtime;
use super::token::RunToken;
use crate::actor::address::Address;
use crate::registry::{Metadata, State};

/// How long a polite try makes all others wait for a long callback.
const PATIENCE: Duration = Duration::from_millis(20);

/// New long callbacks can begin while earlier ones are waited for. After this many polite tries, all wait for them.
const POLITE_TRIES: usize = 2;

/// How long tenants' callbacks have to end: in each polite try while all others run, and in an immediate pause.
const TENANT_PATIENCE: Duration = Duration::from_millis(250);
const LAST_TENANT_PATIENCE: Duration = Duration::from_secs(1);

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
    /// The pause writes this, so that no actor is made behind its back.
    spawning: RwLock<()>,
    /// The number of dead actors that are being reaped. That goes on after they have ceased to count as living.
    reaping: AtomicUsize,
}

#[derive(Default)]
struct Collector {
    /// The actors whose tokens are wanted. `None` stands for all.
    wanted: Option<FxHashSet<Address>>,
    handed_in: Vec<RunToken>,
}

impl Pause {
    #[inline(always)]
    pub(super) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// A thread that is not a worker keeps this while it spawns or restarts an actor. It waits for a pause to end.
    pub fn hold_off(&self) -> RwLockReadGuard<'_, ()> {
        self.spawning.read()
    }

    pub(super) fn try_hold_off(&self) -> Option<RwLockReadGuard<'_, ()>> {
        self.spawning.try_read()
    }

    pub(super) fn begin_reaping(&self) -> Reaping<'_> {
        self.reaping.fetch_add(1, SeqCst);
        Reaping(&self.reaping)
    }

    /// Keeps the token of an actor whose turn has come, if the pause wants it.
    #[cold]
    pub(super) fn hand_in(&self, mut token: RunToken) -> Option<RunToken> {
        if token.context().durable.is_some() {
            return Some(token);
        }
        let mut collector = self.collector.lock();
        if !self.is_on() || collector.wanted.as_ref().is_some_and(|wanted| !wanted.contains(&token.address())) {
            return Some(token);
        }
        collector.handed_in.push(token);
        None
    }

    fn switch(&self, is_on: bool, wanted: Option<FxHashSet<Address>>) {
        let mut collector = self.collector.lock();
        self.is_on.store(is_on, Relaxed);
        collector.wanted = wanted;
    }
}

/// No pause is complete while one of these lives.
pub(super) struct Reaping<'a>(&'a AtomicUsize);

impl Drop for Reaping<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

/// The node goes on when this is dropped.
pub struct Paused<'a> {
    runtime: &'a Runtime,
    pub actors: FxHashMap<Address, RunToken>,
    /// The tenants' actors that are held in the middle of a callback.
    pub interrupted: Vec<Address>,
    /// When the node last began to wait as a whole.
    pub began: Instant,
    spawning: Option<RwLockWriteGuard<'a, ()>>,
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        self.end_for_all_but(&FxHashSet::default());
    }
}

impl<'a> Paused<'a> {
    /// Fails if a callback is still running after it has been waited for for `timeout`.
    pub fn begin(runtime: &'a Runtime, timeout: Duration, urgency: Urgency) -> Result<Self> {
        let (actors, interrupted, spawning) = Default::default();
        let mut paused = Self { runtime, actors, interrupted, began: Instant::now(), spawning };
        let still_running = |culprits: Vec<Address>| {
            let mut labels =
                culprits.into_iter().filter_map(|address| runtime.registry().read(address, Metadata::label));
            let label = labels.next().unwrap_or("an actor".into());
            anyhow!("{label} is still in a callback after {}", humantime::format_duration(timeout))
        };
        let mut stragglers = FxHashSet::default();
        for _ in 0..if urgency == Urgency::Polite { POLITE_TRIES } else { 0 } {
            let Err(running) = paused.take_all(PATIENCE.min(timeout), timeout, Duration::MAX) else {
                return Ok(paused);
            };
            stragglers.extend(running.into_iter().filter(|&address| runs_long(runtime, address)));
            paused.take_only(&stragglers, timeout).map_err(still_running)?;
        }
        let for_tenants =
            if urgency == Urgency::Polite { Duration::ZERO } else { LAST_TENANT_PATIENCE.min(timeout / 2) };
        paused.take_all(timeout, timeout, for_tenants).map_err(still_running)?;
        Ok(paused)
    }

    /// Lets the node go on, and keeps only the tokens of these actors.
    pub fn end_for_all_but(&mut self, kept: &FxHashSet<Address>) {
        self.runtime.pause.switch(false, None);
        self.hold_tenants(false);
        self.release_all_but(kept);
        self.spawning = None;
    }

    /// Lets one more actor go on, after [`end_for_all_but`](Self::end_for_all_but).
    pub fn release(&mut self, address: Address) {
        self.actors.remove(&address).into_iter().for_each(RunToken::park);
    }

    fn hold_tenants(&self, is_held: bool) {
        let scheduler = &self.runtime.local().scheduler;
        self.runtime.tenants.all().into_iter().for_each(|tenant| scheduler.hold(&tenant.share, is_held));
    }

    /// A tenant's actors may get no turn in which to hand their tokens in: it can be suspended, or out of threads.
    fn collect_from_tenants(&mut self) {
        let (registry, local) = (self.runtime.registry(), self.runtime.local());
        local.release_throttled();
        let queued = local.scheduler.extract(|token| token.context().durable.is_none());
        self.actors.extend(queued.into_iter().map(|mut token| (token.address(), token)));
        self.interrupted =
            local.scheduler.held().into_iter().map(Address).filter(|&held| registry.is_ordinary(held)).collect();
    }

    /// Gives up after `patience` for a long callback, and after `timeout` for any. It then returns the actors that still
    /// run, those in a long callback first. Tenants' callbacks are held after `for_tenants`.
    fn take_all(
        &mut self,
        patience: Duration,
        timeout: Duration,
        mut for_tenants: Duration,
    ) -> Result<(), Vec<Address>> {
        let runtime = self.runtime;
        (self.spawning, self.began) = (Some(runtime.pause.spawning.write()), Instant::now());
        runtime.pause.switch(true, None);
        loop {
            let waited = self.began.elapsed();
            if waited >= for_tenants {
                self.hold_tenants(true);
                for_tenants = Duration::MAX;
            }
            if runtime.local().scheduler.is_time_divided() {
                self.collect_from_tenants();
            }
            let mut running = self.collect(ordinary_actors(runtime));
            let at_rest = self.actors.len() + self.interrupted.len();
            if at_rest == runtime.registry().living_ordinary() && runtime.pause.reaping.load(SeqCst) == 0 {
                return Ok(());
            }
            running.retain(|address| !self.interrupted.contains(address));
            running.sort_by_cached_key(|&address| !runs_long(runtime, address));
            match running.first() {
                Some(&first) if waited > timeout || (waited > patience && runs_long(runtime, first)) => {
                    return Err(running);
                }
                _ => std::thread::sleep(POLL),
            }
        }
    }

    /// Lets all other actors go on, and waits until it has these. Returns those that still run after `timeout`.
    fn take_only(&mut self, wanted: &FxHashSet<Address>, timeout: Duration) -> Result<(), Vec<Address>> {
        self.runtime.pause.switch(true, Some(wanted.clone()));
        self.release_all_but(wanted);
        self.spawning = None;
        loop {
            let waited = self.began.elapsed();
            let (registry, waits_for_tenants) = (self.runtime.registry(), waited < TENANT_PATIENCE.min(timeout));
            let is_awaited = |actor: &Metadata| waits_for_tenants || actor.role.tenant().is_operator();
            let running = self
                .collect(wanted.iter().copied().filter(|&address| registry.read(address, is_awaited) == Some(true)));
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
            Entry::Vacant(entry) => self
                .runtime
                .registry()
                .slot(address)
                .mailbox
                .take_idle(address)
                .map(|token| entry.insert(token))
                .is_none(),
        };
        addresses.filter(is_running).collect()
    }

    fn take_handed_in(&mut self) {
        let handed_in = std::mem::take(&mut self.runtime.pause.collector.lock().handed_in);
        self.actors.extend(handed_in.into_iter().map(|mut token| (token.address(), token)));
    }

    fn release_all_but(&mut self, kept: &FxHashSet<Address>) {
        self.take_handed_in();
        for (_, token) in self.actors.extract_if(|address, _| !kept.contains(address)) {
            token.park();
        }
    }
}

fn ordinary_actors(runtime: &Runtime) -> impl Iterator<Item = Address> {
    runtime.registry().slots().filter_map(|slot| slot.read(|actor| (!actor.is_durable()).then_some(actor.address))?)
}

fn runs_long(runtime: &Runtime, address: Address) -> bool {
    let registry = runtime.registry();
    registry.read(address, |_| registry.slot(address).meters.state() == State::RunningLong) == Some(true)
}
