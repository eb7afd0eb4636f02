//! What this node knows of the cluster: a copy of the store, and whether this node is a member.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use super::Peer;
use super::buckets::RECORD_LIFE;
use super::store::{Incarnation, Lease};
use crate::actor::address::{Address, Target};
use crate::actor::failure::{Failure, Status};
use crate::actor::key::Key;
use crate::actor::methods;

/// The most names that a cluster has, and the most nodes.
pub const MAX_NAMES: usize = 65_536;
pub const MAX_NODES: usize = 1024;

pub struct Member {
    pub lease: Lease,
    pub(super) revision: u64,
    /// When this node first saw that revision.
    pub(super) renewed: Instant,
    /// `None` for this node, which has no link to itself.
    pub(super) peer: Option<Arc<Peer>>,
}

#[derive(Default)]
pub struct View {
    pub(super) own: Incarnation,
    /// When this node treats its lease as over. That is a safety margin before any other node may end it.
    pub(super) until: Option<Instant>,
    /// Whether the store says that this node's addresses are its own.
    pub(super) is_member: bool,
    /// Whether the node has left of its own accord.
    pub(super) has_left: bool,
    pub(super) members: BTreeMap<Address, Member>,
    /// The holder of each global name, and when its record was seen. `origins` has the same for origins.
    names: HashMap<String, (Incarnation, Instant)>,
    origins: HashMap<Address, (Incarnation, Instant)>,
    /// The names whose records may be this node's, and until when each certainly is.
    pub(super) written: HashMap<Arc<str>, Instant>,
}

impl View {
    /// Fails unless this node is a member with a valid lease. It reads the clock, so it fails at once on a frozen node
    /// that resumes after its lease has run out.
    pub fn check_standing(&self) -> Result<(), Failure> {
        if self.is_member && self.until > Some(Instant::now()) {
            return Ok(());
        }
        let what = if self.has_left { "has left" } else { "is cut off from" };
        Err(Status::NODE_DOWN.because(format!("node down: this node {what} its cluster")))
    }

    /// Whether this node has a global name now.
    pub fn holds(&self, name: &str) -> bool {
        self.written.get(name).is_some_and(|&until| until > Instant::now()) && self.check_standing().is_ok()
    }

    /// The other node that has a global name.
    pub fn holder(&self, name: &str) -> Option<&Arc<Peer>> {
        self.peer(self.names.get(name)?.0)
    }

    /// The other node that answers for an address. There is none until this node is a member: the other would accept a
    /// call, and know no way back for the reply.
    pub fn home(&self, address: Address) -> Option<&Arc<Peer>> {
        self.peer(self.origins.get(&address.origin_of())?.0).filter(|_| self.is_member)
    }

    pub fn peers(&self) -> impl Iterator<Item = &Arc<Peer>> {
        self.members.values().flat_map(|member| &member.peer)
    }

    pub(super) fn peer(&self, incarnation: Incarnation) -> Option<&Arc<Peer>> {
        self.members.get(&incarnation.node)?.peer.as_ref().filter(|peer| peer.incarnation == incarnation)
    }

    /// The nodes from `first` on, in the order of their ids.
    pub fn members(&self, first: Address) -> impl Iterator<Item = (Address, &Member)> {
        let has_joined = |&(id, _): &(Address, _)| self.is_member && (id == self.own.node || self.home(id).is_some());
        self.members.range(first..).map(|(&id, member)| (id, member)).filter(has_joined)
    }

    /// The nodes that have a durable module.
    pub fn servers(&self, module: &str) -> impl Iterator<Item = Address> {
        let has_module = move |(_, member): &(_, &Member)| member.lease.durable.iter().any(|name| name == module);
        self.members(Address::NOBODY).filter(has_module).map(|(id, _)| id)
    }

    /// The node that serves a key. By rendezvous hashing, a node that joins or leaves moves only its own share of the shards.
    pub fn owner(&self, key: &Key) -> Option<Address> {
        let shard = methods::hash(key.module()).wrapping_add(key.shard().into());
        self.servers(key.module())
            .max_by_key(|node| (!self.members[node].lease.declines_keys, mix(mix(node.0) ^ shard)))
    }

    /// Nodes with stores of their own would each have another state for the same key.
    pub fn check_same_store(&self, own: &str) -> anyhow::Result<()> {
        match self.members.iter().find(|(_, member)| member.lease.store.as_ref().is_some_and(|theirs| theirs != own)) {
            Some((id, _)) => {
                anyhow::bail!("the node {id} keeps its durable actors in another store: all nodes need the same")
            }
            None => Ok(()),
        }
    }

    /// The global names of one node.
    pub fn names_of(&self, node: Address) -> impl Iterator<Item = &str> {
        let incarnation = self.members.get(&node).map(|member| Incarnation { node, term: member.lease.term });
        self.names.iter().filter(move |(_, (holder, _))| Some(*holder) == incarnation).map(|(name, _)| name.as_str())
    }

    pub fn name_count(&self) -> usize {
        self.names.len()
    }

    /// Records the holder of a name or an origin. An origin is claimed like a name, with its text as the name.
    pub(super) fn set_name(&mut self, name: String, holder: Option<Incarnation>, now: Instant) {
        // Nodes that count at the same time can pass the limit by a little.
        let is_below_limit = self.names.len() + self.origins.len() < 2 * MAX_NAMES;
        match (Target::parse(&name), holder.filter(|_| is_below_limit)) {
            (Target::Address(origin), Some(holder)) => _ = self.origins.insert(origin, (holder, now)),
            (Target::Address(origin), None) => _ = self.origins.remove(&origin),
            (Target::Name(_), Some(holder)) => _ = self.names.insert(name, (holder, now)),
            (Target::Name(_), None) => _ = self.names.remove(&name),
        }
    }

    /// Drops the names of a node's terms that have ended.
    pub(super) fn end_terms(&mut self, node: Address, lease: &Lease) {
        self.retain_names(|holder, _| holder.node != node || !lease.has_ended(holder.term));
    }

    /// Drops expired names, since the server deletes old records without notice.
    pub(super) fn forget_expired(&mut self, now: Instant) {
        self.retain_names(|_, seen| now - seen < RECORD_LIFE);
    }

    fn retain_names(&mut self, keep: impl Fn(Incarnation, Instant) -> bool) {
        self.names.retain(|_, &mut (holder, seen)| keep(holder, seen));
        self.origins.retain(|_, &mut (holder, seen)| keep(holder, seen));
    }
}

/// Lets each bit of the result depend on all bits of the input.
fn mix(bits: u64) -> u64 {
    (0..3).fold(bits, |bits, _| (bits ^ bits >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

#[test]
fn a_node_reaches_no_other_before_its_own_addresses_are_known() {
    let (mut view, now) = (View::default(), Instant::now());
    let other = Incarnation { node: Address::origin(u64::MAX), term: 1 };
    let peer = Some(Peer::new(other, view.own, true, &crate::actor::budget::Budget::new("test", 1, None)));
    view.members.insert(other.node, Member { lease: Lease::default(), revision: 1, renewed: now, peer });
    view.set_name(other.node.to_string(), Some(other), now);
    assert!(view.home(other.node).is_none());
    view.is_member = true;
    assert!(view.home(other.node).is_some());
}
