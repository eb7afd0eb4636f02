//! What a node tells about itself. It reads one actor at a time, and holds none up.

use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::Node;
use super::slot::{Slot, State};
use crate::actor::address::{Address, Target};
use crate::actor::failure::Failure;
use crate::actor::mailbox::Activity;
use crate::clock::SECOND;
use crate::cluster::Question;

#[derive(Serialize, Deserialize)]
pub struct ActorReport {
    pub address: String,
    pub name: Option<String>,
    pub module: String,
    pub module_hash: String,
    pub state: String,
    pub mailbox: u32,
    pub messages: u64,
    pub cpu_seconds: f64,
    pub memory_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Stats {
    pub actors: usize,
    pub hibernated: usize,
    pub messages: u64,
    pub sockets: usize,
    pub timers: usize,
    pub spawned: u64,
    pub dead_letters: u64,
    pub discarded_replies: u64,
    pub memory_bytes: usize,
    pub workers: usize,
    /// The versions of modules whose code is in memory.
    #[serde(default)]
    pub modules: usize,
}

impl Node {
    /// Those of all living actors.
    pub(super) fn addresses(&self) -> impl Iterator<Item = Address> {
        self.directory.slots().filter_map(|slot| slot.ties.lock().as_ref().map(|ties| ties.address))
    }

    pub fn actors(&self) -> impl Iterator<Item = ActorReport> {
        self.directory.slots().filter_map(report)
    }

    /// The envelopes that have been handed to guests.
    pub(super) fn delivered(&self) -> u64 {
        self.tallies.iter().map(|worker| worker.delivered.get()).sum()
    }

    pub fn stats(&self) -> Stats {
        Stats {
            actors: self.directory.living(),
            hibernated: self.dormitory.hibernated.load(Relaxed),
            messages: self.delivered(),
            sockets: self.net.count(),
            timers: self.counters.timers.load(Relaxed),
            spawned: self.counters.spawned.load(Relaxed),
            dead_letters: self.counters.dead_letters.load(Relaxed),
            discarded_replies: self.counters.discarded_replies.load(Relaxed),
            memory_bytes: self.memory.used(),
            workers: self.scheduler.workers(),
            modules: self.sandbox.loaded(),
        }
    }

    /// The description that an actor's module gives of its methods.
    pub fn methods(&self, of: Target<'_>) -> Result<String, Failure> {
        if let Some(peer) = self.route(of)? {
            return self
                .question_peer(&peer, of, Question::Methods, &[])
                .map(|reply| String::from_utf8_lossy(&reply.body).into());
        }
        self.with_target(of, |ties| ties.role.clone()).map(|role| role.blueprint.module.methods().into())
    }
}

pub(super) fn report(slot: &Slot) -> Option<ActorReport> {
    let ties = slot.ties.lock();
    let (ties, (mailbox, activity)) = (ties.as_ref()?, slot.mailbox.inspect()?);
    let state = match slot.meters.state() {
        State::Starting => "starting",
        State::Started if activity == Activity::Idle => "idle",
        State::Started if activity == Activity::Holding => "waiting",
        State::Started => "running",
        State::Long => "running-long",
        State::Upgrading => "upgrading",
        State::Stopping => "stopping",
        State::Hibernated => "hibernated",
    };
    Some(ActorReport {
        address: ties.address.to_string(),
        name: ties.names().first().map(ToString::to_string),
        module: ties.role.blueprint.name.clone(),
        module_hash: ties.role.blueprint.module.hash().into(),
        state: state.into(),
        mailbox,
        messages: slot.meters.messages.get(),
        cpu_seconds: slot.meters.busy_time.get() as f64 / SECOND as f64,
        memory_bytes: slot.meters.memory.get(),
    })
}
