//! Messages, requests and their answers.

use std::sync::atomic::Ordering::Relaxed;

use crate::actor::address::Target;
use crate::actor::budget::Charge;
use crate::actor::calls::Purpose;
use crate::actor::envelope::{Envelope, Kind, Ticket};
use crate::actor::failure::{Failure, Status};
use crate::actor::mailbox::Refusal;
use crate::node::context::Context;
use crate::sandbox::host::{Mail, Outcome, Payload, Wait};

const EXCLUSIVE: u32 = 1;

impl Context {
    /// This comes before any copy of the body is made.
    #[inline(always)]
    pub(super) fn check_size(&self, payload: Payload<'_>) -> Outcome {
        self.check_not_on_trial()?;
        let most = self.role.limits.message_size;
        if payload.body.len() > most.0 { Err(Failure::limit("message_size", most)) } else { Ok(()) }
    }

    #[inline(always)]
    fn mail(&mut self, to: Target<'_>, kind: Kind, id: u64, payload: Payload<'_>) -> Outcome {
        self.check_size(payload)?;
        let Some(woken) = self.node.try_mail(to, kind, Ticket { caller: self.address, call: id }, payload) else {
            return self.mail_afar_or_explain(to, kind, id, payload);
        };
        self.follow(woken);
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn mail_afar_or_explain(&mut self, to: Target<'_>, kind: Kind, id: u64, payload: Payload<'_>) -> Outcome {
        match self.node.route(to)? {
            Some(peer) if kind == Kind::Message => self.send_remote(&peer, to, payload, None),
            Some(peer) => self.call_remote(&peer, id, to, payload),
            None => self.node.mail(to, kind, self.ticket(id), payload).map(|woken| self.follow(woken)),
        }
    }

    #[inline(always)]
    fn redeem(&mut self, ticket: u64) -> Outcome<Ticket> {
        self.owed.remove(ticket, &mut self.charge).ok_or_else(|| {
            self.node.counters.discarded_replies.fetch_add(1, Relaxed);
            Status::INVALID.because("this actor has no such ticket")
        })
    }
}

impl Mail for Context {
    #[inline(always)]
    fn send(&mut self, to: Target<'_>, message: Payload<'_>) -> Outcome {
        self.mail(to, Kind::Message, 0, message)
    }

    fn send_when_room(&mut self, to: Target<'_>, message: Payload<'_>, wait: Wait) -> Outcome {
        self.check_size(message)?;
        self.with_call(wait, |this, call| {
            if let Some(peer) = this.node.route(to)? {
                return this.send_remote(&peer, to, message, Some(call));
            }
            let mut admitted = Vec::new();
            let envelope = Envelope::new(Kind::Message, this.address, call, message.format, message.body);
            let (receiver, place, woken) = this.node.reach(to, |mailbox, receiver| {
                let cost = Charge::new(&this.role.family.mail, envelope.load().weight);
                let cost = cost.map_err(Refusal::Budget)?;
                let (place, woken) = mailbox.join_line(receiver, envelope.clone(), cost, &mut admitted)?;
                Ok((receiver, place, woken))
            })?;
            this.calls.set_purpose(call, Purpose::Room(receiver, place));
            this.follow(woken);
            this.node.tell_admitted(receiver, &mut admitted);
            Ok(())
        })
    }

    #[inline(always)]
    fn call(&mut self, to: Target<'_>, request: Payload<'_>, wait: Wait, options: u32) -> Outcome {
        if options & !EXCLUSIVE != 0 {
            return Err(Status::INVALID.because("an option of this call is not known"));
        }
        if options == EXCLUSIVE && self.node.resolve(to) == Some(self.address) {
            return Err(Status::DEADLOCK.because("an exclusive handler cannot call its own actor"));
        }
        self.with_call(wait, |this, call| this.mail(to, Kind::Request, call, request))
    }

    #[inline(always)]
    fn reply(&mut self, ticket: u64, answer: Payload<'_>) -> Outcome {
        let ticket = self.redeem(ticket)?;
        self.check_size(answer).inspect_err(|failure| self.node.fail(ticket, self.address, failure))?;
        self.follow(self.node.reply(ticket, self.address, answer));
        Ok(())
    }

    /// A callee cannot pass its own error off as one of the host's.
    fn fail(&mut self, ticket: u64, error: Status, text: &str) -> Outcome {
        let ticket = self.redeem(ticket)?;
        let own = [Status::REPLY_DROPPED, Status::BAD_ARGUMENTS, Status::UNKNOWN_METHOD];
        let status = if own.contains(&error) { error } else { Status::FAILED };
        self.answer(ticket.caller, Envelope::new(Kind::Failure, self.address, ticket.call, status.0, text.as_bytes()));
        Ok(())
    }

    #[inline(always)]
    fn hold(&mut self, held: bool) {
        self.holding = held;
    }
}
