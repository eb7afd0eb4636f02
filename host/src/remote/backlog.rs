//! Messages that other nodes have published, on their way to this node's subscribers.
//!
//! A large fan-out takes long, so this has a thread of its own. Topics take turns there, so a flood on one makes gaps in no
//! other.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use crate::actor::budget::Charge;
use crate::actor::envelope::{Envelope, Payload};
use crate::actor::failure::Status;
use crate::actor::name::is_global;
use crate::delivery::Sender;
use crate::runtime::Runtime;

/// A topic with this much waiting gets a gap in place of more.
const TOPIC_BYTES: usize = 16 << 20;

/// `None` marks a gap.
type Item = Option<(Envelope, Charge)>;

#[derive(Default)]
pub struct Backlog {
    queues: Mutex<Queues>,
    has_more: Condvar,
}

#[derive(Default)]
struct Queues {
    /// Each topic's queue, and the bytes in it. No queue here is empty.
    topics: HashMap<Arc<str>, (VecDeque<Item>, usize)>,
    /// The topics in the order in which they are next served.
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

    pub(super) fn add(&self, runtime: &Runtime, from: Sender<'_>, topic: &str, message: Payload<'_>) {
        if is_global(topic) && runtime.registry().topics.subscribers(topic).is_some() {
            let envelope = Envelope::published(from.address, message.format, message.body);
            let charge = Charge::new(from.budget, envelope.load().weight);
            if !self.push(topic, charge.ok().map(|charge| (envelope, charge))) {
                let cause = format!("on the topic {topic}: this node is too far behind");
                runtime.local().count_dead_letters(1, &Status::MAILBOX_FULL.because(cause));
            }
        }
    }

    /// Messages from some node may have been lost, so every global topic gets a gap.
    pub(super) fn add_gaps(&self, runtime: &Runtime) {
        runtime.registry().topics.globals().iter().for_each(|topic| _ = self.push(topic, None));
    }

    /// The loop of the thread.
    pub fn run(&self, runtime: &Runtime) {
        while let Some((topic, item)) = self.pop() {
            runtime.local().fan_out(&topic, item.as_ref().map(|(message, _)| message));
        }
    }
}
