//! Gets an envelope into a mailbox, and the actor that it wakes into a run queue.

use std::sync::atomic::Ordering::Relaxed;

use super::Node;
use super::turn::Actor;
use crate::actor::address::{Address, Target};
use crate::actor::budget::Charge;
use crate::actor::envelope::{Envelope, Kind, Ticket};
use crate::actor::failure::{Exit, Failure, Reason, Status};
use crate::actor::limits::Time;
use crate::actor::mailbox::{Admitted, Mailbox, Refusal, Woken};
use crate::clock;
use crate::cluster::Order;
use crate::log::{Allowed, Level, Speaker};
use crate::net::SocketId;
use crate::sandbox::host::{Outcome, Payload};

/// This fits inside an envelope, so it takes no room and is never refused.
const NO_ROOM: &[u8] = b"no room for the cause";

/// What a timer does when it fires.
pub enum Due {
    Timer(Address, u64),
    Alarm(Address),
    StopDeadline(Address),
    Restart(Address),
    Socket(SocketId),
}

impl Node {
    /// Acts on a target's mailbox. If that has closed because the name has just passed on, the next
    /// owner's is tried.
    pub(super) fn reach<T>(
        &self,
        target: Target<'_>,
        mut act: impl FnMut(&Mailbox<Actor>, Address) -> Result<T, Refusal>,
    ) -> Result<T, Failure> {
        let mut tried = Address::NOBODY;
        while let Some(address) = self.resolve(target).filter(|&address| address != tried) {
            match self.directory.get(address).map_or(Err(Refusal::Closed), |slot| act(&slot.mailbox, address)) {
                Err(Refusal::Closed) => tried = address,
                done => return done.map_err(|refusal| refusal.explain(target)),
            }
        }
        Err(Failure::no_such_actor(target))
    }

    /// The short way of `mail`. After a refusal, that says why.
    #[inline(always)]
    pub(super) fn try_mail(
        &self,
        to: Target<'_>,
        kind: Kind,
        from: Ticket,
        payload: Payload<'_>,
    ) -> Option<Woken<Actor>> {
        let address = self.resolve(to)?;
        let envelope = || Envelope::new(kind, from.caller, from.call, payload.format, payload.body);
        self.directory.get(address)?.mailbox.post(address, envelope()).ok()
    }

    /// Posts a message or a request on this node.
    pub(super) fn mail(&self, to: Target<'_>, kind: Kind, from: Ticket, payload: Payload<'_>) -> Outcome<Woken<Actor>> {
        let envelope = Envelope::new(kind, from.caller, from.call, payload.format, payload.body);
        self.reach(to, |mailbox, address| mailbox.post(address, envelope.clone())).inspect_err(|failure| {
            if failure.status() == Status::NO_SUCH_ACTOR {
                self.count_dead_letters(1, failure);
            }
        })
    }

    /// Posts what an actor has asked for, which is never refused. If there is no room for its body, a
    /// reply becomes a failure, and a failure or notice loses its text.
    pub(super) fn answer(&self, to: Address, envelope: Envelope) -> Woken<Actor> {
        if to == self.directory.origin() {
            self.answer_outside(envelope);
            return Woken(None);
        }
        if !self.is_local(to) {
            self.answer_remote(to, &envelope);
            return Woken(None);
        }
        let Envelope { kind, source, id, format, .. } = envelope;
        // A checkpoint can have callers from a cluster that this node is no longer in.
        let post =
            |envelope| self.directory.get(to).map_or(Err(Refusal::Closed), |slot| slot.mailbox.post(to, envelope));
        let posted = post(envelope).or_else(|refusal| {
            if kind != Kind::Reply || refusal == Refusal::Closed {
                return post(Envelope::new(kind, source, id, format, NO_ROOM));
            }
            let failure = refusal.explain(Target::Address(to));
            post(Envelope::failure(source, id, &failure))
                .or_else(|_| post(Envelope::new(Kind::Failure, source, id, failure.status().0, NO_ROOM)))
        });
        posted.unwrap_or_else(|_closed| {
            self.counters.discarded_replies.fetch_add((kind == Kind::Reply).into(), Relaxed);
            Woken(None)
        })
    }

    /// Like `answer`, without a call to it for nearly all.
    #[inline(always)]
    pub(super) fn reply(&self, to: Ticket, source: Address, answer: Payload<'_>) -> Woken<Actor> {
        let envelope = || Envelope::new(Kind::Reply, source, to.call, answer.format, answer.body);
        let posted = self.directory.get(to.caller).and_then(|slot| slot.mailbox.post(to.caller, envelope()).ok());
        posted.unwrap_or_else(|| self.answer(to.caller, envelope()))
    }

    pub(super) fn fail(&self, ticket: Ticket, source: Address, failure: &Failure) {
        self.wake(self.answer(ticket.caller, Envelope::failure(source, ticket.call, failure)));
    }

    /// Tells senders that their messages have left the line at `receiver`.
    #[cold]
    pub(super) fn tell_admitted(&self, receiver: Address, admitted: &mut Admitted) {
        for (ticket, result) in admitted.drain(..) {
            match result {
                Ok(()) => self.wake(self.answer(ticket.caller, Envelope::empty(Kind::Reply, receiver, ticket.call))),
                Err(refusal) => self.fail(ticket, receiver, &refusal.explain(Target::Address(receiver))),
            }
        }
    }

    pub(super) fn wake(&self, woken: Woken<Actor>) {
        if let Some(actor) = woken.0 {
            self.scheduler.submit(actor);
        }
    }

    /// Lets go of an actor that was held outside a turn. It runs if it has work.
    pub(super) fn put_back(&self, mut actor: Actor) {
        let (address, holding) = (actor.context().address, actor.context().holds_mail());
        self.wake(self.slot(address).mailbox.park(actor, holding));
    }

    /// Ends an actor ahead of all its mail, or within a slice if it is running.
    pub(super) fn doom(&self, address: Address, exit: Exit) {
        match self.directory.get(address).map(|slot| slot.mailbox.doom(address, exit)) {
            Some(Ok(Woken(Some(actor)))) => self.scheduler.submit(actor),
            Some(Ok(Woken(None))) => self.take_from_gate(address),
            _ => {}
        }
    }

    /// Does what the actor or the operator at `from` has been found to have the right to.
    pub(super) fn carry_out(&self, order: Order, whom: Address, from: Address) -> Outcome {
        match order {
            Order::Kill if from == from.origin_of() => self.doom(whom, Reason::Killed.because("")),
            Order::Kill => self.doom(whom, Reason::Killed.because(format!("by {from}"))),
            Order::Stop => self.post_stop(whom, !self.is_local(from)),
            Order::Signal(number) => return self.signal_here(Target::Address(whom), number),
        }
        Ok(())
    }

    pub(super) fn signal_here(&self, whom: Target<'_>, number: u32) -> Outcome {
        if !self.with_target(whom, |ties| ties.role.blueprint.module.has_signal())? {
            return Err(Status::INVALID.because(format!("{whom} has no `signal` callback")));
        }
        self.reach(whom, |mailbox, address| mailbox.signal(address, number)).map(|woken| self.wake(woken))
    }

    /// Has an actor stop after the mail that it has, or end at its `stop_timeout`.
    pub(super) fn ask_to_stop(&self, address: Address) {
        self.post_stop(address, false);
    }

    /// A sender on another node has been told that its messages have gone while they are still in line here.
    fn post_stop(&self, address: Address, is_from_afar: bool) {
        let Some(timeout) = self.with_ties(address, |ties| ties.role.limits.stop_timeout) else { return };
        let (mailbox, stop) = (&self.slot(address).mailbox, Envelope::empty(Kind::Stop, address, 0));
        let posted = if is_from_afar {
            mailbox.post_last(address, stop, Charge::none(&self.memory))
        } else {
            mailbox.post(address, stop)
        };
        if let Ok(woken) = posted {
            self.set_stop_deadline(address, timeout);
            self.wake(woken);
        }
    }

    pub(super) fn set_stop_deadline(&self, address: Address, timeout: Time) {
        let deadline = clock::now().saturating_add(timeout.0);
        self.set_tied_timer(address, deadline, Due::StopDeadline(address), |more| &mut more.stop_deadline);
    }

    pub(super) fn fire(&self, due: Due) {
        match due {
            Due::Timer(to, id) => self.wake(self.answer(to, Envelope::empty(Kind::Timer, to, id))),
            Due::Alarm(to) => self.wake(self.answer(to, Envelope::empty(Kind::Alarm, to, clock::now()))),
            Due::Restart(address) => match self.pause.births.try_read() {
                Some(_births) => self.review_restart(address),
                None => {
                    self.set_tied_timer(address, clock::now() + clock::MILLISECOND, due, |more| &mut more.restart_timer)
                }
            },
            Due::Socket(socket) => self.net.expire(socket, self),
            Due::StopDeadline(address) => self.doom(address, Reason::Stopped.because("cut off at its `stop_timeout`")),
        }
    }

    #[cold]
    pub(super) fn count_dead_letters(&self, count: u64, cause: &Failure) {
        let total = self.counters.dead_letters.fetch_add(count, Relaxed) + count;
        if self.counters.dead_letter_lines.lock().allow(clock::now(), 1) == Allowed::Yes {
            self.log.line(Level::Warn, Speaker::Node, format_args!("undeliverable mail ({total} in all): {cause}"));
        }
    }
}
