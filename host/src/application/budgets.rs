//! What all of one tenant's families draw on together. The operator's are the node's own, which the tenants' are part of.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::actor::allowance::Allowance;
use crate::actor::budget::{Budget, Charge};
use crate::actor::failure::{Failure, Outcome, Status};
use crate::actor::name::is_global;
use crate::clock::{self, SECOND};
use crate::manifest::BudgetsEntry;

const MAX_DEFAULT_MEMORY: usize = 4 << 30;

/// Each global name is a write to NATS, and the node makes a thousand of those a second.
const CLAIMS_A_SECOND: usize = 100;
const CLAIM_BURST: u64 = 10 * SECOND;

pub struct Budgets {
    pub memory: Arc<Budget>,
    pub mail: Arc<Budget>,
    pub sockets: Arc<Budget>,
    names: Arc<Budget>,
    global_names: Arc<Budget>,
    claims: Mutex<Allowance>,
    /// Only a tenant's actors are counted.
    actors: AtomicUsize,
    max_actors: AtomicUsize,
}

impl Budgets {
    pub fn of_node(memory: Arc<Budget>, sockets: Arc<Budget>, max_actors: usize) -> Self {
        let names = Budget::counting("budgets.names", usize::MAX, None);
        let global_names = Budget::counting("budgets.global_names", usize::MAX, Some(names.clone()));
        let (mail, claims, actors, max_actors) = (memory.clone(), Mutex::default(), 0.into(), max_actors.into());
        Self { memory, mail, sockets, names, global_names, claims, actors, max_actors }
    }

    /// These have no limits of their own until [`set`](Self::set).
    pub(super) fn within(node: &Self) -> Self {
        let memory = Budget::new("budgets.memory", usize::MAX / 2, Some(node.memory.clone()));
        let sockets = Budget::counting("budgets.sockets", usize::MAX / 2, Some(node.sockets.clone()));
        let mail = Budget::new("budgets.mail", usize::MAX / 2, Some(memory.clone()));
        Self { mail, ..Self::of_node(memory, sockets, usize::MAX) }
    }

    /// By default, no tenant can take more than a quarter of what the node has.
    pub(super) fn set(&self, entry: &BudgetsEntry, node: &Self) {
        self.memory.set_limit(entry.memory.map_or(MAX_DEFAULT_MEMORY.min(node.memory.limit() / 4), |size| size.0));
        self.sockets.set_limit(entry.sockets.map_or(node.sockets.limit() / 4, |count| count.0));
        self.max_actors.store(entry.actors.map_or(node.max_actors.load(Relaxed) / 4, |count| count.0), Relaxed);
        self.mail.set_limit(entry.mail.0);
        self.names.set_limit(entry.names.0);
        self.global_names.set_limit(entry.global_names.0);
    }

    pub fn actors(&self) -> usize {
        self.actors.load(Relaxed)
    }

    /// Whether seven eighths of the actors that a tenant may have are alive.
    pub fn is_nearly_full(&self) -> bool {
        self.actors() > self.max_actors.load(Relaxed) / 8 * 7
    }

    /// A successor is not refused, since it replaces an actor that is about to end.
    pub fn add_actor(&self, is_successor: bool) -> Outcome {
        let max = self.max_actors.load(Relaxed);
        let added =
            self.actors.fetch_update(Relaxed, Relaxed, |count| (is_successor || count < max).then_some(count + 1));
        added.map(drop).map_err(|_| Failure::limit("budgets.actors", max))
    }

    pub fn remove_actor(&self) {
        self.actors.fetch_sub(1, Relaxed);
    }

    pub(super) fn of_name(&self, name: &str) -> &Arc<Budget> {
        if is_global(name) { &self.global_names } else { &self.names }
    }

    pub(super) fn charge_name(&self, name: &str) -> Outcome<Charge> {
        let charge = Charge::new(self.of_name(name), 1)?;
        if is_global(name) {
            let (mut claims, now) = (self.claims.lock(), clock::now());
            if claims.ready_at(CLAIM_BURST) > now {
                return Err(Status::LIMIT.because(format!("a tenant can take {CLAIMS_A_SECOND} global names a second")));
            }
            claims.spend(now, 1, CLAIMS_A_SECOND);
        }
        Ok(charge)
    }
}
