//! The topics that an actor has subscribed to. They outlast an upgrade.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Owner, Resource, Token};
use crate::actor::envelope::{Envelope, Kind};
use crate::actor::failure::{Failure, Outcome, Status};
use crate::actor::{name, scope};
use crate::stored::stored;

/// What a subscription costs: the longest topic, its entries in tables, and its gap.
const SUBSCRIPTION_BYTES: usize = 1280;

#[derive(Default)]
#[expect(clippy::box_collection, reason = "most of a million actors have none")]
pub struct Subscriptions(Option<Box<BTreeSet<Arc<str>>>>);

impl Subscriptions {
    pub fn subscribe<T: Token>(&mut self, owner: &mut Owner<T>, topic: &str) -> Outcome {
        name::check(topic)?;
        let topic = &*owner.role.tenant().qualify(topic);
        let (topics, max) = (self.0.get_or_insert_default(), owner.role.limits.subscriptions);
        if topics.contains(topic) {
            return Ok(());
        }
        // A gap outlasts its subscription until the actor has had it.
        if topics.len().max(owner.delivery().registry().slot(owner.address).mailbox.gaps()) >= max.0 {
            return Err(Failure::limit("subscriptions", max));
        }
        owner.role.family.mail.check_not_overdrawn()?;
        owner.charge.grow(SUBSCRIPTION_BYTES)?;
        self.add(owner, topic.into()).inspect_err(|_| owner.charge.shrink(SUBSCRIPTION_BYTES))
    }

    pub fn unsubscribe<T: Token>(&mut self, owner: &mut Owner<T>, topic: &str) -> Outcome {
        let topic = &*owner.role.tenant().qualify(topic);
        if !self.0.as_mut().is_some_and(|topics| topics.remove(topic)) {
            return Err(Status::INVALID.because("this actor has not subscribed to that topic"));
        }
        owner.delivery().registry().topics.remove(topic, owner.address);
        owner.charge.shrink(SUBSCRIPTION_BYTES);
        Ok(())
    }

    fn add<T: Token>(&mut self, owner: &Owner<T>, topic: Arc<str>) -> Outcome {
        owner.delivery().registry().topics.add(&topic, owner.address)?;
        self.0.get_or_insert_default().insert(topic);
        Ok(())
    }

    fn topics(&self) -> impl Iterator<Item = &Arc<str>> {
        self.0.iter().flat_map(|topics| topics.iter())
    }
}

stored! {
    pub struct SubscriptionsImage {
        pub topics: Vec<String>,
        /// Whether messages on any of them came from other nodes.
        pub span_nodes: bool,
    }
}

impl Resource for Subscriptions {
    type Image = SubscriptionsImage;

    fn receive<T: Token>(&mut self, _: &mut Owner<T>, envelope: &mut Envelope) -> Option<u64> {
        if envelope.kind != Kind::Gap {
            return None;
        }
        *envelope = Envelope::gap(envelope.source, scope::local(&String::from_utf8_lossy(&envelope.body)));
        Some(0)
    }

    fn release<T: Token>(&mut self, owner: &mut Owner<T>) {
        self.topics().for_each(|topic| owner.delivery().registry().topics.remove(topic, owner.address));
    }

    fn is_awaiting(&self) -> bool {
        self.0.as_ref().is_some_and(|topics| !topics.is_empty())
    }

    fn export<T: Token>(&self, owner: &Owner<T>) -> Self::Image {
        let span_nodes = self.topics().any(|topic| owner.delivery().router.arbiter(topic).is_some());
        SubscriptionsImage { topics: self.topics().map(ToString::to_string).collect(), span_nodes }
    }

    fn import<T: Token>(owner: &mut Owner<T>, SubscriptionsImage { topics, span_nodes }: Self::Image) -> Outcome<Self> {
        let (mut subscriptions, local) = (Self::default(), &owner.delivery().local);
        for topic in topics {
            if span_nodes && name::is_global(&topic) {
                local.wake(local.registry.slot(owner.address).mailbox.post_published(owner.address, &topic, None).0);
            }
            owner.charge.grow_regardless(SUBSCRIPTION_BYTES);
            subscriptions.add(owner, topic.into())?;
        }
        Ok(subscriptions)
    }
}
