//! One turn of an actor on a worker: a batch of envelopes from its mailbox, each to the guest.

use std::mem;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Waker;

use super::Node;
use super::context::{Context, Phase};
use super::slot::Slot;
use crate::actor::address::Address;
use crate::actor::envelope::{Envelope, Kind};
use crate::actor::failure::{Exit, Reason};
use crate::actor::mailbox::Work;
use crate::sandbox::Instance;
use crate::scheduler::{Job, Seat};

/// Fewer messages are not worth an entry of their own kind.
const LEAST_BATCH: usize = 3;

/// The right to run an actor, and all of it that only its runner touches.
pub enum Actor {
    Awake(Box<Instance<Context>>),
    /// It has no instance: it has yet to start, or is hibernated.
    Dormant(Box<Context>),
}

/// What is left of an actor that has ended.
pub type Remains = Box<(Context, Exit)>;

impl Job for Actor {
    type World = Node;

    fn gather(node: &Node, found: &mut Vec<Self>) -> bool {
        node.look_at_sockets(found)
    }

    #[inline]
    fn tend(node: &Node, now: u64) {
        node.remote.iter().for_each(|remote| remote.cluster.driver.look(now));
    }

    fn host(node: &Node, sleep: impl FnOnce(&dyn Fn(), Waker)) -> bool {
        node.remote.as_ref().is_some_and(|remote| remote.cluster.driver.host(sleep))
    }

    #[inline(always)]
    fn turn(mut self, node: &Node, seat: &mut Seat<Self>) -> Option<Self> {
        if node.pause.is_on() {
            self = node.pause.hand_in(self)?;
        }
        if self.context().role.family.has_its_share() {
            self = node.pass_gate(self)?;
        }
        if let Self::Awake(instance) = &mut self {
            instance.begin_turn();
        } else if let Some(thread) = self.context().thread.clone() {
            thread.send(self).expect("the thread lasts as long as its actor");
            return None;
        }
        let context = self.context();
        let slot = node.slot(context.address);
        mem::swap(&mut context.seat, seat);
        match self.take_batch(node, slot) {
            Ok(mut actor) => {
                let context = actor.context();
                if context.seat.is_timed() {
                    context.account();
                }
                mem::swap(&mut context.seat, seat);
                let holding = context.holds_mail();
                slot.mailbox.park(actor, holding).0
            }
            Err(remains) => {
                node.end_turn_with_death(remains, seat);
                None
            }
        }
    }
}

impl Node {
    #[cold]
    #[inline(never)]
    fn end_turn_with_death(&self, remains: Remains, seat: &mut Seat<Actor>) {
        let (mut context, exit) = *remains;
        // Its work can be over within the callback that ends its start.
        if context.phase == Phase::Starting && exit.reason == Reason::Exited {
            context.complete_start();
        }
        context.account();
        mem::swap(&mut context.seat, seat);
        self.pause.burials.fetch_add(1, SeqCst);
        self.bury(context, &exit);
        self.pause.burials.fetch_sub(1, SeqCst);
    }
}

impl Actor {
    #[inline(always)]
    pub fn context(&mut self) -> &mut Context {
        match self {
            Self::Awake(instance) => instance.host(),
            Self::Dormant(context) => context,
        }
    }

    #[inline(always)]
    fn take_batch(mut self, node: &Node, slot: &Slot) -> Result<Self, Remains> {
        let (mut quota, mut envelope) = (0, Envelope::empty(Kind::Message, Address::NOBODY, 0));
        loop {
            let left;
            (self, left) = match slot.mailbox.first(self.context().holds_mail(), &mut envelope) {
                Some(left) => (self.take(&mut envelope, node, slot)?, left),
                None => self.take_next(node, slot)?,
            };
            let context = self.context();
            if mem::take(&mut context.yielding) || left == 0 {
                return Ok(self);
            }
            if quota == 0 {
                quota = node.scheduler.weight(&context.seat).batch(left + 1);
            }
            quota -= 1;
            if quota == 0 {
                return Ok(self);
            }
            context.seat.time_this_turn();
            if quota >= LEAST_BATCH && envelope.kind == Kind::Message && !context.holds_mail() {
                (self, quota) = self.take_messages(quota, node, slot)?;
                if mem::take(&mut self.context().yielding) || quota == 0 {
                    return Ok(self);
                }
            }
        }
    }

    /// Hands the guest a row of short messages at once, if it takes them so. Returns what is left of `quota`.
    #[inline(never)]
    fn take_messages(mut self, quota: usize, node: &Node, slot: &Slot) -> Result<(Self, usize), Remains> {
        let (Self::Awake(instance), false) = (&mut self, slot.meters.is_traced.load(Relaxed)) else {
            return Ok((self, quota));
        };
        let (begun, result) =
            instance.handle_batch(|records| slot.mailbox.peek(|queue| records.fill(queue.take(quota))));
        let (context, mut admitted) = (self.context(), Vec::new());
        slot.mailbox.discard(begun, &mut admitted);
        node.tell_admitted(context.address, &mut admitted);
        context.count_delivered(begun as u64, slot);
        match result {
            Ok(()) => self.leave(node, slot).map(|actor| (actor, quota - begun)),
            Err(exit) => Err(self.end(exit)),
        }
    }

    /// For whatever is not simply the first in the queue. Also returns how many envelopes are left.
    #[inline(never)]
    fn take_next(mut self, node: &Node, slot: &Slot) -> Result<(Self, usize), Remains> {
        let (context, mut admitted) = (self.context(), Vec::new());
        let Some((work, left)) = slot.mailbox.next(context.holds_mail(), &mut admitted) else { return Ok((self, 0)) };
        node.tell_admitted(context.address, &mut admitted);
        self.perform(work, node, slot).map(|actor| (actor, left))
    }

    /// Like `perform`, with a short way for an actor that is awake and has started.
    #[inline(always)]
    fn take(mut self, envelope: &mut Envelope, node: &Node, slot: &Slot) -> Result<Self, Remains> {
        let (Self::Awake(instance), true) = (&mut self, envelope.kind.is_for_handle()) else {
            return self.perform(Work::Envelope(envelope.clone()), node, slot);
        };
        if !instance.host().receive(envelope, slot) {
            return Ok(self);
        }
        match instance.handle(envelope) {
            Ok(()) => self.leave(node, slot),
            Err(exit) => Err(self.end(exit)),
        }
    }

    #[inline(never)]
    fn perform(mut self, work: Work, node: &Node, slot: &Slot) -> Result<Self, Remains> {
        let context = self.context();
        match work {
            Work::Doom(exit) => Err(self.end(*exit)),
            Work::Upgrade if context.review_upgrade() => self.enter(node, slot, Instance::save),
            Work::Upgrade => Ok(self),
            Work::Signal(_) if context.phase == Phase::Unborn => Ok(self),
            Work::Signal(number) => self.enter(node, slot, |guest| guest.signal(number)),
            Work::Envelope(args @ Envelope { kind: Kind::Init, .. }) => {
                context.phase = Phase::Starting;
                self.enter(node, slot, |guest| guest.init(&args))
            }
            Work::Envelope(Envelope { kind: Kind::Stop, .. }) => {
                context.phase = Phase::Stopping;
                context.show_phase();
                self.enter(node, slot, Instance::stop)
            }
            Work::Envelope(mut envelope) => {
                if !context.receive(&mut envelope, slot) {
                    return Ok(self);
                }
                self.enter(node, slot, |guest| guest.handle(&envelope))
            }
        }
    }

    pub(super) fn enter(
        self,
        node: &Node,
        slot: &Slot,
        callback: impl FnOnce(&mut Instance<Context>) -> Result<(), Exit>,
    ) -> Result<Self, Remains> {
        let mut instance = match self {
            Self::Awake(instance) => instance,
            Self::Dormant(context) => context.awaken(node)?,
        };
        match callback(&mut instance) {
            Ok(()) => Self::Awake(instance).leave(node, slot),
            Err(exit) => Err(Self::Awake(instance).end(exit)),
        }
    }

    /// A callback has returned.
    #[inline(always)]
    fn leave(mut self, node: &Node, slot: &Slot) -> Result<Self, Remains> {
        let context = self.context();
        context.end_callback();
        slot.meters.last_ran.set(context.seat.now());
        if context.is_listed && context.phase == Phase::Started { Ok(self) } else { self.settle(node, slot) }
    }

    /// For an actor that has just started or woken, or is in the middle of a start, an upgrade or a stop.
    #[inline(never)]
    fn settle(mut self, node: &Node, slot: &Slot) -> Result<Self, Remains> {
        let context = self.context();
        if let Some(saved) = context.saved.take() {
            return self.conclude_upgrade(*saved, node, slot);
        }
        let is_new = !mem::replace(&mut context.is_listed, true);
        if is_new && context.role.blueprint.module.can_hibernate() {
            node.list(context);
        }
        match context.advance() {
            Ok(()) if is_new && node.settings.hibernate_after.0 == 0 => Ok(self.hibernate(node)),
            Ok(()) => Ok(self),
            Err(exit) => Err(self.end(exit)),
        }
    }

    #[cold]
    #[inline(never)]
    fn end(mut self, exit: Exit) -> Remains {
        self.context().end_callback();
        match self {
            Self::Awake(instance) => Box::new((instance.into_host(), exit)),
            Self::Dormant(context) => Box::new((*context, exit)),
        }
    }
}
