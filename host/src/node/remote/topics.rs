//! Topics across nodes. What comes from another has a thread of its own, since a large fan-out would keep the
//! cluster's tasks from renewing the lease. Topics take turns there, so a flood on one makes gaps in no other.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use crate::actor::address::Address;
use crate::actor::budget::Charge;
use crate::actor::envelope::Envelope;
use crate::actor::failure::Status;
use crate::actor::names;
use crate::cluster::{Frame, Peer};
use crate::node::Node;
use crate::node::context::Context;
use crate::sandbox::host::{Outcome, Payload};

/// A topic with this much waiting gets a gap in place of more.
const TOPIC_BYTES: usize = 16 << 20;

/// Nothing stands for a gap.
type Item = Option<(Envelope, Charge)>;

#[derive(Default)]
pub struct Backlog {
    queues: Mutex<Queues>,
    has_more: Condvar,
}

#[derive(Default)]
struct Queues {
    /// Each with its bytes. None is empty.
    topics: HashMap<Arc<str>, (VecDeque<Item>, usize)>,
    turns: VecDeque<Arc<str>>,
}

impl Backlog {
    /// Returns whether a message has gone in.
    fn push(&self, topic: &str, item: Item) -> bool {
        let Queues { topics, turns } = &mut *self.queues.lock();
        let (queue, bytes) = topics.entry(topic.into()).or_insert_with_key(|topic| {
            turns.push_back(topic.clone());
            Default::default()
        });
        let item = item.filter(|_| *bytes < TOPIC_BYTES);
        let is_message = item.as_ref().map(|(_, charge)| *bytes += charge.bytes()).is_some();
        if is_message || !matches!(queue.back(), Some(None)) {
            queue.push_back(item);
        }
        self.has_more.notify_one();
        is_message
    }

    fn pop(&self) -> Option<(Arc<str>, Item)> {
        let mut queues = self.queues.lock();
        self.has_more.wait_while(&mut queues, |queues| queues.turns.is_empty());
        let topic = queues.turns.pop_front()?;
        let (queue, bytes) = queues.topics.get_mut(&topic)?;
        let item = queue.pop_front()?;
        *bytes -= item.as_ref().map_or(0, |(_, charge)| charge.bytes());
        if queue.is_empty() {
            queues.topics.remove(&topic);
        } else {
            queues.turns.push_back(topic.clone());
        }
        Some((topic, item))
    }
}

impl Context {
    pub(in crate::node) fn publish_remote(&self, topic: &str, Payload { format, body }: Payload<'_>) -> Outcome {
        let Some(remote) = &self.node.remote else { return Ok(()) };
        let view = remote.cluster.view();
        let peers: Vec<_> = view.check_standing().map(|()| view.peers().cloned().collect())?;
        drop(view);
        Peer::broadcast(&peers, &Frame::Publish { from: self.address, topic, format }, body, &self.role.family.mail)
    }
}

impl Node {
    fn published(&self) -> &Backlog {
        &self.remote.as_ref().expect("only a node in a cluster has peers").published
    }

    pub(super) fn queue_published(&self, peer: &Peer, from: Address, topic: &str, message: Payload<'_>) {
        if names::is_global(topic) && self.topics.subscribers(topic).is_some() {
            let envelope = Envelope::published(from, message.format, message.body);
            let charge = Charge::new(&peer.budget, envelope.load().weight);
            if !self.published().push(topic, charge.ok().map(|charge| (envelope, charge))) {
                let cause = format!("on the topic {topic}: this node is too far behind");
                self.count_dead_letters(1, &Status::MAILBOX_FULL.because(cause));
            }
        }
    }

    pub(super) fn queue_gaps(&self) {
        self.topics.globals().iter().for_each(|topic| _ = self.published().push(topic, None));
    }

    /// The loop of the topics' thread.
    pub(super) fn deliver_published(&self) {
        while let Some((topic, item)) = self.published().pop() {
            self.fan_out(&topic, item.as_ref().map(|(message, _)| message));
        }
    }
}
