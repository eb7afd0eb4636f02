//! Names. They answer by envelope, since another node may have a say.

use std::sync::Arc;

use crate::actor::address::Target;
use crate::actor::envelope::{Envelope, Kind};
use crate::actor::failure::{Failure, Status};
use crate::actor::names;
use crate::node::context::Context;
use crate::node::naming::OnLoss;
use crate::sandbox::host::{Names, Outcome, Wait};

impl Context {
    /// The cluster can take a name away, so what names cost is brought up to date here.
    fn pay_for_names(&mut self, more: usize) -> Outcome {
        let count = self.node.with_ties(self.address, |ties| ties.names().len()).unwrap_or_default() + more;
        if more > 0 && count > self.role.limits.names.0 {
            return Err(Failure::limit("names", self.role.limits.names));
        }
        self.charge.grow(count.saturating_sub(self.names) * names::PRICE)?;
        self.charge.shrink(self.names.saturating_sub(count) * names::PRICE);
        self.names = count;
        Ok(())
    }

    fn take_name(&mut self, name: Arc<str>, reply: Envelope) -> Outcome {
        self.pay_for_names(1)?;
        self.node.with_ties(self.address, |ties| ties.more().names.push(name.clone()));
        self.node.ask_for_name(&name, self.address, reply).inspect_err(|_| {
            self.node.with_ties(self.address, |ties| ties.more().names.retain(|own| !Arc::ptr_eq(own, &name)));
            _ = self.pay_for_names(0);
        })
    }
}

impl Names for Context {
    fn register(&mut self, name: &str, wait: Wait) -> Outcome {
        names::check(name)?;
        self.with_call(wait, |this, call| {
            let reply = Envelope::empty(Kind::Reply, this.address, call);
            if this.node.resolve(Target::Name(name)) != Some(this.address) {
                return this.take_name(name.into(), reply);
            }
            this.answer(this.address, reply);
            Ok(())
        })
    }

    fn unregister(&mut self, name: &str) -> Outcome {
        self.check_not_on_trial()?;
        if self.node.names.lookup(name) != Some(self.address) {
            return Err(Status::INVALID.because("this actor does not have that name"));
        } else if self.node.is_singleton(name) {
            return Err(Status::INVALID.because("a singleton keeps its name until it ends, or a second would start"));
        }
        let (awaited, on_loss) = self.node.take_name_from(self.address, name);
        if let Some(OnLoss::Tell(call)) = on_loss {
            self.answer(self.address, Envelope::empty(Kind::Reply, self.address, call));
        }
        if let Some(reply) = awaited {
            self.node.fail(self.ticket(reply.id), self.address, &Status::INVALID.because("the name was given up"));
        }
        self.pay_for_names(0)
    }

    fn on_loss(&mut self, name: &str, action: u32, tag: u64) -> Outcome {
        self.check_not_on_trial()?;
        match action {
            1 => self.with_call(Wait { tag, timeout: u64::MAX }, |this, call| {
                this.node.set_on_loss(this.address, name, OnLoss::Tell(call))
            }),
            2 => self.node.set_on_loss(self.address, name, OnLoss::End),
            _ => Err(Status::INVALID.because(format!("the action {action} is not known"))),
        }
    }

    fn lookup(&mut self, name: &str, wait: Wait) -> Outcome {
        if let Some(peer) = self.node.route(Target::Name(name))? {
            return self.with_call(wait, |this, call| this.lookup_remote(&peer, call, name));
        }
        let owner = self.node.resolve(Target::Name(name)).ok_or_else(|| Failure::no_such_actor(Target::Name(name)))?;
        self.with_call(wait, |this, call| {
            this.answer(this.address, Envelope::empty(Kind::Reply, owner, call));
            Ok(())
        })
    }
}
