//! Actors on other nodes. Mail tries this node's mailboxes first, so only what is not for them comes this way.
//!
//! A broken link ends all that was under way on it, as the death of the other node would.

mod births;
mod inbound;
mod operator;
mod outbound;
mod saving;
mod singletons;
mod topics;

use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use self::births::Births;
pub use self::births::FamilyId;
use self::topics::Backlog;
use super::Node;
use crate::actor::address::{Address, Target};
use crate::actor::budget::Budget;
use crate::actor::envelope::{Envelope, Kind};
use crate::actor::failure::{Failure, Reason, Status};
use crate::actor::limits::Limits;
use crate::actor::names;
use crate::cluster::{Cluster, Dealings, Frame, Outlet, Peer};
use crate::log::{Level, Speaker};
use crate::manifest::{ActorEntry, Manifest};

/// What only a node in a cluster has.
pub struct Remote {
    pub cluster: Arc<Cluster>,
    /// Pays for what no family does: the mail of the CLI and the library, and the last words of the dead.
    mail: Arc<Budget>,
    births: Births,
    published: Backlog,
    singletons: Vec<ActorEntry>,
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

impl Remote {
    pub fn new(cluster: Arc<Cluster>, manifest: &Manifest, limits: &Limits, memory: &Arc<Budget>) -> Self {
        let mail = Budget::new("family_mail", limits.family_mail.0, Some(memory.clone()));
        let singletons = manifest.actor.iter().filter(|entry| entry.is_singleton()).cloned().collect();
        Self { cluster, mail, births: Births::default(), published: Backlog::default(), singletons }
    }
}

impl Node {
    pub(super) fn join_cluster(self: &Arc<Self>) -> Result<()> {
        let Some(remote) = &self.remote else { return Ok(()) };
        self.thread("births", |node| node.deliver_births())?;
        self.thread("topics", |node| node.deliver_published())?;
        remote.cluster.join(self.clone(), self.memory.clone())
    }

    /// Every address is local to a node that runs alone.
    #[inline]
    pub(super) fn is_local(&self, address: Address) -> bool {
        self.remote.as_ref().is_none_or(|remote| remote.cluster.is_local(address))
    }

    /// The other node that a target is on, if it is not this node's to answer for.
    pub(super) fn route(&self, to: Target<'_>) -> Result<Option<Arc<Peer>>, Failure> {
        let Some(Remote { cluster, .. }) = &self.remote else { return Ok(None) };
        match to {
            Target::Address(address) if !cluster.is_local(address) => {
                let view = cluster.view();
                view.home(address).cloned().map(Some).ok_or_else(|| {
                    let unknown =
                        || Status::NODE_DOWN.because(format!("node down: no member of the cluster has {address}"));
                    view.check_standing().err().unwrap_or_else(unknown)
                })
            }
            Target::Name(name) if names::is_global(name) => {
                let view = cluster.view();
                view.check_standing().map(|()| view.holder(name).filter(|_| !view.holds(name)).cloned())
            }
            _ => Ok(None),
        }
    }

    /// The node that an address is on, if that can be reached.
    pub(super) fn peer(&self, of: Address) -> Option<Arc<Peer>> {
        self.route(Target::Address(of)).ok()?
    }

    /// For the operator, who has just changed the cluster through another node and expects this one to know.
    pub fn catch_up(&self, with: Target<'_>) {
        let may_be_news = match with {
            Target::Name(name) => names::is_global(name),
            Target::Address(_) => self.route(with).is_err(),
        };
        self.remote.iter().filter(|_| may_be_news).for_each(|remote| remote.cluster.catch_up());
    }

    /// For what works only on an actor's own node.
    pub fn check_is_here(&self, target: Target<'_>) -> Result<(), Failure> {
        let Some(peer) = self.route(target)? else { return Ok(()) };
        Err(Status::INVALID.because(format!("{target} is on the node {}: run this command there", peer.id())))
    }

    /// The first member whose id is above `after`.
    pub(super) fn next_node(&self, after: Address) -> Option<Address> {
        let (first, own) = (Address(after.0.checked_add(1)?), self.directory.origin());
        let member =
            self.remote.as_ref().and_then(|remote| remote.cluster.view().members(first).next().map(|(id, _)| id));
        member.into_iter().chain((own >= first).then_some(own)).min()
    }

    pub fn nodes(&self) -> Result<Vec<NodeReport>, Failure> {
        let Some(Remote { cluster, .. }) = &self.remote else {
            return Err(
                Status::INVALID.because("this node is in no cluster: start it with WASPNEST_NATS=nats://HOST:PORT")
            );
        };
        cluster.catch_up();
        let view = cluster.view();
        view.check_standing()?;
        let report = |(id, member): (Address, &crate::cluster::Member)| {
            let mut names: Vec<_> = view.names_of(id).map(String::from).collect();
            names.sort();
            let (host, pid, version) = (member.lease.host.clone(), member.lease.pid, member.lease.version.clone());
            NodeReport { id: id.to_string(), local: id == cluster.id, host, pid, version, names }
        };
        Ok(view.members(Address::NOBODY).map(report).collect())
    }
}

/// Tells a watcher that `whom` cannot be reached.
pub(super) fn unreachable(whom: Address, watch: u64, cause: &Failure) -> Envelope {
    Envelope::new(Kind::Notice, whom, watch, Reason::NodeDown as u32, cause.text().as_bytes())
}

impl Outlet for Node {
    fn receive(&self, peer: &Arc<Peer>, frame: Frame<'_>, body: &[u8]) -> Result<(), Failure> {
        self.take_frame(peer, frame, body)
    }

    fn lose(&self, peer: &Peer, dealings: Dealings, cause: &Failure) {
        let Dealings { calls, lanes, watches, watchers, children, fostered, .. } = dealings;
        for (ticket, (whom, _charge)) in watchers {
            self.withdraw_watcher(whom, ticket);
        }
        for (address, child) in children {
            self.unlink(child.parent, address);
        }
        for child in fostered {
            self.doom(child, Reason::ParentEnded.because(cause.text()));
        }
        calls.into_keys().chain(lanes.waiting()).for_each(|ticket| self.fail(ticket, peer.id(), cause));
        for (ticket, whom) in watches {
            self.notify_last(peer, ticket.caller, unreachable(whom, ticket.call, cause));
        }
        self.queue_gaps();
    }

    fn resume(&self) {
        self.queue_gaps();
    }

    fn wanted(&self) -> Vec<Arc<str>> {
        self.names.globals()
    }

    fn wants(&self, name: &str) -> bool {
        self.names.lookup(name).is_some()
    }

    fn singletons(&self) -> Vec<&str> {
        self.singleton_entries().iter().filter_map(|entry| entry.name.as_deref()).collect()
    }

    fn settle(&self, name: &str, outcome: Result<(), Failure>) {
        match outcome {
            Ok(()) => self.confirm_name(name),
            Err(cause) => self.deny_name(name, &cause),
        }
    }

    fn isolate(&self, cause: &Failure) {
        for name in self.names.globals().iter().filter(|name| self.goes_at_once(name)) {
            self.deny_name(name, cause);
        }
    }

    fn log(&self, level: Level, text: std::fmt::Arguments<'_>) {
        self.log.line(level, Speaker::Cluster, text);
    }
}
