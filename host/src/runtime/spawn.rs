//! The making of an actor. It gets its address, mailbox and name here, and its instance later, on a worker.

use std::sync::Arc;

use super::context::Context;
use super::token::{NoInstance, RunToken};
use super::{Runtime, reaper};
use crate::actor::address::{Address, Target};
use crate::actor::budget::Charge;
use crate::actor::envelope::{Envelope, Kind, Payload, Ticket};
use crate::actor::failure::{Failure, Outcome, Reason, Status};
use crate::actor::lineage::{Descent, Lineage};
use crate::actor::restart::Restart;
use crate::application::Role;
use crate::delivery::Naming;
use crate::lifecycle::Lifecycle;
use crate::resources::{NAME_BYTES, Names};
use crate::supervision::{Child, ChildSpec, Supervisor};

/// What an actor costs before it has a memory: its slot, context and store, and its free mail.
pub const ACTOR_BYTES: usize = 12 << 10;

pub struct NewActor<'a> {
    pub role: Arc<Role>,
    pub name: Option<&'a str>,
    pub args: Payload<'a>,
    /// Who is told once the actor has started, or has failed to.
    pub starter: Option<Ticket>,
    pub parent: Address,
    pub descent: Option<Descent>,
    pub supervisor: Option<(Arc<Supervisor>, Restart)>,
}

fn price(role: &Role, has_name: bool) -> usize {
    ACTOR_BYTES + role.code().instance_bytes() + usize::from(has_name) * NAME_BYTES
}

/// Makes an actor whose `init` is in its mailbox. The caller must schedule it.
///
/// A thread that is not a worker must hold the pause off meanwhile.
pub fn spawn(runtime: &'static Runtime, new: NewActor<'_>) -> Outcome<(Address, RunToken)> {
    let context = create(runtime, new)?;
    Ok((context.address(), RunToken::asleep(context, NoInstance::Unborn)))
}

pub(super) fn create(runtime: &'static Runtime, new: NewActor<'_>) -> Outcome<Context> {
    let NewActor { role, name, args, starter, parent, descent, supervisor } = new;
    if runtime.stop.is_stopping_actors() {
        return Err(Failure::stopping());
    }
    if role.module.is_durable {
        let module = &role.module.name;
        return Err(
            Status::INVALID.because(format!("nobody spawns a durable actor: send to {module}/KEY, and it is there"))
        );
    }
    let name = name.map(|name| role.tenant().new_name(name)).transpose()?;
    let charge = Charge::new(&role.family.memory, price(&role, name.is_some()))?;
    let (registry, max) = (runtime.registry(), runtime.settings.actors);
    let (address, serial) = registry.open(role.clone(), parent, None, max.0)?;
    let mut context = Context::new(runtime, address, role, charge, Lifecycle::unborn(starter));
    context.resources.names = Names::paid_for(name.iter().len());

    let (role, init) = (&context.owner.role, Envelope::new(Kind::Init, parent, 0, args.format, args.body));
    let introduce = || {
        match &name {
            Some(name) => {
                runtime.services.naming.register(runtime.delivery(), name, address, init.clone(), &role.family)?
            }
            None => give_arguments(runtime, address, &init)?,
        }
        if let Some((supervisor, restart)) = supervisor {
            let lineage = descent.as_ref().map(|descent| descent.parent().clone());
            let spec = ChildSpec { role: role.clone(), name, init, lineage, serial };
            registry.set_supervised_as(address, supervisor.add(address, restart, spec)?);
        }
        Ok(())
    };
    if let Err(failure) = introduce() {
        reaper::abort_spawn(context, &failure);
        return Err(failure);
    }
    context.kin.descent = descent;
    Ok(context)
}

pub(super) fn give_arguments(runtime: &Runtime, address: Address, init: &Envelope) -> Outcome {
    let posted = runtime.local().post(address, || init.clone());
    posted.map(|woken| runtime.local().wake(woken)).map_err(|refusal| refusal.explain(Target::Address(address)))
}

/// Has a child that has yet to run end with its parent.
pub(super) fn link(runtime: &Runtime, parent: Address, child: Address) {
    if !runtime.registry().link(parent, child, true) {
        runtime.local().kill(child, Reason::ParentEnded.because(""));
    }
}

/// Makes the actor that takes over from `old`. It counts on the room that `old` is about to free, so no limit refuses it.
/// It takes the name at once, and waits for its arguments.
pub(super) fn create_successor(
    runtime: &'static Runtime,
    old: Address,
    spec: &ChildSpec,
    child: Child,
) -> Option<Address> {
    let (ChildSpec { role, name, lineage, serial, .. }, parent) = (spec, spec.init.source);
    let registry = runtime.registry();
    let (address, _) = registry.open(role.clone(), parent, Some(*serial), usize::MAX).ok()?;
    let charge = Charge::regardless(&role.family.memory, price(role, name.is_some()));
    let mut context = Context::new(runtime, address, role.clone(), charge, Lifecycle::unborn(None));
    context.kin.descent = lineage.as_ref().map(Lineage::replace_child);
    registry.set_supervised_as(address, child);
    if let Some(name) = name {
        context.resources.names = Names::paid_for(1);
        registry.add_name(address, name.clone());
        // If another actor has taken the name, the successor fails when its turn to start comes.
        _ = Naming::pass_on(runtime.delivery(), name, address, old);
    }
    if parent != Address::NOBODY {
        link(runtime, parent, address);
    }
    RunToken::asleep(context, NoInstance::Unborn).park();
    Some(address)
}
