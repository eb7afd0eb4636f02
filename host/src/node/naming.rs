//! Giving and freeing names. A global name is first this node's wish, in its table of names like any other. It
//! leads to its owner only while the cluster says that this node has it.

use std::sync::Arc;

use super::Node;
use super::remote::Remote;
use crate::actor::address::{Address, Target};
use crate::actor::budget::Charge;
use crate::actor::envelope::{Envelope, Kind};
use crate::actor::failure::{Failure, Reason};
use crate::actor::names;
use crate::log::Level;
use crate::sandbox::host::Outcome;

/// What an actor gets once the cluster has given it a name: the reply to `register`, or its `init`.
pub struct Awaited {
    pub name: Arc<str>,
    pub envelope: Envelope,
    pub _charge: Charge,
}

impl Node {
    /// The cluster, if it has a say in this name.
    #[inline]
    fn arbiter(&self, name: &str) -> Option<&Remote> {
        self.remote.as_ref().filter(|_| names::is_global(name))
    }

    #[inline]
    pub(super) fn resolve(&self, target: Target<'_>) -> Option<Address> {
        match target {
            Target::Address(address) => Some(address),
            Target::Name(name) => self.owner(name),
        }
    }

    fn owner(&self, name: &str) -> Option<Address> {
        self.names.lookup(name).filter(|_| self.arbiter(name).is_none_or(|remote| remote.cluster.view().holds(name)))
    }

    /// Gives a name to `owner`, if it is free or belongs to `predecessor`.
    pub(super) fn give_name(&self, name: &Arc<str>, owner: Address, predecessor: Address) -> Outcome {
        self.names.register(name, owner, predecessor).map(|()| self.review_name(name))
    }

    pub(super) fn free_name(&self, name: &str, owner: Address) {
        self.names.unregister(name, owner);
        self.review_name(name);
    }

    fn review_name(&self, name: &str) {
        self.arbiter(name).inspect(|remote| remote.cluster.review(name, self));
    }

    /// Gives a free name to an actor that has it in its ties, and then posts `envelope` to it. For a global
    /// name, that or a failure comes later.
    pub(super) fn ask_for_name(&self, name: &Arc<str>, owner: Address, envelope: Envelope) -> Outcome {
        let Some(remote) = self.arbiter(name) else {
            self.names.register(name, owner, Address::NOBODY)?;
            return self
                .reach(Target::Address(owner), |mailbox, to| mailbox.post(to, envelope.clone()))
                .map(|woken| self.wake(woken));
        };
        let registered = self.with_target(Target::Address(owner), |ties| {
            let _charge = Charge::new(&ties.role.family.mail, envelope.load().weight)?;
            self.names.register(name, owner, Address::NOBODY)?;
            ties.more().awaited.push(Awaited { name: name.clone(), envelope: envelope.clone(), _charge });
            Ok(())
        });
        registered??;
        // A lease that ends from here on finds the name.
        let standing = remote.cluster.view().check_standing();
        match standing {
            Ok(()) => self.review_name(name),
            Err(cause) => self.deny_name(name, &cause),
        }
        Ok(())
    }

    pub(super) fn is_awaited(&self, name: &str) -> bool {
        let awaits =
            |owner| self.with_ties(owner, |ties| ties.more().awaited.iter().any(|awaited| *awaited.name == *name));
        self.names.lookup(name).and_then(awaits) == Some(true)
    }

    pub(super) fn confirm_name(&self, name: &str) {
        let Some(owner) = self.names.lookup(name) else { return };
        // Under the lock of its ties, a checkpoint finds the envelope in one place or the other.
        let posted = self.with_ties(owner, |ties| {
            let Awaited { envelope, .. } =
                ties.more().awaited.extract_if(.., |awaited| *awaited.name == *name).next()?;
            Some(self.slot(owner).mailbox.post(owner, envelope))
        });
        match posted.flatten() {
            Some(Ok(woken)) => self.wake(woken),
            Some(Err(refusal)) => self.refuse_birth(owner, &refusal.explain(Target::Address(owner))),
            None => {}
        }
    }

    /// Takes a name from its owner, and fails whatever waits for it.
    pub(super) fn deny_name(&self, name: &str, cause: &Failure) {
        let Some(owner) = self.names.lookup(name) else { return };
        match self.take_name_from(owner, name) {
            Some(Envelope { kind: Kind::Init, .. }) => self.refuse_birth(owner, cause),
            Some(reply) => self.wake(self.answer(owner, Envelope::failure(owner, reply.id, cause))),
            None if self.is_singleton(name) => {
                self.log.line(Level::Warn, name, format_args!("this singleton ends here: {cause}"));
                let latest = self.ward(owner).and_then(|ward| ward.dismiss()).unwrap_or(owner);
                [owner, latest].into_iter().for_each(|address| self.doom(address, Reason::Stopped.because("")));
            }
            None => self.log.line(Level::Warn, "cluster", format_args!("{owner} has lost its name: {cause}")),
        }
    }

    /// Returns what waited for it.
    pub(super) fn take_name_from(&self, owner: Address, name: &str) -> Option<Envelope> {
        let awaited = self.with_ties(owner, |ties| {
            self.names.unregister(name, owner);
            ties.more().names.retain(|own| **own != *name);
            ties.more().awaited.extract_if(.., |awaited| *awaited.name == *name).next()
        });
        self.review_name(name);
        awaited.flatten().map(|awaited| awaited.envelope)
    }

    fn refuse_birth(&self, address: Address, cause: &Failure) {
        self.with_ties(address, |ties| ties.more().refusal = Some(cause.clone()));
        self.doom(address, Reason::Stopped.because(""));
    }
}
