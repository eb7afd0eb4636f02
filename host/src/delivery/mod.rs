//! Gets mail, answers, watches and commands to their targets, wherever those are.
//!
//! Each method here asks `routing` where the target is, and goes on in `local.rs` or `outbound.rs`. The methods that end in
//! `_here` skip that question: they serve what another node has sent to this one.
//!
//! A method that returns [`Woken`] leaves the scheduling to its caller, so that an actor's turn can have the receiver run
//! next on the same worker.

mod commands;
mod entrance;
mod local;
mod naming;
mod outbound;
mod reach;
mod throttle;
mod waiters;

use std::sync::{Arc, OnceLock};

use self::commands::Commands;
pub use self::entrance::Admission;
use self::entrance::Entrance;
pub use self::local::{Due, Local, TimerId};
pub use self::naming::{ClaimImage, Naming, OnLoss};
pub use self::reach::Reach;
pub use self::waiters::Waiter;
use self::waiters::Waiters;
use crate::actor::address::{Address, Target};
use crate::actor::budget::{Budget, Charge};
use crate::actor::envelope::{CallId, Envelope, Kind, Mark, Payload, Stamp, Ticket, format};
use crate::actor::failure::{Failure, Outcome, Status};
use crate::actor::key::Key;
use crate::actor::mailbox::{Admitted, Mailbox, Refusal, Woken};
use crate::application::Tenant;
use crate::cluster::{Author, Credit, Frame, Peer, PendingCall};
use crate::registry::{Metadata, Registry};
use crate::routing::{Location, Router};
use crate::sampling;

/// This fits inside an envelope, so it takes no room and is never refused.
const NO_ROOM: &[u8] = b"no room for the cause";

/// What a stamp costs, with the room for a short body outside its envelope.
const STAMP_BYTES: usize = 128;

/// Who sends something: an actor, or an operator under the node's origin.
#[derive(Clone, Copy)]
pub struct Sender<'a> {
    pub address: Address,
    /// On whose behalf it acts.
    pub tenant: &'static Tenant,
    /// What pays for mail while it waits in line, or for the link.
    pub budget: &'a Arc<Budget>,
}

impl<'a> Sender<'a> {
    fn author(self) -> Author<'a> {
        Author { tenant: &self.tenant.name, budget: self.budget }
    }

    #[inline]
    pub fn ticket(self, call: CallId) -> Ticket {
        Ticket { caller: self.address, call }
    }
}

/// What an open call waits for, which says what to undo when its caller stops waiting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Awaiting {
    Reply,
    /// Room in this actor's mailbox, for the message at this position in its line.
    Room(Address, u64),
    /// The start of this child.
    Start(Address),
    /// An answer from this other node.
    Remote(Address),
    /// Credit in this lane to that node.
    Credit(Address, u32),
}

/// Makes the actors of durable modules.
pub trait Activator: Send + Sync {
    /// Returns the actor of one of this node's keys, and first makes it if there is none. It must not block.
    fn activate(&self, key: &Key) -> Outcome<Address>;
}

pub struct Delivery<T> {
    pub local: Local<T>,
    pub router: Router,
    pub waiters: Waiters,
    pub entrance: Entrance,
    pub activator: OnceLock<Box<dyn Activator>>,
    /// Pays for what no family does: the mail of operators, and the last words of the dead.
    node_mail: Arc<Budget>,
    operator: &'static Tenant,
}

/// Finding targets.
impl<T> Delivery<T> {
    pub fn new(local: Local<T>, router: Router, node_mail: Arc<Budget>, operator: &'static Tenant) -> Self {
        let waiters = Waiters::new(local.registry.origin());
        Self { local, router, waiters, entrance: Entrance::default(), activator: OnceLock::new(), node_mail, operator }
    }

    pub fn commands(&self) -> Commands<'_, T> {
        Commands(self)
    }

    #[inline]
    pub fn registry(&self) -> &Registry<T> {
        &self.local.registry
    }

    pub fn operator(&self) -> Sender<'_> {
        self.operator_for(self.operator)
    }

    /// An operator who acts on a tenant's behalf reaches only that tenant's actors, and at its cost.
    pub fn operator_for(&self, tenant: &'static Tenant) -> Sender<'_> {
        let budget = if tenant.is_operator() { &self.node_mail } else { &tenant.budgets.mail };
        Sender { address: self.registry().origin(), tenant, budget }
    }

    pub fn locate(&self, target: Target<'_>) -> Outcome<Location> {
        self.router.locate(target, |name| self.registry().names.lookup(name))
    }

    /// The target's address, if it is one or is a name that leads to an actor of this node.
    #[inline]
    pub fn resolve_here(&self, target: Target<'_>) -> Option<Address> {
        self.router.first_guess(target, |name| self.registry().names.lookup(name))
    }

    /// Tries `act` on a target. If that finds the actor gone because its name has just passed on, the next owner is tried.
    /// A durable actor is activated for it.
    pub fn follow_name<R>(&self, target: Target<'_>, mut act: impl FnMut(Address) -> Option<R>) -> Outcome<R> {
        let mut tried = Address::NOBODY;
        while let Some(address) = self.resolve_here(target).filter(|&address| address != tried) {
            match act(address) {
                Some(done) => return Ok(done),
                None => tried = address,
            }
        }
        let key = if let Target::Name(name) = target { self.router.key(name)? } else { None };
        let Some((key, activator)) = key.zip(self.activator.get()) else { return Err(Failure::no_such_actor(target)) };
        // An activation can end before it is reached, though hardly many times in a row.
        for _ in 0..8 {
            let Location::Here(_) = self.router.locate_key(&key)? else { break };
            if let Some(done) = act(activator.activate(&key)?) {
                return Ok(done);
            }
        }
        Err(Status::UNAVAILABLE.because(format!("{key} is moving between nodes or activations")))
    }

    pub fn read_here<R>(&self, target: Target<'_>, mut read: impl FnMut(&Metadata) -> R) -> Outcome<R> {
        self.follow_name(target, |address| self.registry().read(address, &mut read))
    }

    pub fn with_mailbox_here<R>(
        &self,
        target: Target<'_>,
        mut act: impl FnMut(&Mailbox<T>, Address) -> Result<R, Refusal>,
    ) -> Outcome<R> {
        let act = |address| {
            Some(act(&self.registry().get(address)?.mailbox, address))
                .filter(|done| !matches!(done, Err(Refusal::Closed)))
        };
        self.follow_name(target, act)?.map_err(|refusal| refusal.explain(target))
    }

    /// Like [`locate`](Self::locate), for mail, which is a dead letter if it is for nobody.
    fn locate_receiver(&self, target: Target<'_>) -> Outcome<Location> {
        self.locate(target).inspect_err(|failure| self.local.count_miss(failure))
    }
}

/// Messages and requests.
impl<T> Delivery<T> {
    /// Posts a message, or with a call a request. Also returns what that call then waits for.
    #[inline(always)]
    pub fn post(
        &self,
        from: Sender<'_>,
        call: Option<CallId>,
        to: Target<'_>,
        payload: Payload<'_>,
    ) -> Outcome<(Awaiting, Woken<T>)> {
        self.post_to(self.resolve_here(to), from, call, to, payload)
    }

    /// Like [`post`](Self::post), for a sender that has the result of [`resolve_here`](Self::resolve_here) already.
    #[inline(always)]
    pub fn post_to(
        &self,
        guess: Option<Address>,
        from: Sender<'_>,
        call: Option<CallId>,
        to: Target<'_>,
        payload: Payload<'_>,
    ) -> Outcome<(Awaiting, Woken<T>)> {
        let mark = sampling::draw();
        let is_own = |&address: &Address| {
            from.tenant.is_operator() || from.reach_address(self.registry(), address) == Some(Reach::Full)
        };
        let posted = match guess.filter(is_own) {
            Some(address) => self.local.post(
                address,
                #[inline(always)]
                || mail(from.address, call, payload).marked(mark),
            ),
            None => Err(Refusal::Closed),
        };
        match posted {
            Ok(woken) => Ok((Awaiting::Reply, woken)),
            // Without the box, both arms would return through the stack.
            Err(refusal) => self.post_elsewhere(refusal, mark, from, call, to, payload).map(|posted| *posted),
        }
    }

    /// The first mailbox that `post` tried has refused.
    #[cold]
    #[inline(never)]
    fn post_elsewhere(
        &self,
        refusal: Refusal,
        mark: Mark,
        from: Sender<'_>,
        call: Option<CallId>,
        to: Target<'_>,
        payload: Payload<'_>,
    ) -> Outcome<Box<(Awaiting, Woken<T>)>> {
        sampling::cancel(mark);
        if refusal != Refusal::Closed {
            let failure = refusal.explain(to);
            self.local.count_refused(1, &failure);
            return Err(failure);
        }
        let awaiting = match (self.locate_receiver(to)?, call) {
            (Location::Here(_), _) => return Ok((Awaiting::Reply, self.post_here(from, call, to, payload)?).into()),
            (Location::Remote(peer), None) => outbound::send(&peer, from, to, payload, None).map(|_| Awaiting::Reply),
            (Location::Remote(peer), Some(call)) => {
                let frame = Frame::Request { from: from.ticket(call), to, format: payload.format };
                outbound::ask(&peer, from, call, &frame, payload.body, PendingCall::Reply)
            }
        };
        Ok((awaiting.inspect_err(|failure| self.local.count_refused(1, failure))?, Woken(None)).into())
    }

    pub fn post_here(
        &self,
        from: Sender<'_>,
        call: Option<CallId>,
        to: Target<'_>,
        payload: Payload<'_>,
    ) -> Outcome<Woken<T>> {
        let mark = sampling::draw();
        let envelope = || mail(from.address, call, payload).marked(mark);
        let posted = from.reach(self.registry(), to).and_then(|reach| match reach {
            Reach::Full => self.with_mailbox_here(to, |mailbox, address| mailbox.post(address, envelope())),
            Reach::Service => self.post_to_service(from, envelope(), to, false).map(|(_, _, woken)| woken),
        });
        posted.inspect_err(|failure| {
            sampling::cancel(mark);
            self.local.count_miss(failure);
        })
    }

    /// Stamps a tenant's mail, and gives it to a service. Returns the service's address, and the mail's position if it waits in
    /// line there.
    pub fn post_to_service(
        &self,
        from: Sender<'_>,
        mail: Envelope,
        to: Target<'_>,
        may_wait: bool,
    ) -> Outcome<(Address, Option<u64>, Woken<T>)> {
        let _cost = Some(Charge::new(from.budget, mail.load().weight + STAMP_BYTES)?);
        let mail = mail.stamped(Stamp { tenant: from.tenant.name.clone(), _cost });
        let quota = from.tenant.terms().budgets.service_mail.0;
        self.with_mailbox_here(to, |mailbox, service| {
            mailbox
                .post_visitor(service, mail.clone(), quota, may_wait)
                .map(|(position, woken)| (service, position, woken))
        })
    }

    /// Posts a message that waits in line if there is no room for it. The call ends when the message is in.
    pub fn post_when_room(
        &self,
        from: Sender<'_>,
        call: CallId,
        to: Target<'_>,
        message: Payload<'_>,
    ) -> Outcome<(Awaiting, Woken<T>)> {
        let count = |failure: &Failure| self.local.count_refused(1, failure);
        if let Location::Remote(peer) = self.locate(to).inspect_err(count)? {
            let waiting = outbound::send(&peer, from, to, message, Some(call)).inspect_err(count)?;
            let gone = || (Awaiting::Reply, self.answer(from.address, Envelope::done(peer.id(), call)));
            return Ok(waiting.map_or_else(gone, |awaiting| (awaiting, Woken(None))));
        }
        let reach = from.reach(self.registry(), to).inspect_err(count)?;
        let envelope = Envelope::new(Kind::Message, from.address, call.0, message.format, message.body);
        if reach == Reach::Service {
            let (service, position, woken) = self.post_to_service(from, envelope, to, true).inspect_err(count)?;
            if position.is_none() {
                self.succeed(from.ticket(call), service);
            }
            return Ok((Awaiting::Room(service, position.unwrap_or_default()), woken));
        }
        let envelope = envelope.marked(sampling::draw());
        let mut admitted = Vec::new();
        let joined = self.with_mailbox_here(to, |mailbox, receiver| {
            let cost = Charge::new(from.budget, envelope.load().weight).map_err(Refusal::Budget)?;
            let (position, woken) = mailbox.join_line(receiver, envelope.clone(), cost, &mut admitted)?;
            Ok((receiver, position, woken))
        });
        let (receiver, position, woken) = joined.inspect_err(count).inspect_err(|_| sampling::cancel(envelope.mark))?;
        self.tell_admitted(receiver, &mut admitted);
        Ok((Awaiting::Room(receiver, position), woken))
    }

    /// Tells a durable actor that it has stored work. A nudge that fails is made up for by a sweep.
    pub fn nudge(&self, to: Target<'_>) {
        match self.locate(to) {
            Ok(Location::Here(_)) => self.nudge_here(to),
            Ok(Location::Remote(peer)) => {
                _ = outbound::send(&peer, self.operator(), to, Payload { format: format::NUDGE, body: &[] }, None);
            }
            Err(_) => {}
        }
    }

    pub fn nudge_here(&self, to: Target<'_>) {
        _ = self.with_mailbox_here(to, Mailbox::nudge).map(|woken| self.local.wake(woken));
    }

    /// Tells senders that their messages have left the line at `receiver`.
    #[cold]
    pub fn tell_admitted(&self, receiver: Address, admitted: &mut Admitted) {
        for (ticket, result) in admitted.drain(..) {
            match result {
                Ok(()) => self.succeed(ticket, receiver),
                Err(refusal) => {
                    let failure = refusal.explain(Target::Address(receiver));
                    self.local.count_refused(1, &failure);
                    self.fail(ticket, receiver, &failure);
                }
            }
        }
    }

    /// Gives a message to the subscribers of a topic, on all nodes if the topic is global.
    pub fn publish(&self, from: Sender<'_>, topic: &str, Payload { format, body }: Payload<'_>) -> Outcome {
        if let Some(cluster) = self.router.arbiter(topic) {
            Peer::broadcast(
                &cluster.peers()?,
                &Frame::Publish { from: from.address, topic, format },
                body,
                from.author(),
            )?;
        }
        self.local.fan_out(topic, Some(&Envelope::published(from.address, format, body)));
        Ok(())
    }

    /// Undoes what a call has begun, because its caller has stopped waiting. Returns false if it is too late for that:
    /// the message is in, and the answer that says so is under way.
    pub fn withdraw(&self, ticket: Ticket, awaiting: Awaiting) -> bool {
        match awaiting {
            Awaiting::Room(receiver, position) => {
                return self.registry().get(receiver).is_some_and(|slot| slot.mailbox.leave_line(receiver, position));
            }
            Awaiting::Credit(node, lane) => {
                return self.router.peer(node).is_some_and(|peer| outbound::withdraw_message(&peer, ticket, lane));
            }
            Awaiting::Remote(node) => {
                self.router.peer(node).iter().for_each(|peer| outbound::withdraw_call(peer, ticket))
            }
            Awaiting::Reply | Awaiting::Start(_) => {}
        }
        true
    }
}

#[inline(always)]
fn mail(from: Address, call: Option<CallId>, Payload { format, body }: Payload<'_>) -> Envelope {
    let kind = if call.is_some() { Kind::Request } else { Kind::Message };
    Envelope::new(kind, from, call.unwrap_or_default().0, format, body)
}

/// Answers: replies, failures, notices, and the events of timers and sockets. Their receiver has asked for them, so they are
/// never refused. If there is no room for its body, a reply becomes a failure, and a failure or notice loses its text.
impl<T> Delivery<T> {
    #[inline(always)]
    pub fn reply(&self, to: Ticket, source: Address, answer: Payload<'_>) -> Woken<T> {
        let (caller, call) = (to.caller, to.call.0);
        let Payload { format, body } = answer;
        match self.local.post(
            caller,
            #[inline(always)]
            || Envelope::new(Kind::Reply, source, call, format, body),
        ) {
            Ok(woken) => woken,
            Err(refusal) => self.answer_after(refusal, caller, Envelope::new(Kind::Reply, source, call, format, body)),
        }
    }

    pub fn answer(&self, to: Address, envelope: Envelope) -> Woken<T> {
        self.local.post(to, || envelope.clone()).unwrap_or_else(|refusal| self.answer_after(refusal, to, envelope))
    }

    pub fn succeed(&self, ticket: Ticket, source: Address) {
        self.local.wake(self.answer(ticket.caller, Envelope::done(source, ticket.call)));
    }

    pub fn fail(&self, ticket: Ticket, source: Address, failure: &Failure) {
        self.local.wake(self.answer(ticket.caller, Envelope::failure(source, ticket.call, failure)));
    }

    /// No mailbox of this node has taken the answer as it is.
    #[cold]
    #[inline(never)]
    fn answer_after(&self, refusal: Refusal, to: Address, envelope: Envelope) -> Woken<T> {
        let Envelope { kind, source, id, format, .. } = envelope;
        if refusal == Refusal::Closed {
            self.answer_without_mailbox(to, envelope);
            return Woken(None);
        }
        let shorter = if kind == Kind::Reply {
            let failure = refusal.explain(Target::Address(to));
            let bare = || Envelope::new(Kind::Failure, source, id, failure.status().0, NO_ROOM);
            self.local
                .post(to, || Envelope::failure(source, CallId(id), &failure))
                .or_else(|_| self.local.post(to, bare))
        } else {
            self.local.post(to, || Envelope::new(kind, source, id, format, NO_ROOM))
        };
        shorter.unwrap_or(Woken(None))
    }

    /// The receiver is a thread of this node, or an actor of another, or has ended.
    fn answer_without_mailbox(&self, to: Address, envelope: Envelope) {
        let is_discarded = match self.router.locate_address(to) {
            _ if to == self.registry().origin() => !self.waiters.answer(envelope),
            Ok(Location::Here(_)) => envelope.kind == Kind::Reply,
            Ok(Location::Remote(peer)) => return self.answer_remote(&peer, to, &envelope),
            // The link has broken, and the other node has failed the call itself.
            Err(_) => false,
        };
        if is_discarded {
            self.local.count_discarded_reply();
        }
    }

    fn answer_remote(&self, peer: &Peer, to: Address, envelope: &Envelope) {
        let Envelope { kind, source, id, .. } = *envelope;
        // A message from another node that has waited in line is answered with its credit.
        if let Some(credit) = Credit::of_id(id) {
            if kind != Kind::Reply {
                self.local.count_dead_letters(1, &envelope.to_failure());
            }
            return peer.pay(to, credit);
        }
        let ticket = Ticket { caller: to, call: CallId(id) };
        let budget =
            || self.registry().role(source).map_or_else(|| self.node_mail.clone(), |role| role.family.mail.clone());
        if let Err(failure) = outbound::answer(peer, ticket, envelope, budget) {
            _ = outbound::answer(peer, ticket, &Envelope::failure(source, ticket.call, &failure), budget);
        }
    }
}
