//! What actors and the operator here do to actors on another node.

use std::sync::Arc;

use crate::actor::address::{Address, Target};
use crate::actor::budget::Budget;
use crate::actor::calls::Purpose;
use crate::actor::envelope::{Envelope, Kind, Ticket};
use crate::actor::failure::Status;
use crate::actor::grants::Deed;
use crate::cluster::{Answer, Call, Credit, Frame, Letter, Order, Peer, Question};
use crate::node::Node;
use crate::node::context::Context;
use crate::sandbox::host::{Outcome, Payload};

/// An answer up to this size was paid for when it was asked for.
const FREE_BYTES: usize = 128;

impl Node {
    /// The budget of those who are no actor.
    pub(in crate::node) fn outside_mail(&self) -> &Arc<Budget> {
        &self.remote.as_ref().expect("only a node in a cluster has peers").mail
    }

    /// Like `answer`, for an address on another node.
    pub(in crate::node) fn answer_remote(&self, to: Address, envelope: &Envelope) {
        let Envelope { source, id, format, ref body, .. } = *envelope;
        let (Some(peer), to) = (self.peer(to), Ticket { caller: to, call: id }) else { return };
        let kind = match (envelope.kind, Credit::of_id(id)) {
            (Kind::Reply, Some(credit)) => return peer.pay(to.caller, credit),
            (_, Some(credit)) => {
                self.count_dead_letters(1, &Status(format).because(String::from_utf8_lossy(body).into_owned()));
                return peer.pay(to.caller, credit);
            }
            (Kind::Reply, _) => Answer::Reply,
            (Kind::Failure, _) => Answer::Failure,
            _ if peer.with(|dealings| dealings.watchers.remove(&to)).flatten().is_some() => Answer::Notice,
            _ => return,
        };
        let frame = Frame::Answer { to, kind, source, format };
        if body.len() <= FREE_BYTES {
            return peer.tell(&frame, body);
        }
        let budget = self.with_ties(source, |ties| ties.role.family.mail.clone());
        match peer.begin(&frame, body, budget.as_ref().unwrap_or(self.outside_mail()), |_| Ok(())) {
            Ok(()) => {}
            Err(failure) if kind == Answer::Reply => self.fail(to, source, &failure),
            Err(_) => peer.tell(&frame, &body[..FREE_BYTES]),
        }
    }

    /// Ends a call that no longer waits. Returns false if its answer is under way and must stand.
    pub(in crate::node) fn withdraw_call(&self, ticket: Ticket, purpose: Purpose) -> bool {
        match purpose {
            Purpose::Credit(node, lane) => {
                self.peer(node).and_then(|peer| peer.with(|dealings| dealings.lanes.withdraw(ticket, lane)))
                    == Some(true)
            }
            Purpose::Remote(node) => {
                let call = self.peer(node).and_then(|peer| peer.with(|dealings| dealings.calls.remove(&ticket))?);
                if let Some(Call::Start(child)) = call {
                    self.disown(child, true);
                }
                true
            }
            _ => true,
        }
    }

    pub(in crate::node) fn watch_remote(
        &self,
        peer: &Peer,
        from: Ticket,
        whom: Target<'_>,
        budget: &Arc<Budget>,
    ) -> Outcome {
        let address = if let Target::Address(address) = whom { address } else { peer.id() };
        peer.begin(&Frame::Watch { from, whom }, &[], budget, |dealings| {
            dealings.watches.insert(from, address);
            Ok(())
        })
    }

    /// Returns false if the notice is under way.
    pub(in crate::node) fn unwatch_remote(&self, node: Address, from: Ticket) -> bool {
        let peer =
            self.peer(node).filter(|peer| peer.with(|dealings| dealings.watches.remove(&from)).flatten().is_some());
        peer.inspect(|peer| peer.tell(&Frame::Unwatch { from }, &[])).is_some()
    }

    /// Ends a child on another node.
    pub(in crate::node) fn disown(&self, child: Address, is_late: bool) {
        self.peer(child).inspect(|peer| peer.tell(&Frame::Disown { child, is_late }, &[]));
    }
}

impl Context {
    pub(in crate::node) fn ticket(&self, call: u64) -> Ticket {
        Ticket { caller: self.address, call }
    }

    /// With a call, the message waits for room, and the call ends when it has gone.
    pub(in crate::node) fn send_remote(
        &mut self,
        peer: &Peer,
        to: Target<'_>,
        message: Payload<'_>,
        call: Option<u64>,
    ) -> Outcome {
        let letter = Letter {
            from: self.address,
            to,
            format: message.format,
            body: message.body,
            budget: &self.role.family.mail,
        };
        match (peer.send(letter, call)?, call) {
            (Some(lane), Some(call)) => self.calls.set_purpose(call, Purpose::Credit(peer.id(), lane)),
            (None, Some(call)) => self.answer(self.address, Envelope::empty(Kind::Reply, peer.id(), call)),
            (_, None) => {}
        }
        Ok(())
    }

    pub(in crate::node) fn call_remote(
        &mut self,
        peer: &Peer,
        call: u64,
        to: Target<'_>,
        request: Payload<'_>,
    ) -> Outcome {
        let frame = Frame::Request { from: self.ticket(call), to, format: request.format };
        self.ask_remote(peer, call, &frame, request.body, Call::Reply)
    }

    pub(in crate::node) fn lookup_remote(&mut self, peer: &Peer, call: u64, name: &str) -> Outcome {
        let frame = Frame::Question { from: self.ticket(call), about: Target::Name(name), question: Question::Address };
        self.ask_remote(peer, call, &frame, &[], Call::Reply)
    }

    pub(super) fn ask_remote(&mut self, peer: &Peer, call: u64, frame: &Frame<'_>, body: &[u8], kind: Call) -> Outcome {
        peer.ask(self.ticket(call), frame, body, &self.role.family.mail, kind)?;
        self.calls.set_purpose(call, Purpose::Remote(peer.id()));
        Ok(())
    }

    /// Only the other node knows the names of an address, so it has the last word. What is sure to be denied
    /// there is denied here.
    pub(in crate::node) fn order_remote(&self, peer: &Peer, whom: Target<'_>, order: Order) -> Outcome {
        let grants: Vec<_> = self.role.grants.0.iter().map(|(_, granted)| granted.kill.clone()).collect();
        let child = peer.with(|dealings| {
            let address = match whom {
                Target::Address(address) => address,
                Target::Name(name) => *dealings.names.get(name)?,
            };
            dealings.children.get(&address).map(|child| child.parent)
        });
        match whom {
            _ if child.flatten() == Some(self.address) => Ok(()),
            Target::Name(name) => self.role.grants.check(Deed::Kill(name)),
            Target::Address(_) if grants.iter().any(Vec::is_empty) => self.role.grants.check(Deed::Kill("*")),
            Target::Address(_) => Ok(()),
        }?;
        peer.begin(&Frame::Order { from: self.address, whom, order, grants }, &[], &self.role.family.mail, |_| Ok(()))
    }
}
