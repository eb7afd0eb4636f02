//! Supervisors. `machine.rs` makes their decisions, and `runtime/restarts.rs` carries those out.
//!
//! A supervisor is not an actor, so it cannot crash, lag or have a full mailbox.

mod machine;
mod subtree;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

pub use self::machine::{Action, ChildImage, ChildKey, Machine, MachineImage, Moment, Order, RoundImage, Stage};
pub use self::subtree::Subtree;
use crate::actor::address::Address;
use crate::actor::budget::Charge;
use crate::actor::envelope::Envelope;
use crate::actor::failure::Outcome;
use crate::actor::lineage::Lineage;
use crate::actor::restart::{Policy, Restart};
use crate::application::Role;

/// What a child costs, beside its arguments and its supervisor's history. It may be its supervisor's only child.
const CHILD_BYTES: usize = 4096;

/// How to start a child again.
#[derive(Clone)]
pub struct ChildSpec {
    pub role: Arc<Role>,
    pub name: Option<Arc<str>>,
    /// The arguments. The envelope's source is the parent.
    pub init: Envelope,
    /// The lineage that the child counts toward.
    pub lineage: Option<Lineage>,
    /// The first actor's position in the order of spawns, which its successors keep.
    pub serial: u64,
}

/// A child spec, with what its family pays for it.
pub struct PaidSpec(pub ChildSpec, #[expect(dead_code, reason = "it is given back on drop")] Charge);

impl machine::Spec for PaidSpec {
    fn start_time(&self) -> u64 {
        self.0.role.limits.start_time()
    }
}

fn price(restarts: Option<usize>, spec: &ChildSpec) -> usize {
    CHILD_BYTES + restarts.unwrap_or(0) * size_of::<u64>() + spec.init.body.len()
}

pub struct Supervisor(Mutex<Machine<PaidSpec>>);

impl Supervisor {
    pub fn new(policy: Policy, parent: Address) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Machine::new(policy, parent))))
    }

    /// Whoever has the machine make a decision carries it out before unlocking, so that none can overtake another.
    pub fn lock(&self) -> MutexGuard<'_, Machine<PaidSpec>> {
        self.0.lock()
    }

    /// Takes on an actor that has yet to run.
    pub fn add(self: &Arc<Self>, address: Address, restart: Restart, spec: ChildSpec) -> Outcome<Child> {
        let mut machine = self.lock();
        let charge = Charge::new(&spec.role.family.memory, price(machine.policy().restarts, &spec))?;
        let key = machine.add(address, restart, PaidSpec(spec, charge))?;
        Ok(Child { supervisor: self.clone(), key })
    }

    /// Takes on an actor that is running.
    pub fn adopt(self: &Arc<Self>, address: Address, restart: Restart, spec: ChildSpec) -> Outcome<Child> {
        self.add(address, restart, spec).inspect(|child| self.lock().set_running(child.key))
    }

    /// Like [`Machine::set_child`]. The spec replaces another, so no limit refuses it.
    pub fn set_child(&self, key: ChildKey, restart: Restart, spec: ChildSpec) {
        let mut machine = self.lock();
        let charge = Charge::regardless(&spec.role.family.memory, price(machine.policy().restarts, &spec));
        machine.set_child(key, restart, PaidSpec(spec, charge));
    }

    pub fn export(&self) -> (MachineImage, Vec<ChildSpec>) {
        let machine = self.lock();
        let (image, specs) = machine.export();
        (image, specs.map(|spec| spec.0.clone()).collect())
    }

    pub fn import(image: MachineImage, specs: Vec<ChildSpec>) -> Arc<Self> {
        let restarts = image.restarts;
        let pay = |spec: ChildSpec| {
            let charge = Charge::regardless(&spec.role.family.memory, price(restarts, &spec));
            PaidSpec(spec, charge)
        };
        Arc::new(Self(Mutex::new(Machine::import(image, specs.into_iter().map(pay)))))
    }
}

/// A supervised actor's entry at its supervisor. Its successors have the same.
#[derive(Clone)]
pub struct Child {
    pub supervisor: Arc<Supervisor>,
    pub key: ChildKey,
}

impl Child {
    /// The child is not to be restarted again. Returns its latest actor.
    pub fn dismiss(&self) -> Option<Address> {
        self.supervisor.lock().dismiss(self.key)
    }

    pub fn spec(&self) -> Option<ChildSpec> {
        self.supervisor.lock().spec(self.key).map(|spec| spec.0.clone())
    }

    pub fn order(&self) -> Option<Order> {
        self.supervisor.lock().order(self.key).cloned()
    }

    /// Gives the child's successors this role.
    pub fn set_role(&self, role: Arc<Role>) {
        if let Some(spec) = self.supervisor.lock().spec(self.key) {
            spec.0.role = role;
        }
    }
}
