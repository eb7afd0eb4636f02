//! Runs guest code on trial: in an instance of its own, under a context whose outbox is closed.

use std::mem;
use std::sync::Arc;

use super::Runtime;
use super::context::Context;
use crate::actor::address::Address;
use crate::actor::budget::Charge;
use crate::actor::failure::{Exit, Outcome, Reason, Status};
use crate::application::{ModuleSpec, Role, Tenant};
use crate::lifecycle::Lifecycle;
use crate::outbox::Outbox;
use crate::sandbox::Instance;
use crate::sandbox::host::Host;

fn context_for(runtime: &'static Runtime, address: Address, role: &Arc<Role>) -> Outcome<Context> {
    let charge = Charge::new(&role.family.memory, role.code().instance_bytes())?;
    let mut context = Context::new(runtime, address, role.clone(), charge, Lifecycle::unborn(None));
    context.outbox = Outbox::closed();
    Ok(context)
}

/// Runs `work` in a new instance of `role`'s code, in the turn of the actor that has `context`.
pub(super) fn in_turn(
    context: &mut Context,
    role: &Arc<Role>,
    subject: &str,
    work: impl FnOnce(&mut Instance<Context>) -> Result<(), Exit>,
) -> Outcome<Box<Instance<Context>>> {
    let mut on_trial = context_for(context.runtime, context.address(), role)?;
    // The trial can be preempted from the moment that its instance is being made, and needs the worker for that.
    mem::swap(&mut on_trial.worker, &mut context.worker);
    let mut trial = Instance::new(role.code(), on_trial).and_then(|mut instance| {
        let outcome = work(&mut instance);
        instance.host().end_callback();
        match outcome {
            Ok(()) => Ok(instance),
            Err(exit) => Err(Box::new((instance.into_host(), exit))),
        }
    });
    mem::swap(
        &mut trial.as_mut().map_or_else(|dead| &mut dead.0, |instance| instance.host()).worker,
        &mut context.worker,
    );
    // The trial has written to the actor's meters.
    context.meters().memory.set(context.footprint.memory as u64);
    context.show_phase();
    trial.map_err(|dead| Status::FAILED.because(format!("{subject} {}", dead.1)))
}

pub struct TrialFailure {
    pub exit: Exit,
    /// Whether the guest was refused an effect first, which it would not be in earnest.
    pub was_hindered: bool,
}

/// Runs `work` in a new instance that is no actor's, on a thread that is no worker.
pub fn try_out<T>(
    runtime: &'static Runtime,
    tenant: &'static Tenant,
    module: &Arc<ModuleSpec>,
    work: impl FnOnce(&mut Instance<Context>) -> Result<T, Exit>,
) -> Result<T, TrialFailure> {
    let role = Role::founder(module.clone(), None, tenant);
    let at_once = |exit| TrialFailure { exit, was_hindered: false };
    let context = context_for(runtime, Address::NOBODY, &role)
        .map_err(|failure| at_once(Reason::Limit.because(failure.text())))?;
    runtime.local().scheduler.watched(|| {
        let mut instance = Instance::new(role.code(), context).map_err(|dead| at_once(dead.1))?;
        work(&mut instance).map_err(|exit| TrialFailure { exit, was_hindered: instance.host().outbox.has_refused() })
    })
}
