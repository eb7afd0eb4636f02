//! Messages, requests, their answers, and publications.

use super::targets;
use crate::actor::address::Target;
use crate::actor::envelope::{Envelope, Kind, Payload};
use crate::actor::failure::{Failure, Outcome, Status};
use crate::actor::name;
use crate::application::Role;
use crate::runtime::context::Context;
use crate::runtime::durable::Deferred;
use crate::sandbox::host::{Mail, Topics, Wait};

/// The option of `mail.call` by which the caller says that it holds its mail until the answer comes.
const EXCLUSIVE: u32 = 1;

/// This comes before any copy of the body is made.
#[inline(always)]
pub(super) fn check_size(role: &Role, payload: Payload<'_>) -> Outcome {
    let max = role.limits.message_size;
    if payload.body.len() > max.0 { Err(Failure::limit("message_size", max)) } else { Ok(()) }
}

impl Mail for Context {
    #[inline(always)]
    fn send(&mut self, to: Target<'_>, message: Payload<'_>) -> Outcome {
        let mut name = String::new();
        let to = targets::resolve(self, to, &mut name);
        check_size(&self.owner.role, message)?;
        if !self.outbox.is_direct() {
            return Deferred(self).send(to, message);
        }
        let (_, woken) = self.runtime.delivery().post(self.owner.sender(), None, to, message)?;
        self.follow(woken);
        Ok(())
    }

    fn send_when_room(&mut self, to: Target<'_>, message: Payload<'_>, wait: Wait) -> Outcome {
        let mut name = String::new();
        let to = targets::resolve(self, to, &mut name);
        check_size(&self.owner.role, message)?;
        if !self.outbox.is_direct() {
            return Deferred(self).send_when_room(to, message, wait);
        }
        let delivery = self.runtime.delivery();
        let woken = self
            .resources
            .calls
            .start(&mut self.owner, wait, |owner, call| delivery.post_when_room(owner.sender(), call, to, message))?;
        self.follow(woken);
        Ok(())
    }

    #[inline(always)]
    fn call(&mut self, to: Target<'_>, request: Payload<'_>, wait: Wait, options: u32) -> Outcome {
        let mut name = String::new();
        let to = targets::resolve(self, to, &mut name);
        let delivery = self.runtime.delivery();
        if options & !EXCLUSIVE != 0 {
            return Err(Status::INVALID.because("an option of this call is not known"));
        }
        let guess = delivery.resolve_here(to);
        if options == EXCLUSIVE && guess == Some(self.address()) {
            return Err(Status::DEADLOCK.because("an exclusive handler cannot call its own actor"));
        }
        check_size(&self.owner.role, request)?;
        if !self.outbox.is_direct() {
            return Deferred(self).call(to, request, wait);
        }
        let woken = self.resources.calls.start(
            &mut self.owner,
            wait,
            #[inline(always)]
            |owner, call| delivery.post_to(guess, owner.sender(), Some(call), to, request),
        )?;
        self.follow(woken);
        Ok(())
    }

    #[inline(always)]
    fn reply(&mut self, request: u64, answer: Payload<'_>) -> Outcome {
        let (delivery, ticket) = (self.runtime.delivery(), self.resources.requests.take(&mut self.owner, request)?);
        if !self.outbox.is_direct() {
            let answer = check_size(&self.owner.role, answer).map(|()| answer);
            return Deferred(self).answer(ticket, Kind::Reply, answer);
        }
        check_size(&self.owner.role, answer).inspect_err(|failure| delivery.fail(ticket, self.address(), failure))?;
        self.follow(delivery.reply(ticket, self.address(), answer));
        Ok(())
    }

    /// A callee cannot pass its own error off as one of the host's.
    fn fail(&mut self, request: u64, error: Status, text: &str) -> Outcome {
        let ticket = self.resources.requests.take(&mut self.owner, request)?;
        let own = [Status::REPLY_DROPPED, Status::BAD_ARGUMENTS, Status::UNKNOWN_METHOD];
        let status = if own.contains(&error) { error } else { Status::FAILED };
        if !self.outbox.is_direct() {
            return Deferred(self).answer(
                ticket,
                Kind::Failure,
                Ok(Payload { format: status.0, body: text.as_bytes() }),
            );
        }
        let failure = Envelope::new(Kind::Failure, self.address(), ticket.call.0, status.0, text.as_bytes());
        self.follow(self.runtime.delivery().answer(ticket.caller, failure));
        Ok(())
    }
}

impl Topics for Context {
    fn subscribe(&mut self, topic: &str) -> Outcome {
        self.resources.subscriptions.subscribe(&mut self.owner, topic)
    }

    fn unsubscribe(&mut self, topic: &str) -> Outcome {
        self.resources.subscriptions.unsubscribe(&mut self.owner, topic)
    }

    fn publish(&mut self, topic: &str, message: Payload<'_>) -> Outcome {
        check_size(&self.owner.role, message)?;
        name::check(topic)?;
        let topic = &self.owner.role.tenant().qualify(topic);
        if !self.outbox.is_direct() {
            return Deferred(self).publish(topic, message);
        }
        self.runtime.delivery().publish(self.owner.sender(), topic, message)
    }
}
