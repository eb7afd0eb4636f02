//! What actors share. A family is an actor of the manifest or the CLI with all that descend from it,
//! and a role is the module, limits and grants that some of its members have.

use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Node;
use super::context::Context;
use super::imports::Reads;
use super::metrics::Totals;
use super::remote::FamilyId;
use super::turn::Actor;
use crate::actor::address::Address;
use crate::actor::budget::Budget;
use crate::actor::grants::{Granted, Grants};
use crate::actor::limits::{Limits, Size};
use crate::actor::lineage::Lineage;
use crate::actor::mailbox::Bounds;
use crate::log::Rate;
use crate::net::Account;
use crate::sandbox::Module;

/// A module under its name, with what the manifest says about it.
#[derive(Clone)]
pub struct Blueprint {
    /// No two modules of a node have the same name.
    pub name: String,
    /// The file that the manifest names, or that the CLI has spawned.
    pub file: Option<PathBuf>,
    pub module: Arc<Module<Context>>,
    pub limits: Limits,
    pub granted: Granted,
    /// Of its actors that have ended.
    pub departed: Arc<Mutex<Totals>>,
}

pub struct Family {
    pub memory: Arc<Budget>,
    pub mail: Arc<Budget>,
    pub net: Arc<Account>,
    pub reads: Reads,
    /// The founder's, which outlasts it.
    pub lineage: Lineage,
    /// The founder's limits, which hold for the family as a whole.
    pub limits: Limits,
    pub log: Mutex<Rate>,
    /// Deaths have a rate of their own, so a member that floods the log cannot hide one.
    pub obituaries: Mutex<Rate>,
    /// Members in the middle of a long callback. Each may have a thread to itself.
    pub long_runners: AtomicUsize,
    /// Members whose turns wait because the family has its share of threads.
    pub gate: Mutex<FxHashMap<Address, Actor>>,
    /// Set once it has members on other nodes.
    pub id: OnceLock<FamilyId>,
}

pub struct Role {
    pub blueprint: Arc<Blueprint>,
    pub limits: Limits,
    pub grants: Grants,
    pub family: Arc<Family>,
    /// The roles of living children, so that a million of them share one.
    offspring: Mutex<Vec<Weak<Role>>>,
}

impl Family {
    pub fn new(limits: Limits, lineage: Lineage, node: &Node) -> Arc<Self> {
        let bytes = |key, limit: Size| Budget::new(key, limit.0, Some(node.memory.clone()));
        let sockets = Budget::counting("family_sockets", limits.family_sockets.0, Some(node.net.budget.clone()));
        Arc::new(Self {
            memory: bytes("family_memory", limits.family_memory),
            mail: bytes("family_mail", limits.family_mail),
            net: Account::new(sockets, bytes("family_buffers", limits.family_buffers), limits.linger.0),
            lineage,
            limits,
            reads: Reads::default(),
            log: Mutex::default(),
            obituaries: Mutex::default(),
            long_runners: AtomicUsize::new(0),
            gate: Mutex::default(),
            id: OnceLock::new(),
        })
    }
}

impl Role {
    pub fn new(blueprint: Arc<Blueprint>, limits: Limits, grants: Grants, family: Arc<Family>) -> Arc<Self> {
        Arc::new(Self { blueprint, limits, grants, family, offspring: Mutex::default() })
    }

    /// The role of the founder of a new family.
    pub fn found(blueprint: Arc<Blueprint>, limits: Limits, granted: Granted, node: &Node) -> Arc<Self> {
        let (family, grants) = (
            Family::new(limits.clone(), Lineage::found(limits.children.0), node),
            Grants::new(&blueprint.name, granted),
        );
        Self::new(blueprint, limits, grants, family)
    }

    /// A child gets what its module has, within what its parent has.
    pub fn within(blueprint: &Arc<Blueprint>, limits: &Limits, grants: &Grants, family: Arc<Family>) -> Arc<Self> {
        let grants = Grants::new(&blueprint.name, blueprint.granted.clone()).within(grants);
        Self::new(blueprint.clone(), blueprint.limits.within(limits), grants, family)
    }

    pub fn of_child(&self, blueprint: &Arc<Blueprint>) -> Arc<Self> {
        let mut offspring = self.offspring.lock();
        if let Some(role) =
            offspring.iter().filter_map(Weak::upgrade).find(|role| Arc::ptr_eq(&role.blueprint, blueprint))
        {
            return role;
        }
        let role = Self::within(blueprint, &self.limits, &self.grants, self.family.clone());
        offspring.retain(|role| role.strong_count() > 0);
        offspring.push(Arc::downgrade(&role));
        role
    }

    /// The same, with other code and limits.
    pub fn with(&self, module: &Arc<Module<Context>>, limits: Limits) -> Arc<Self> {
        let blueprint = Arc::new(Blueprint { module: module.clone(), ..(*self.blueprint).clone() });
        Self::new(blueprint, limits, self.grants.clone(), self.family.clone())
    }

    pub fn bounds(&self) -> Bounds {
        let Limits { mailbox, mailbox_bytes, message_size, .. } = self.limits;
        Bounds { count: mailbox.0 as u32, bytes: mailbox_bytes.0, message_size: message_size.0 }
    }
}
