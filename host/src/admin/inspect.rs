//! What a node tells about itself. It reads one actor at a time, and holds none up.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::usage::Usage;
use crate::actor::address::Address;
use crate::actor::failure::{Outcome, Status};
use crate::actor::mailbox::Activity;
use crate::actor::scope;
use crate::clock::SECOND;
use crate::cluster::{Cluster, Member};
use crate::registry::{Slot, State};
use crate::runtime::{RunToken, Runtime};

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
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub tenant: String,
    /// The id of the actor's node, in a listing of the whole cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

impl ActorReport {
    /// A name or a module of this actor's, as it is written outside its tenant.
    pub fn qualify<'a>(&self, name: &'a str) -> Cow<'a, str> {
        if self.tenant.is_empty() { name.into() } else { scope::qualify(&self.tenant, name) }
    }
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
    /// The durable actors that are in memory.
    #[serde(default)]
    pub active: usize,
    /// The transactions that have written to the store.
    #[serde(default)]
    pub syncs: u64,
    /// Only `stats` fills this in.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tenants: BTreeMap<String, Usage>,
}

#[derive(Serialize, Deserialize)]
pub struct NodeReport {
    pub id: String,
    /// Whether it is the node that was asked.
    pub local: bool,
    pub host: String,
    pub pid: u32,
    pub version: String,
    pub names: Vec<String>,
}

pub fn stats(runtime: &Runtime) -> Stats {
    Stats {
        actors: runtime.registry().living(),
        hibernated: runtime.awake.hibernated(),
        messages: runtime.delivered(),
        sockets: runtime.services.net.count(),
        timers: runtime.services.guest_timers(),
        spawned: runtime.registry().spawned(),
        dead_letters: runtime.local().dead_letters(),
        discarded_replies: runtime.local().discarded_replies(),
        memory_bytes: runtime.tenants.operator.budgets.memory.used(),
        workers: runtime.workers.len(),
        modules: runtime.catalog.sandbox.loaded(),
        active: runtime.registry().living_durable(),
        syncs: runtime.keys.queue.syncs(),
        tenants: BTreeMap::new(),
    }
}

pub(super) fn cluster_of(runtime: &Runtime) -> Outcome<&Arc<Cluster>> {
    let alone = || Status::INVALID.because("this node is in no cluster: start it with WASPNEST_NATS=nats://HOST:PORT");
    runtime.delivery().router.cluster().ok_or_else(alone)
}

/// The members of the cluster.
pub fn nodes(runtime: &Runtime) -> Outcome<Vec<NodeReport>> {
    let cluster = cluster_of(runtime)?;
    cluster.catch_up();
    let view = cluster.view();
    view.check_standing()?;
    let report = |(id, Member { lease, .. }): (Address, &Member)| {
        let mut names: Vec<_> = view.names_of(id).map(String::from).collect();
        names.sort();
        let (host, version) = (lease.host.clone(), lease.version.clone());
        NodeReport { id: id.to_string(), local: id == cluster.id, host, pid: lease.pid, version, names }
    };
    Ok(view.members(Address::NOBODY).map(report).collect())
}

pub(super) fn report(slot: &Slot<RunToken>) -> Option<ActorReport> {
    let (mailbox, activity) = slot.mailbox.inspect()?;
    let state = match slot.meters.state() {
        State::Starting => "starting",
        State::Running if activity == Activity::Idle => "idle",
        State::Running if activity == Activity::Holding => "waiting",
        State::Running => "running",
        State::RunningLong => "running-long",
        State::Upgrading => "upgrading",
        State::Stopping => "stopping",
        State::Hibernated => "hibernated",
    };
    slot.read(|actor| ActorReport {
        address: actor.address.to_string(),
        name: actor.name().map(String::from),
        tenant: actor.role.tenant().name.to_string(),
        module: actor.role.module.name.clone(),
        module_hash: actor.role.code().hash().into(),
        state: state.into(),
        mailbox,
        messages: slot.meters.messages.get(),
        cpu_seconds: slot.meters.busy_time.get() as f64 / SECOND as f64,
        memory_bytes: slot.meters.memory.get(),
        node: None,
    })
}
