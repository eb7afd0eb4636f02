//! The birth of an actor. It gets its address, mailbox and name here, and its instance on a worker.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Node;
use super::context::Context;
use super::family::{Blueprint, Role};
use super::slot::Ties;
use super::turn::Actor;
use crate::actor::address::{Address, Target};
use crate::actor::budget::Charge;
use crate::actor::envelope::{Envelope, Kind, Ticket};
use crate::actor::failure::{Failure, Status};
use crate::actor::lineage::Descent;
use crate::actor::names;
use crate::sandbox::host::Payload;

/// What an actor costs before it has a memory: its slot, context and store, and its free mail.
const ACTOR_BYTES: usize = 12 << 10;

pub struct Birth<'a> {
    pub role: Arc<Role>,
    pub name: Option<&'a str>,
    pub args: Payload<'a>,
    /// Who is told once it has started, or has failed to.
    pub starter: Ticket,
    pub parent: Address,
    pub descent: Option<Descent>,
}

impl Node {
    pub(super) fn blueprint(&self, module: &str) -> Result<&Arc<Blueprint>, Failure> {
        self.blueprints.get(module).ok_or_else(|| {
            let known = self.blueprints.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            Status::NO_SUCH_MODULE.because(format!("no module {module}; the modules are: {known}"))
        })
    }

    /// The caller must schedule the new actor.
    pub(super) fn spawn(self: &Arc<Self>, birth: Birth<'_>) -> Result<(Address, Actor), Failure> {
        let Birth { role, name, args, starter, parent, descent } = birth;
        if self.stopping.load(Relaxed) {
            return Err(Status::STOPPING.because("the node is stopping"));
        }
        name.map(names::check).transpose()?;
        let price = ACTOR_BYTES + role.blueprint.module.instance_bytes() + name.map_or(0, |_| names::PRICE);
        let charge = Charge::new(&role.family.memory, price)?;
        let most = self.settings.actors;
        let (address, slot) = self.directory.allocate(most.0).ok_or_else(|| Failure::limit("node.actors", most))?;
        slot.meters.reset();
        slot.mailbox.open(address, role.bounds(), &role.family.mail);
        let serial = self.counters.spawned.fetch_add(1, Relaxed);
        let mut ties = Ties { address, role: role.clone(), serial, parent, more: None };
        let name = name.map(Arc::<str>::from);
        if let Some(name) = &name {
            ties.more().names.push(name.clone());
        }
        *slot.ties.lock() = Some(ties);

        let mut context = Context::new(self, role, address, charge);
        let init = slot.mailbox.post(address, Envelope::new(Kind::Init, parent, 0, args.format, args.body));
        let named = init
            .map_err(|refusal| refusal.explain(Target::Address(address)))
            .and_then(|_busy| name.map_or(Ok(()), |name| self.names.register(&name, address, Address::NOBODY)));
        if let Err(failure) = named {
            self.abort_birth(context, &failure);
            return Err(failure);
        }
        (context.starter, context.descent) = (Some(starter), descent);
        Ok((address, Actor::Dormant(Box::new(context))))
    }
}
