//! Children on another node than their parent's.
//!
//! A child has its module's limits and grants there, within those of its parent. A family has a branch on each
//! node that it reaches, and the family's limits hold for each branch.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use crate::actor::address::Address;
use crate::actor::budget::Charge;
use crate::actor::envelope::Ticket;
use crate::actor::failure::{Reason, Status};
use crate::actor::grants::Grants;
use crate::actor::limits::Limits;
use crate::actor::lineage::Lineage;
use crate::actor::names;
use crate::checkpoint::records;
use crate::cluster::{Call, Child, Frame, Peer, Spawn};
use crate::node::Node;
use crate::node::context::Context;
use crate::node::family::{Blueprint, Family, Role};
use crate::node::spawn::{ACTOR_BYTES, Birth};
use crate::sandbox::host::{Outcome, Payload};

/// The origin of the node on which a family began, and its number there.
pub type FamilyId = (Address, u64);

/// What a child gets from a parent on another node.
#[derive(Serialize, Deserialize)]
struct Heritage {
    family: FamilyId,
    family_limits: records::Limits,
    limits: records::Limits,
    grants: Grants,
}

struct Queued {
    peer: Arc<Peer>,
    spawn: Spawn,
    args: Box<[u8]>,
    _charge: Charge,
}

/// A map that keeps nothing alive.
struct Living<K, T>(HashMap<K, Weak<T>>);

impl<K, T> Default for Living<K, T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Hash + Eq, T> Living<K, T> {
    fn get_or(&mut self, key: K, make: impl FnOnce() -> Arc<T>) -> Arc<T> {
        self.0.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            if self.0.len() == self.0.capacity() {
                self.0.retain(|_, value| value.strong_count() > 0);
                self.0.reserve(self.0.len());
            }
            let made = make();
            self.0.insert(key, Arc::downgrade(&made));
            made
        })
    }
}

/// A birth waits out a checkpoint's pause, which the cluster's tasks must not. So births have a thread of their own.
#[derive(Default)]
pub struct Births {
    queue: Mutex<VecDeque<Queued>>,
    has_more: Condvar,
    last_family: AtomicU64,
    families: Mutex<Living<FamilyId, Family>>,
}

/// By the place of the blueprint, which a living role keeps, and the heritage. Many children so share one role.
type Roles = Living<(usize, String), Role>;

impl Context {
    pub(in crate::node) fn spawn_remote(&mut self, peer: &Peer, mut spawn: Spawn, args: &[u8]) -> Outcome {
        let Role { family, limits, grants, .. } = &*self.role;
        let id = *family
            .id
            .get_or_init(|| (self.node.directory.origin(), self.node.births().last_family.fetch_add(1, Relaxed)));
        self.node.births().families.lock().get_or(id, || family.clone());
        let heritage =
            Heritage { family: id, family_limits: family.limits.save(), limits: limits.save(), grants: grants.clone() };
        spawn.heritage = Some(serde_json::to_string(&heritage).expect("it is numbers, and text from a manifest"));
        let (name, is_linked) = (spawn.name.clone().filter(|name| names::is_global(name)), spawn.is_linked);
        let child = Child { parent: self.address, name, is_linked, _descent: Some(self.count_child()?) };
        self.ask_remote(peer, spawn.from.call, &Frame::Spawn(spawn), args, Call::Birth(Box::new(child)))
    }
}

/// The parent's side.
impl Node {
    pub(super) fn note_birth(&self, peer: &Peer, ticket: Ticket, address: Address) {
        let noted = peer.with(|dealings| {
            let Call::Birth(child) = std::mem::replace(dealings.calls.get_mut(&ticket)?, Call::Start(address)) else {
                return None;
            };
            let is_linked = child.is_linked;
            dealings.names.extend(child.name.clone().map(|name| (name, address)));
            dealings.children.insert(address, *child).is_none().then_some(is_linked)
        });
        let link = || self.with_ties(ticket.caller, |ties| ties.more().children.insert(address));
        match noted.flatten() {
            None => self.disown(address, true),
            Some(true) if link().is_none() => self.disown(address, false),
            Some(_) => {}
        }
    }

    pub(super) fn note_death(&self, peer: &Peer, address: Address) {
        let child = peer.with(|dealings| {
            let child = dealings.children.remove(&address)?;
            if let Some(name) = child.name.as_ref().filter(|&name| dealings.names.get(name) == Some(&address)) {
                dealings.names.remove(name);
            }
            Some(child)
        });
        child.flatten().inspect(|child| self.unlink(child.parent, address));
    }
}

/// The child's side.
impl Node {
    fn births(&self) -> &Births {
        &self.remote.as_ref().expect("only a node in a cluster has peers").births
    }

    pub(super) fn queue_birth(&self, peer: &Arc<Peer>, spawn: Spawn, args: &[u8]) {
        let text =
            spawn.module.len() + [&spawn.name, &spawn.heritage].into_iter().flatten().map(String::len).sum::<usize>();
        match Charge::new(&peer.budget, ACTOR_BYTES + text + args.len()) {
            Ok(_charge) => {
                self.births().queue.lock().push_back(Queued { peer: peer.clone(), spawn, args: args.into(), _charge })
            }
            Err(failure) => self.fail(spawn.from, self.directory.origin(), &failure),
        }
        self.births().has_more.notify_one();
    }

    /// The loop of the births' thread.
    pub(super) fn deliver_births(self: &Arc<Self>) {
        let (births, mut roles) = (self.births(), Roles::default());
        loop {
            let mut queue = births.queue.lock();
            births.has_more.wait_while(&mut queue, |queue| queue.is_empty());
            let all = std::mem::take(&mut *queue);
            drop(queue);
            for queued in all {
                if let Err(failure) = self.deliver(&queued, &mut roles) {
                    self.fail(queued.spawn.from, self.directory.origin(), &failure);
                }
            }
        }
    }

    fn deliver(self: &Arc<Self>, Queued { peer, spawn, args, .. }: &Queued, roles: &mut Roles) -> Outcome {
        let blueprint = self.blueprint(&spawn.module)?;
        let (role, descent) = match &spawn.heritage {
            Some(text) => {
                let heritage = serde_json::from_str(text).map_err(|error| {
                    Status::INVALID.because(format!("the parent's limits and grants cannot be read: {error}"))
                })?;
                let role =
                    roles.get_or((Arc::as_ptr(&blueprint).addr(), text.clone()), || self.inherit(&blueprint, heritage));
                let descent = role.family.lineage.add_child()?;
                (role, Some(descent))
            }
            None => (Role::found(blueprint.clone(), blueprint.limits.clone(), blueprint.granted.clone(), self), None),
        };
        let (name, args, starter) = (spawn.name.as_deref(), Payload { format: spawn.format, body: args }, spawn.from);
        let _births = self.pause.births.read();
        let (child, actor) =
            self.spawn(Birth { role, name, args, starter, parent: starter.caller, descent, supervisor: None })?;
        if spawn.is_linked {
            self.with_ties(child, |ties| ties.more().is_fostered = true);
        }
        peer.tell(&Frame::Born { to: starter, child }, &[]);
        if peer.with(|dealings| dealings.fostered.extend(spawn.is_linked.then_some(child))).is_none() {
            self.doom(child, Reason::ParentEnded.because("node down"));
        }
        self.scheduler.submit(actor);
        Ok(())
    }

    fn inherit(&self, blueprint: &Arc<Blueprint>, heritage: Heritage) -> Arc<Role> {
        let family = self.births().families.lock().get_or(heritage.family, || {
            let limits = Limits::restore(&heritage.family_limits);
            let branch = Family::new(limits.clone(), Lineage::found(limits.children.0), self);
            branch.id.get_or_init(|| heritage.family);
            branch
        });
        Role::within(blueprint, &Limits::restore(&heritage.limits), &heritage.grants, family)
    }

    pub(super) fn end_fostered(&self, peer: &Peer, child: Address, is_late: bool) {
        if self.with_ties(child, |ties| ties.parent).is_some_and(|parent| self.is_of(peer, parent)) {
            self.doom(
                child,
                if is_late {
                    Reason::Killed.because("it did not start in time")
                } else {
                    Reason::ParentEnded.because("")
                },
            );
        }
    }

    /// Tells a parent on another node that its child no longer counts.
    pub(in crate::node) fn report_death(&self, child: Address, parent: Address) {
        if let Some(peer) = self.peer(parent) {
            peer.with(|dealings| dealings.fostered.remove(&child));
            peer.tell(&Frame::Gone { child }, &[]);
        }
    }
}
