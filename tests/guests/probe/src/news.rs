//! Topics, and a task that runs alone.

use waspnest_sdk::prelude::*;
use waspnest_sdk::topics;

use crate::calls::CallsRef;
use crate::traffic::TrafficRef;
use crate::{Probe, outcome};

#[protocol]
pub trait News {
    /// Each gap is noted.
    async fn subscribe(&self, topic: String) -> String;
    async fn unsubscribe(&self, topic: String) -> String;
    /// Publishes a note for each word.
    async fn publish(&self, topic: String, words: String) -> String;
    async fn publish_long(&self, topic: String, len: usize) -> String;
    async fn publish_numbers(&self, topic: String, count: u64) -> Result<()>;
    /// Has a task wait alone at the gate, and then note that.
    async fn task_alone(&self, gate: CallsRef);
}

impl News for Probe {
    async fn subscribe(&self, topic: String) -> String {
        task::spawn(async {
            loop {
                let topic = topics::gap().await;
                Self::this().with(|probe| probe.notes.push(format!("gap in {topic}"))).await;
            }
        });
        outcome(topics::subscribe(&topic))
    }

    async fn unsubscribe(&self, topic: String) -> String {
        outcome(topics::unsubscribe(&topic))
    }

    async fn publish(&self, topic: String, words: String) -> String {
        outcome(words.split(',').try_for_each(|word| CallsRef::at(&*topic).note(word.into()).publish()))
    }

    async fn publish_long(&self, topic: String, len: usize) -> String {
        outcome(CallsRef::at(topic).note("x".repeat(len)).publish())
    }

    async fn publish_numbers(&self, topic: String, count: u64) -> Result<()> {
        let topic = TrafficRef::at(topic);
        (0..count).try_for_each(|number| topic.number(number).publish())
    }

    async fn task_alone(&self, gate: CallsRef) {
        task::spawn(Self::this().alone(async move |probe| probe.notes.push(outcome(gate.defer().await))));
    }
}
