//! Who on this node has subscribed to what. A publisher goes through a list that no lock covers.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use rustc_hash::FxHashSet;

use crate::actor::address::Address;
use crate::actor::failure::{Failure, Status};
use crate::actor::name::is_global;

/// Publishing is not preempted, so the number of subscribers is bounded.
const MAX_SUBSCRIBERS: usize = 100_000;

/// The subscribers of one topic. The set is copied if it changes while a publisher goes through it.
pub type Subscribers = Arc<FxHashSet<Address>>;

#[derive(Default)]
pub struct Topics(RwLock<HashMap<Arc<str>, Subscribers>>);

impl Topics {
    pub fn subscribers(&self, topic: &str) -> Option<Subscribers> {
        self.0.read().get(topic).cloned()
    }

    pub fn globals(&self) -> Vec<Arc<str>> {
        self.0.read().keys().filter(|topic| is_global(topic)).cloned().collect()
    }

    pub fn add(&self, topic: &Arc<str>, subscriber: Address) -> Result<(), Failure> {
        let mut topics = self.0.write();
        let subscribers = topics.entry(topic.clone()).or_default();
        if subscribers.len() >= MAX_SUBSCRIBERS {
            return Err(Status::LIMIT.because(format!("a topic has at most {MAX_SUBSCRIBERS} subscribers on a node")));
        }
        Arc::make_mut(subscribers).insert(subscriber);
        Ok(())
    }

    pub fn remove(&self, topic: &str, subscriber: Address) {
        let mut topics = self.0.write();
        let Some(subscribers) = topics.get_mut(topic).map(Arc::make_mut) else { return };
        subscribers.remove(&subscriber);
        if subscribers.is_empty() {
            topics.remove(topic);
        } else if subscribers.len() < subscribers.capacity() / 8 {
            subscribers.shrink_to_fit();
        }
    }
}
