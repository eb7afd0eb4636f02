//! Giving and freeing names. A global name is first this node's wish, in its table of names like any other. It
//! leads to its owner only while the cluster says that this node has it.

use std::sync::Arc;

use super::Node;
use super::remote::Remote;
use super::slot::Ties;
use crate::actor::address::{Address, Target};
use crate::actor::budget::Charge;
use crate::actor::envelope::{Envelope, Kind};
use crate::actor::failure::{Failure, Reason, Status};
use crate::actor::names;
use crate::log::{Label, Level, Speaker};
use crate::sandbox::host::Outcome;

/// What an actor gets once the cluster has given it a name: the reply to `register`, or its `init`.
pub struct Awaited {
    pub name: Arc<str>,
    pub envelope: Envelope,
    pub _charge: Charge,
}

/// What an actor has asked for in case its node cannot keep one of its global names.
#[derive(Clone, Copy, PartialEq)]
pub enum OnLoss {
    /// With the call that then fails.
    Tell(u64),
    End,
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

    /// Whether a name must go as soon as the node is cut off. Any other stays wanted, in case the node gets it back.
    pub(super) fn goes_at_once(&self, name: &str) -> bool {
        let is_urgent = |ties: &mut Ties| {
            ties.more().on_loss.contains_key(name) || ties.more().awaited.iter().any(|awaited| *awaited.name == *name)
        };
        self.is_singleton(name)
            || self.names.lookup(name).and_then(|owner| self.with_ties(owner, is_urgent)) == Some(true)
    }

    /// Replaces what `owner` has asked for before. If the name is lost already, it acts at once.
    pub(super) fn set_on_loss(&self, owner: Address, name: &str, action: OnLoss) -> Outcome {
        let earlier = self.with_ties(owner, |ties| {
            let own = ties.names().iter().find(|own| ***own == *name)?.clone();
            Some(ties.more().on_loss.insert(own, action))
        });
        let earlier = earlier.flatten().ok_or_else(|| Status::INVALID.because("this actor does not have that name"))?;
        if let Some(OnLoss::Tell(call)) = earlier {
            self.wake(self.answer(owner, Envelope::empty(Kind::Reply, owner, call)));
        }
        // A lease that ends from here on finds the action.
        let standing = self.arbiter(name).map(|remote| remote.cluster.view().check_standing());
        if let Some(Err(cause)) = standing {
            self.deny_name(name, &cause);
        }
        Ok(())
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
        let (awaited, on_loss) = self.take_name_from(owner, name);
        if let Some(OnLoss::Tell(call)) = on_loss {
            // Another node may soon have the name, so the actor must not work through its mail first.
            let told = self.slot(owner).mailbox.post_urgent(owner, Envelope::failure(owner, call, cause));
            _ = told.map(|woken| self.wake(woken));
        }
        let level = if cause.status() == Status::STOPPING { Level::Info } else { Level::Warn };
        match awaited {
            Some(Envelope { kind: Kind::Init, .. }) => self.refuse_birth(owner, cause),
            Some(reply) => self.wake(self.answer(owner, Envelope::failure(owner, reply.id, cause))),
            None if self.is_singleton(name) || on_loss == Some(OnLoss::End) => {
                let what = if self.is_singleton(name) { "this singleton ends here" } else { "it ends with its name" };
                self.log.line(level, Speaker::About(Label::of_name(name, owner)), format_args!("{what}: {cause}"));
                let latest = self.ward(owner).and_then(|ward| ward.dismiss()).unwrap_or(owner);
                [owner, latest].into_iter().for_each(|address| self.doom(address, Reason::Stopped.because("")));
            }
            None => self.log.line(level, Speaker::Cluster, format_args!("{owner} has lost its name: {cause}")),
        }
    }

    /// Returns the envelope that waited for the name, and what the owner had asked for in case of its loss.
    pub(super) fn take_name_from(&self, owner: Address, name: &str) -> (Option<Envelope>, Option<OnLoss>) {
        let taken = self.with_ties(owner, |ties| {
            self.names.unregister(name, owner);
            ties.more().names.retain(|own| **own != *name);
            let awaited = ties.more().awaited.extract_if(.., |awaited| *awaited.name == *name).next();
            (awaited.map(|awaited| awaited.envelope), ties.more().on_loss.remove(name))
        });
        self.review_name(name);
        taken.unwrap_or_default()
    }

    fn refuse_birth(&self, address: Address, cause: &Failure) {
        self.with_ties(address, |ties| ties.more().refusal = Some(cause.clone()));
        self.doom(address, Reason::Stopped.because(""));
    }
}
