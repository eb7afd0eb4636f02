//! A checkpoint has no links. An actor is saved as if all of them had just broken.

use super::unreachable;
use crate::actor::envelope::{Envelope, Kind};
use crate::actor::failure::{Reason, Status};
use crate::actor::names;
use crate::checkpoint::records;
use crate::node::context::Context;
use crate::node::slot::Ties;

impl Context {
    /// An answer that has come already is ahead in the mailbox, and so stands.
    pub(in crate::node) fn cut_remote_ties(&mut self, ties: &Ties, mailbox: &mut records::Mailbox) {
        if self.node.remote.is_none() {
            return;
        }
        let cause = Status::NODE_DOWN.because("node down: this node has been restored from a checkpoint");
        mailbox.mail.extend(self.calls.remote().map(|call| Envelope::failure(self.address, call, &cause).save()));
        for (id, watch) in self.watches.iter_mut().flat_map(|watches| watches.iter_mut()) {
            if !self.node.is_local(watch.whom) {
                mailbox.mail.push(unreachable(watch.whom, id, &cause).save());
            }
        }
        let globals = self.subscriptions().filter(|topic| names::is_global(topic));
        mailbox.mail.extend(globals.map(|topic| Envelope::gap(self.address, topic).save()));
        let Some(more) = &ties.more else { return };
        // The restored node asks for its global names before any actor runs.
        for awaited in &more.awaited {
            let place = if awaited.envelope.kind == Kind::Init { 0 } else { mailbox.mail.len() };
            mailbox.mail.insert(place, awaited.envelope.save());
        }
        if more.is_fostered {
            mailbox.kill.get_or_insert((Reason::ParentEnded as u32, cause.text().into()));
        }
    }
}
