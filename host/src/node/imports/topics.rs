//! Subscribing and publishing.

use std::sync::Arc;

use crate::actor::address::Target;
use crate::actor::envelope::Envelope;
use crate::actor::failure::{Failure, Status};
use crate::actor::mailbox::Refusal;
use crate::actor::names;
use crate::actor::topics::PRICE;
use crate::node::Node;
use crate::node::context::Context;
use crate::sandbox::host::{Outcome, Payload, Topics};

impl Topics for Context {
    fn subscribe(&mut self, topic: &str) -> Outcome {
        self.check_not_on_trial()?;
        names::check(topic)?;
        let (subscriptions, most) = (self.subscriptions.get_or_insert_default(), self.role.limits.subscriptions);
        if subscriptions.contains(topic) {
            return Ok(());
        }
        // A gap outlasts its subscription until the actor has had it.
        if subscriptions.len().max(self.node.slot(self.address).mailbox.gaps()) >= most.0 {
            return Err(Failure::limit("subscriptions", most));
        }
        self.role.family.mail.check_not_overdrawn()?;
        self.charge.grow(PRICE)?;
        self.note_subscription(topic.into()).inspect_err(|_| self.charge.shrink(PRICE))
    }

    fn unsubscribe(&mut self, topic: &str) -> Outcome {
        self.check_not_on_trial()?;
        if !self.subscriptions.as_mut().is_some_and(|subscriptions| subscriptions.remove(topic)) {
            return Err(Status::INVALID.because("this actor has not subscribed to that topic"));
        }
        self.node.topics.remove(topic, self.address);
        self.charge.shrink(PRICE);
        Ok(())
    }

    fn publish(&mut self, topic: &str, message: Payload<'_>) -> Outcome {
        self.check_size(message)?;
        names::check(topic)?;
        if names::is_global(topic) {
            self.publish_remote(topic, message)?;
        }
        self.node.fan_out(topic, Some(&Envelope::published(self.address, message.format, message.body)));
        Ok(())
    }
}

impl Context {
    /// It has been paid for.
    pub(in crate::node) fn note_subscription(&mut self, topic: Arc<str>) -> Outcome {
        self.node.topics.add(&topic, self.address)?;
        self.subscriptions.get_or_insert_default().insert(topic);
        Ok(())
    }

    pub(in crate::node) fn subscriptions(&self) -> impl Iterator<Item = &Arc<str>> {
        self.subscriptions.iter().flat_map(|subscriptions| subscriptions.iter())
    }
}

impl Node {
    /// Gives this node's subscribers a message, or else a gap.
    pub(in crate::node) fn fan_out(&self, topic: &str, message: Option<&Envelope>) {
        let (mut missed, mut last) = (0, None);
        for &subscriber in self.topics.subscribers(topic).iter().flat_map(|subscribers| subscribers.iter()) {
            let (woken, refusal) = self.slot(subscriber).mailbox.post_published(subscriber, topic, message);
            self.wake(woken);
            if let Some(refusal) = refusal.filter(|refusal| *refusal != Refusal::Closed && message.is_some()) {
                (missed, last) = (missed + 1, Some((subscriber, refusal)));
            }
        }
        if let Some((subscriber, refusal)) = last {
            let cause = match refusal {
                Refusal::Full => {
                    Status::MAILBOX_FULL.because(format!("{subscriber} is full, or has yet to reach a gap"))
                }
                other => other.explain(Target::Address(subscriber)),
            };
            self.count_dead_letters(missed, &cause.status().because(format!("on the topic {topic}: {cause}")));
        }
    }
}
