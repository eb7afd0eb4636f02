//! Death notices. A watch keeps its entry until its notice has come or cannot come.

use crate::actor::address::{Address, Target};
use crate::actor::envelope::{Envelope, Kind};
use crate::actor::failure::{Failure, Reason, Status};
use crate::node::context::Context;
use crate::node::remote::unreachable;
use crate::sandbox::host::{Outcome, Watches};

pub struct Watch {
    pub whom: Address,
    /// `None` once it has been cancelled.
    pub tag: Option<u64>,
}

impl Context {
    /// Returns the guest's tag, unless the watch was cancelled.
    pub(in crate::node) fn notice(&mut self, id: u64) -> Option<u64> {
        self.watches.as_mut()?.remove(id, &mut self.charge)?.tag
    }

    pub(in crate::node) fn end_watches(&mut self) {
        let Some(mut watches) = self.watches.take() else { return };
        watches.iter_mut().for_each(|(id, watch)| _ = self.withdraw(watch.whom, id));
        drop(watches.drain(&mut self.charge));
        self.watches = Some(watches);
    }

    /// Returns false if the notice is under way.
    fn withdraw(&self, whom: Address, id: u64) -> bool {
        if self.node.is_local(whom) {
            self.node.withdraw_watcher(whom, self.ticket(id))
        } else {
            self.node.unwatch_remote(whom, self.ticket(id))
        }
    }
}

impl Watches for Context {
    fn watch(&mut self, whom: Target<'_>, tag: u64) -> Outcome<u64> {
        let watches = self.watches.get_or_insert_default();
        if watches.len() >= self.role.limits.watches.0 {
            return Err(Failure::limit("watches", self.role.limits.watches));
        }
        let route = self.node.route(whom);
        let address = match (&route, whom) {
            (Ok(Some(peer)), Target::Name(_)) => peer.id(),
            _ => self.node.resolve(whom).unwrap_or_default(),
        };
        let id = watches.insert(Watch { whom: address, tag: Some(tag) }, &mut self.charge)?;
        let (node, ticket) = (&self.node, self.ticket(id));
        let is_set = route.and_then(|peer| match peer {
            Some(peer) => node.watch_remote(&peer, ticket, whom, &self.role.family.mail).map(|()| true),
            None => Ok(node.with_ties(address, |ties| ties.more().watchers.insert(ticket)).is_some()),
        });
        match is_set {
            Ok(true) => {}
            Ok(false) => {
                self.answer(self.address, Envelope::new(Kind::Notice, address, id, Reason::Absent as u32, &[]))
            }
            Err(cause) if cause.status() == Status::NODE_DOWN => {
                self.answer(self.address, unreachable(address, id, &cause))
            }
            Err(failure) => {
                self.notice(id);
                return Err(failure);
            }
        }
        Ok(id)
    }

    fn unwatch(&mut self, id: u64) -> Outcome {
        let watch = self.watches.as_mut().and_then(|watches| watches.get_mut(id));
        let whom = watch.and_then(|watch| watch.tag.take().map(|_| watch.whom));
        if self.withdraw(whom.ok_or_else(|| Status::INVALID.because("this actor has no such watch"))?, id) {
            self.notice(id);
        }
        Ok(())
    }
}
