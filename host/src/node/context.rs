//! The host's side of one actor. Only the thread that runs the actor touches it, so it has no locks.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;

use super::Node;
use super::family::Role;
use super::imports::{Held, Timer, Watch};
use super::post::Due;
use super::slot::{Meters, Slot, State};
use super::supervisor::Supervisor;
use super::turn::Actor;
use crate::actor::address::Address;
use crate::actor::budget::Charge;
use crate::actor::calls::{Calls, Purpose};
use crate::actor::envelope::{Envelope, Kind, Ticket};
use crate::actor::failure::{Exit, Failure, Reason, Status};
use crate::actor::lineage::{Descent, Lineage};
use crate::actor::mailbox::Woken;
use crate::actor::table::Table;
use crate::clock;
use crate::log::{Allowed, Label, Level, Rate, Speaker};
use crate::sandbox::Snapshot;
use crate::sandbox::host::{Host, Outcome, Wait};
use crate::scheduler::Seat;
use crate::timer::Key;

/// What an element of a guest's table costs the host.
const ELEMENT_BYTES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// `init` has not been called.
    Unborn,
    Starting,
    Started,
    /// `save` has been called.
    Upgrading,
    Stopping,
}

/// How long the current callback has run.
#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    Brief,
    /// It has met a tick, when its thread had used this much processor time.
    Ticked(u64),
    /// It has met another, so it has run for a whole slice.
    Long(u64),
}

pub struct Context {
    pub node: Arc<Node>,
    pub role: Arc<Role>,
    pub address: Address,
    /// The worker's, during a turn.
    pub seat: Seat<Actor>,
    pub phase: Phase,
    pub pace: Pace,
    pub holding: bool,
    /// Whether the guest has said that its work is over, and only its clean-up is left.
    pub is_finishing: bool,
    /// Whether the turn ends after this callback.
    pub yielding: bool,
    pub calls: Calls,
    /// The requests that it has yet to answer.
    pub owed: Table<Ticket>,
    pub timers: Table<Timer>,
    pub sockets: Option<Box<Held>>,
    pub watches: Option<Box<Table<Watch>>>,
    #[expect(clippy::box_collection, reason = "most of a million actors have none")]
    pub subscriptions: Option<Box<BTreeSet<Arc<str>>>>,
    /// For its children.
    pub supervisor: Option<Arc<Supervisor>>,
    /// When the alarm for `calls` fires.
    pub alarm: Option<(u64, Key)>,
    /// All that it costs its family, but for its mail.
    pub charge: Charge,
    pub memory: usize,
    pub table_elements: usize,
    /// How many its charge covers.
    pub names: usize,
    /// Who waits for it to start.
    pub starter: Option<Ticket>,
    pub descent: Option<Descent>,
    /// Made when it first spawns.
    pub lineage: Option<Lineage>,
    pub log_rate: Rate,
    /// What it has just given for an upgrade, or why it refuses.
    pub saved: Option<Box<Outcome<Vec<u8>>>>,
    /// For a native actor: where its turns are taken.
    pub thread: Option<Box<Sender<Actor>>>,
    /// While it is hibernated.
    pub snapshot: Option<Snapshot>,
    /// Whether it has been considered for the list of those that are awake.
    pub is_listed: bool,
}

impl Context {
    pub fn new(node: &Arc<Node>, role: Arc<Role>, address: Address, charge: Charge) -> Self {
        Self {
            node: node.clone(),
            role,
            address,
            seat: Seat::default(),
            phase: Phase::Unborn,
            pace: Pace::Brief,
            holding: false,
            is_finishing: false,
            yielding: false,
            calls: Calls::default(),
            owed: Table::default(),
            timers: Table::default(),
            sockets: None,
            watches: None,
            subscriptions: None,
            supervisor: None,
            alarm: None,
            charge,
            memory: 0,
            table_elements: 0,
            names: 0,
            starter: None,
            descent: None,
            lineage: None,
            log_rate: Rate::default(),
            saved: None,
            thread: None,
            snapshot: None,
            is_listed: false,
        }
    }

    #[inline]
    pub fn meters(&self) -> &Meters {
        &self.node.slot(self.address).meters
    }

    pub fn show_phase(&self) {
        self.meters().show(match self.phase {
            Phase::Unborn | Phase::Starting => State::Starting,
            Phase::Started => State::Started,
            Phase::Upgrading => State::Upgrading,
            Phase::Stopping => State::Stopping,
        });
    }

    /// Whether messages and requests wait in the mailbox.
    #[inline]
    pub fn holds_mail(&self) -> bool {
        self.holding || self.phase != Phase::Started
    }

    /// Has an actor that this one woke run next, on this worker.
    #[inline(always)]
    pub fn follow(&mut self, woken: Woken<Actor>) {
        if let Some(actor) = woken.0 {
            self.node.scheduler.follow(&mut self.seat, actor);
        }
    }

    #[inline]
    pub fn answer(&mut self, to: Address, envelope: Envelope) {
        let woken = self.node.answer(to, envelope);
        self.follow(woken);
    }

    /// Opens a call for `start` to make. If that fails, nothing is left of the call.
    #[inline(always)]
    pub fn with_call(&mut self, wait: Wait, start: impl FnOnce(&mut Self, u64) -> Outcome) -> Outcome {
        let limits = &self.role.limits;
        if self.calls.len() >= limits.open_calls.0 {
            return Err(Failure::limit("open_calls", limits.open_calls));
        }
        let timeout = if wait.timeout == 0 { limits.call_timeout.0 } else { wait.timeout };
        let deadline = clock::deadline(timeout);
        let call = self.calls.open(wait.tag, deadline, &mut self.charge)?;
        self.alarm_by(deadline);
        start(self, call).inspect_err(|_| _ = self.calls.close(call, &mut self.charge))
    }

    /// Does the host's part for an envelope, and makes it what the guest should see. Returns false if
    /// the guest should not see it.
    #[inline(always)]
    pub fn receive(&mut self, envelope: &mut Envelope, slot: &Slot) -> bool {
        let id = match envelope.kind {
            Kind::Message => Some(0),
            Kind::Request => self.owe(envelope.ticket()),
            Kind::Reply | Kind::Failure => self.calls.answer(envelope.id, &mut self.charge).or_else(|| {
                self.node.counters.discarded_replies.fetch_add(1, Relaxed);
                None
            }),
            _ => self.receive_event(envelope),
        };
        let Some(id) = id else { return false };
        envelope.id = id;
        if slot.meters.is_traced.load(Relaxed) {
            self.node.show_tracers(self.address, envelope);
        }
        self.count_delivered(1, slot);
        true
    }

    #[inline(always)]
    pub fn count_delivered(&self, count: u64, slot: &Slot) {
        slot.meters.messages.add(count);
        self.node.tallies[self.seat.place()].delivered.add(count);
    }

    /// Returns the guest's tag.
    #[inline(never)]
    fn receive_event(&mut self, envelope: &mut Envelope) -> Option<u64> {
        match envelope.kind {
            Kind::Timer => self.timer_fired(envelope.id),
            Kind::Socket => self.socket_event(envelope.id),
            Kind::Notice => self.notice(envelope.id),
            Kind::Gap => Some(0),
            Kind::Alarm => {
                self.expire_calls(envelope.id);
                None
            }
            Kind::Expired => {
                *envelope = Envelope::failure(self.address, envelope.id, &Status::TIMED_OUT.because("timed out"));
                self.calls.close(envelope.id, &mut self.charge)
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn owe(&mut self, ticket: Ticket) -> Option<u64> {
        if self.owed.len() >= self.role.limits.open_calls.0 {
            self.give_up_a_request();
        }
        self.owed
            .insert(ticket, &mut self.charge)
            .inspect_err(|failure| self.node.fail(ticket, self.address, failure))
            .ok()
    }

    /// Refusing the new one instead would let callers that have long gone block the actor for good.
    #[cold]
    fn give_up_a_request(&mut self) {
        if let Some(ticket) = self.owed.evict() {
            let most = format_args!("the callee has {} unanswered", self.role.limits.open_calls);
            self.node.fail(ticket, self.address, &Failure::limit("open_calls", most));
        }
    }

    /// Sees whether the callback that has just returned has completed a start or a stop.
    #[inline]
    pub fn advance(&mut self) -> Result<(), Exit> {
        match self.phase {
            Phase::Starting if !self.holding => {
                self.complete_start();
                Ok(())
            }
            Phase::Stopping if !self.holding => Err(Reason::Stopped.because("")),
            _ => Ok(()),
        }
    }

    pub(super) fn complete_start(&mut self) {
        self.phase = Phase::Started;
        self.show_phase();
        if let Some(ward) = self.node.ward(self.address) {
            ward.started(self.address, &self.node);
        }
        if self.node.upgrade_for(self.address).is_some() {
            self.node.review_upgrade(self.address);
        }
        if let Some(ticket) = self.starter.take() {
            self.answer(ticket.caller, Envelope::empty(Kind::Reply, self.address, ticket.call));
        }
    }

    /// Makes sure that the alarm fires by `deadline`.
    #[inline]
    fn alarm_by(&mut self, deadline: u64) {
        if deadline < self.alarm.map_or(u64::MAX, |(at, _)| at) {
            self.move_alarm(deadline);
        }
    }

    #[cold]
    fn move_alarm(&mut self, to: u64) {
        self.cancel_alarm();
        self.alarm = Some((to, self.node.timers.add(to, Due::Alarm(self.address))));
    }

    pub fn cancel_alarm(&mut self) {
        if let Some((_, key)) = self.alarm.take() {
            self.node.timers.cancel(key);
        }
    }

    /// Every answer that came by `now` was ahead of the alarm in the mailbox.
    fn expire_calls(&mut self, now: u64) {
        self.cancel_alarm();
        let (node, me) = (&self.node, self.address);
        let next = self.calls.expire(now, |call, purpose| {
            match purpose {
                Purpose::Room(at, place) if !node.slot(at).mailbox.leave_line(at, place) => return false,
                Purpose::Start(child) => node.doom(child, Reason::Killed.because("it did not start in time")),
                _ if !node.withdraw_call(Ticket { caller: me, call }, purpose) => return false,
                _ => {}
            }
            node.wake(node.answer(me, Envelope::empty(Kind::Expired, me, call)));
            true
        });
        self.alarm_by(next);
    }

    /// Logs a line, within the rates of the actor and of its family.
    pub fn log_line(&mut self, level: Level, speaker: fn(Label) -> Speaker, text: impl Display) {
        if !self.node.log.shows(level) {
            return;
        }
        let (now, family) = (clock::now(), &self.role.family);
        let allowed = match self.log_rate.allow(now, self.role.limits.log_rate.0) {
            Allowed::No => return,
            own => own.max(family.log.lock().allow(now, family.limits.log_rate.0)),
        };
        let label = || self.node.with_ties(self.address, |ties| ties.log_label()).unwrap_or_default();
        match allowed {
            Allowed::Yes => self.node.log.line(level, speaker(label()), text),
            Allowed::NoMore => {
                self.node.log.line(Level::Warn, Speaker::About(label()), "over the limit `log_rate`: lines are dropped")
            }
            Allowed::No => {}
        }
    }
}

impl Context {
    /// The part of its charge that is for its instance.
    pub fn instance_bytes(&self) -> usize {
        self.role.blueprint.module.instance_bytes() + self.memory + self.table_elements * ELEMENT_BYTES
    }
}

impl Host for Context {
    fn tick(&mut self) -> Result<(), Exit> {
        self.preempt()
    }

    fn end_callback(&mut self) {
        self.end_callback();
    }

    fn excuse_time(&mut self) {
        if let Pace::Ticked(began) | Pace::Long(began) = &mut self.pace {
            *began = clock::thread_time();
        }
    }

    fn grow_memory(&mut self, bytes: usize) -> Outcome {
        if bytes > self.role.limits.memory.0 {
            return Err(Failure::limit("memory", self.role.limits.memory));
        }
        self.charge.grow(bytes.saturating_sub(self.memory))?;
        self.memory = self.memory.max(bytes);
        self.meters().memory.set(self.memory as u64);
        Ok(())
    }

    fn grow_tables(&mut self, elements: usize) -> Outcome {
        if elements > self.role.limits.table_elements.0 {
            return Err(Failure::limit("table_elements", self.role.limits.table_elements));
        }
        self.charge.grow(elements.saturating_sub(self.table_elements) * ELEMENT_BYTES)?;
        self.table_elements = self.table_elements.max(elements);
        Ok(())
    }
}
