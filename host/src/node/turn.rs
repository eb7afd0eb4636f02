//! One turn of an actor on a worker: a batch of envelopes from its mailbox, each to the guest.

use std::mem;

use super::Node;
use super::context::{Context, Phase};
use crate::actor::envelope::{Envelope, Kind};
use crate::actor::failure::Exit;
use crate::actor::mailbox::Work;
use crate::sandbox::Instance;
use crate::scheduler::{Job, Seat};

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

    #[inline]
    fn turn(mut self, node: &Node, seat: &mut Seat<Self>) -> Option<Self> {
        if self.context().role.family.has_its_share() {
            self = node.pass_gate(self)?;
        }
        mem::swap(&mut self.context().seat, seat);
        match self.take_batch(node) {
            Ok(mut actor) => {
                let context = actor.context();
                if context.seat.is_timed() {
                    context.account();
                }
                mem::swap(&mut context.seat, seat);
                let (address, holding) = (context.address, context.holds_mail());
                node.slot(address).mailbox.park(actor, holding).0
            }
            Err(remains) => {
                let (mut context, exit) = *remains;
                context.account();
                mem::swap(&mut context.seat, seat);
                node.bury(context, &exit);
                None
            }
        }
    }
}

impl Actor {
    #[inline]
    pub fn context(&mut self) -> &mut Context {
        match self {
            Self::Awake(instance) => instance.host(),
            Self::Dormant(context) => context,
        }
    }

    #[inline]
    fn take_batch(mut self, node: &Node) -> Result<Self, Remains> {
        if let Self::Awake(instance) = &mut self {
            instance.begin_turn();
        }
        let context = self.context();
        let (address, weight) = (context.address, node.scheduler.weight(&context.seat));
        let mailbox = &node.slot(address).mailbox;
        let (mut quota, mut admitted) = (None, Vec::new());
        while let Some((work, left)) = mailbox.next(self.context().holds_mail(), &mut admitted) {
            if !admitted.is_empty() {
                node.tell_admitted(address, &mut admitted);
            }
            self = self.perform(work, node)?;
            let quota = quota.get_or_insert(weight.batch(left + 1));
            if *quota > 1 {
                self.context().seat.time_this_turn();
            }
            *quota -= 1;
            if mem::take(&mut self.context().yielding) || *quota == 0 {
                break;
            }
        }
        Ok(self)
    }

    #[inline]
    fn perform(mut self, work: Work, node: &Node) -> Result<Self, Remains> {
        let context = self.context();
        match work {
            Work::Doom(exit) => Err(self.end(*exit)),
            Work::Signal(_) if context.phase == Phase::Unborn => Ok(self),
            Work::Signal(number) => self.enter(node, |guest| guest.signal(number)),
            Work::Envelope(args @ Envelope { kind: Kind::Init, .. }) => {
                context.phase = Phase::Starting;
                self.enter(node, |guest| guest.init(&args))
            }
            Work::Envelope(Envelope { kind: Kind::Stop, .. }) => {
                context.phase = Phase::Stopping;
                context.show_phase();
                self.enter(node, Instance::stop)
            }
            Work::Envelope(mut envelope) => {
                if !context.receive(&mut envelope) {
                    return Ok(self);
                }
                context.meters().messages.add(1);
                node.delivered[context.seat.place()].add(1);
                self.enter(node, |guest| guest.handle(&envelope))
            }
        }
    }

    #[inline]
    fn enter(
        self,
        node: &Node,
        callback: impl FnOnce(&mut Instance<Context>) -> Result<(), Exit>,
    ) -> Result<Self, Remains> {
        let mut instance = match self {
            Self::Awake(instance) => instance,
            Self::Dormant(context) => context.awaken(node)?,
        };
        let result = callback(&mut instance);
        let context = instance.host();
        context.end_callback();
        context.meters().last_ran.set(context.seat.now());
        if !mem::replace(&mut context.is_listed, true) && context.role.blueprint.module.can_hibernate() {
            node.list(context.address);
        }
        match result.and_then(|()| context.advance()) {
            Ok(()) if node.settings.hibernate_after.0 == 0 => Ok(Self::Awake(instance).hibernate(node)),
            Ok(()) => Ok(Self::Awake(instance)),
            Err(exit) => Err(Self::Awake(instance).end(exit)),
        }
    }

    #[cold]
    fn end(self, exit: Exit) -> Remains {
        match self {
            Self::Awake(instance) => Box::new((instance.into_host(), exit)),
            Self::Dormant(context) => Box::new((*context, exit)),
        }
    }
}
