//! The birth of an actor. It gets its address, mailbox and name here, and its instance on a worker.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Node;
use super::context::Context;
use super::family::{Blueprint, Role};
use super::slot::Ties;
use super::supervisor::{Supervisor, Ward};
use super::turn::Actor;
use crate::actor::address::{Address, Target};
use crate::actor::budget::Charge;
use crate::actor::envelope::{Envelope, Kind, Ticket};
use crate::actor::failure::{Failure, Status};
use crate::actor::lineage::{Descent, Lineage};
use crate::actor::names;
use crate::actor::supervision::Restart;
use crate::sandbox::host::Payload;

/// What an actor costs before it has a memory: its slot, context and store, and its free mail.
pub const ACTOR_BYTES: usize = 12 << 10;

pub struct Birth<'a> {
    pub role: Arc<Role>,
    pub name: Option<&'a str>,
    pub args: Payload<'a>,
    /// Who is told once it has started, or has failed to.
    pub starter: Ticket,
    pub parent: Address,
    pub descent: Option<Descent>,
    pub supervisor: Option<(Arc<Supervisor>, Restart)>,
}

/// How to make an actor again.
pub struct Recipe {
    pub role: Arc<Role>,
    pub name: Option<Arc<str>>,
    /// Its source is the parent.
    pub init: Envelope,
    pub lineage: Option<Lineage>,
    pub serial: u64,
}

fn price(role: &Role, name: Option<&Arc<str>>) -> usize {
    ACTOR_BYTES + role.blueprint.module.instance_bytes() + name.map_or(0, |_| names::PRICE)
}

impl Node {
    pub(super) fn blueprint(&self, module: &str) -> Result<Arc<Blueprint>, Failure> {
        let blueprints = self.blueprints.read();
        blueprints.get(module).cloned().ok_or_else(|| {
            let known = blueprints.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            Status::NO_SUCH_MODULE.because(format!("no module {module}; the modules are: {known}"))
        })
    }

    /// The caller must schedule the new actor.
    pub(super) fn spawn(self: &Arc<Self>, birth: Birth<'_>) -> Result<(Address, Actor), Failure> {
        let Birth { role, name, args, starter, parent, descent, supervisor } = birth;
        if self.stopping.load(Relaxed) {
            return Err(Status::STOPPING.because("the node is stopping"));
        }
        let name = name.map(|name| names::check(name).map(|()| Arc::from(name))).transpose()?;
        let charge = Charge::new(&role.family.memory, price(&role, name.as_ref()))?;
        let most = self.settings.actors;
        let context = self.make_room(role, name.as_ref(), parent, charge, most.0);
        let mut context = context.ok_or_else(|| Failure::limit("node.actors", most))?;
        let (address, init) = (context.address, Envelope::new(Kind::Init, parent, 0, args.format, args.body));
        let introduce = || {
            match &name {
                Some(name) => self.ask_for_name(name, address, init.clone())?,
                None => self.wake(self.reach(Target::Address(address), |mailbox, to| mailbox.post(to, init.clone()))?),
            }
            if let Some((supervisor, restart)) = supervisor {
                let lineage = descent.as_ref().map(|descent| descent.parent().clone());
                let (role, serial) =
                    (context.role.clone(), self.with_ties(address, |ties| ties.serial).unwrap_or_default());
                let ward = supervisor.enrol(address, restart, Recipe { role, name, init, lineage, serial })?;
                self.with_ties(address, |ties| ties.more().ward = Some(ward));
            }
            Ok(())
        };
        if let Err(failure) = introduce() {
            self.abort_birth(context, &failure);
            return Err(failure);
        }
        (context.starter, context.descent) = (Some(starter), descent);
        Ok((address, Actor::Dormant(Box::new(context))))
    }

    /// Makes the actor that takes over from `old`, whose room it counts on. It waits for its `init`.
    pub(super) fn succeed(self: &Arc<Self>, old: Address, recipe: &Recipe, ward: Ward) -> Option<Address> {
        let (Recipe { role, name, lineage, .. }, parent) = (recipe, recipe.init.source);
        let charge = Charge::regardless(&role.family.memory, price(role, name.as_ref()));
        let mut context = self.make_room(role.clone(), name.as_ref(), parent, charge, usize::MAX)?;
        context.descent = lineage.as_ref().map(Lineage::replace_child);
        let address = context.address;
        // It stops where the first of its line would have.
        self.with_ties(address, |ties| (ties.serial, ties.more().ward) = (recipe.serial, Some(ward)));
        _ = name.as_ref().map(|name| self.give_name(name, address, old));
        if parent != Address::NOBODY {
            self.link(parent, address);
        }
        self.wake(self.slot(address).mailbox.park(Actor::Dormant(Box::new(context)), true));
        Some(address)
    }

    /// Takes an address and opens its slot, unless `most` actors live.
    fn make_room(
        self: &Arc<Self>,
        role: Arc<Role>,
        name: Option<&Arc<str>>,
        parent: Address,
        charge: Charge,
        most: usize,
    ) -> Option<Context> {
        let (address, slot) = self.directory.allocate(most)?;
        slot.meters.reset();
        slot.mailbox.open(address, role.bounds(), &role.family.mail);
        let serial = self.counters.spawned.fetch_add(1, Relaxed);
        let mut ties = Ties { address, role: role.clone(), serial, parent, household: None, more: None };
        if let Some(name) = name {
            ties.more().names.push(name.clone());
        }
        *slot.ties.lock() = Some(ties);
        Some(Context { names: name.iter().len(), ..Context::new(self, role, address, charge) })
    }
}
