//! Names. They are settled at once, and answer by envelope so that they can one day be remote.

use std::sync::Arc;

use crate::actor::address::{Address, Target};
use crate::actor::envelope::{Envelope, Kind};
use crate::actor::failure::{Failure, Status};
use crate::actor::names;
use crate::node::context::Context;
use crate::sandbox::host::{Names, Outcome, Wait};

impl Context {
    fn take_name(&mut self, name: Arc<str>) -> Outcome {
        let most = self.role.limits.names;
        if self.node.with_ties(self.address, |ties| ties.names().len()) >= Some(most.0) {
            return Err(Failure::limit("names", most));
        }
        self.charge.grow(names::PRICE)?;
        self.node
            .names
            .register(&name, self.address, Address::NOBODY)
            .inspect_err(|_| self.charge.shrink(names::PRICE))?;
        self.node.with_ties(self.address, |ties| ties.more().names.push(name));
        Ok(())
    }
}

impl Names for Context {
    fn register(&mut self, name: &str, wait: Wait) -> Outcome {
        names::check(name)?;
        self.with_call(wait, |this, call| {
            if this.node.names.lookup(name) != Some(this.address) {
                this.take_name(name.into())?;
            }
            this.answer(this.address, Envelope::empty(Kind::Reply, this.address, call));
            Ok(())
        })
    }

    fn unregister(&mut self, name: &str) -> Outcome {
        self.check_not_on_trial()?;
        if self.node.names.lookup(name) != Some(self.address) {
            return Err(Status::INVALID.because("this actor does not have that name"));
        }
        self.node.names.unregister(name, self.address);
        self.node.with_ties(self.address, |ties| ties.more().names.retain(|own| **own != *name));
        self.charge.shrink(names::PRICE);
        Ok(())
    }

    fn lookup(&mut self, name: &str, wait: Wait) -> Outcome {
        let owner = self.node.names.lookup(name).ok_or_else(|| Failure::no_such_actor(Target::Name(name)))?;
        self.with_call(wait, |this, call| {
            this.answer(this.address, Envelope::empty(Kind::Reply, owner, call));
            Ok(())
        })
    }
}
