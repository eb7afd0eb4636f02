//! The part of an actor that other threads can reach: its mailbox, its ties and its meters.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::Node;
use super::family::Role;
use super::household::Household;
use super::naming::{Awaited, OnLoss};
use super::post::Due;
use super::supervisor::Ward;
use super::trace::Tap;
use super::turn::Actor;
use super::upgrade::Order;
use crate::actor::address::{Address, Target};
use crate::actor::envelope::Ticket;
use crate::actor::failure::Failure;
use crate::actor::mailbox::Mailbox;
use crate::log::Label;
use crate::timer::Key;

#[derive(Default)]
#[repr(C, align(64))]
pub struct Slot {
    pub mailbox: Mailbox<Actor>,
    pub meters: Meters,
    pub ties: Mutex<Option<Ties>>,
}

/// Who an actor is, and who cares when it ends.
pub struct Ties {
    pub address: Address,
    pub role: Arc<Role>,
    /// Its place in the order in which actors were spawned.
    pub serial: u64,
    pub parent: Address,
    pub household: Option<Arc<Household>>,
    pub more: Option<Box<MoreTies>>,
}

/// The ties that most of a million actors do not have.
#[derive(Default)]
pub struct MoreTies {
    pub names: Vec<Arc<str>>,
    /// Those that end with it.
    pub children: FxHashSet<Address>,
    pub watchers: FxHashSet<Ticket>,
    pub upgrade: Option<Order>,
    pub taps: Vec<Tap>,
    pub ward: Option<Ward>,
    pub stop_deadline: Option<Key>,
    pub restart_timer: Option<Key>,
    pub awaited: Vec<Awaited>,
    pub on_loss: BTreeMap<Arc<str>, OnLoss>,
    /// Why it was not allowed to start.
    pub refusal: Option<Failure>,
    /// Whether it ends with a parent on another node.
    pub is_fostered: bool,
}

impl Ties {
    pub fn more(&mut self) -> &mut MoreTies {
        self.more.get_or_insert_default()
    }

    pub fn names(&self) -> &[Arc<str>] {
        self.more.as_ref().map_or(&[], |more| &more.names)
    }

    pub fn log_label(&self) -> Label {
        match self.names().first() {
            Some(name) => Label::of_name(name, self.address),
            None => Label::with_address(&self.role.blueprint.name, self.address),
        }
    }

    /// How errors call it.
    pub fn label(&self) -> String {
        self.names()
            .first()
            .map_or_else(|| format!("{}{}", self.role.blueprint.name, self.address), ToString::to_string)
    }
}

/// Only the thread that runs the actor writes these.
#[derive(Default)]
pub struct Meters {
    pub messages: Meter,
    pub busy_time: Meter,
    pub memory: Meter,
    pub last_ran: Meter,
    /// Written under the lock of the list of those that are awake, by whoever has that.
    pub listed: Meter,
    /// Written under the lock of its ties.
    pub is_traced: AtomicBool,
    state: AtomicU8,
}

#[derive(Default)]
pub struct Meter(AtomicU64);

impl Meter {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// With one writer, this needs no locked instruction.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.store(self.get() + amount, Relaxed);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Starting,
    Started,
    Long,
    Stopping,
    Hibernated,
    Upgrading,
}

impl Meters {
    pub fn reset(&self) {
        [&self.messages, &self.busy_time, &self.memory].iter().for_each(|meter| meter.set(0));
        self.is_traced.store(false, Relaxed);
        self.show(State::Starting);
    }

    pub fn show(&self, state: State) {
        self.state.store(state as u8, Relaxed);
    }

    pub fn state(&self) -> State {
        [State::Starting, State::Started, State::Long, State::Stopping, State::Hibernated, State::Upgrading]
            [usize::from(self.state.load(Relaxed))]
    }
}

impl Node {
    /// The slot of an actor that has lived.
    #[inline]
    pub(super) fn slot(&self, address: Address) -> &Slot {
        self.directory.get(address).expect("a slot is never unmade")
    }

    /// Sets a timer that ends with the actor, in place of any that `field` has.
    pub(super) fn set_tied_timer(
        &self,
        address: Address,
        at: u64,
        due: Due,
        field: fn(&mut MoreTies) -> &mut Option<Key>,
    ) {
        let key = self.timers.add(at, due);
        if let Some(spare) = self.with_ties(address, |ties| field(ties.more()).replace(key)).unwrap_or(Some(key)) {
            self.timers.cancel(spare);
        }
    }

    /// Acts on a target's ties. If its name has just passed on, the next owner's are tried.
    pub(super) fn with_target<T>(&self, target: Target<'_>, mut act: impl FnMut(&mut Ties) -> T) -> Result<T, Failure> {
        let mut tried = Address::NOBODY;
        while let Some(address) = self.resolve(target).filter(|&address| address != tried) {
            match self.with_ties(address, &mut act) {
                Some(done) => return Ok(done),
                None => tried = address,
            }
        }
        Err(Failure::no_such_actor(target))
    }

    /// Returns false if the notice is under way.
    pub(super) fn withdraw_watcher(&self, whom: Address, watcher: Ticket) -> bool {
        let withdrawn = self.with_ties(whom, |ties| {
            let watchers = &mut ties.more().watchers;
            if watchers.len() < watchers.capacity() / 8 {
                watchers.shrink_to_fit();
            }
            watchers.remove(&watcher)
        });
        withdrawn == Some(true)
    }

    /// Returns nothing unless that actor lives.
    pub(super) fn with_ties<T>(&self, address: Address, act: impl FnOnce(&mut Ties) -> T) -> Option<T> {
        self.directory.get(address)?.ties.lock().as_mut().filter(|ties| ties.address == address).map(act)
    }
}
