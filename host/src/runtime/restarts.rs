//! Tells supervisors what has happened, and carries out what they decide.

use std::sync::Arc;

use super::{Runtime, spawn};
use crate::actor::address::Address;
use crate::actor::failure::{Exit, Reason};
use crate::clock;
use crate::delivery::Naming;
use crate::log::Level;
use crate::registry::{Deadline, Metadata};
use crate::supervision::{Action, Child, Machine, Moment, PaidSpec, Supervisor};

pub(super) fn report_start(runtime: &'static Runtime, address: Address) {
    if let Some(Child { supervisor, key }) = runtime.registry().supervised_as(address) {
        drive(runtime, &supervisor, |machine, moment| machine.started(key, address, moment));
    }
}

/// The actor has ended, and still has its name and its mailbox. `reason` decides on a restart. Returns its successor.
pub(super) fn report_end(runtime: &'static Runtime, address: Address, reason: Reason, exit: &Exit) -> Option<Address> {
    let Child { supervisor, key } = runtime.registry().supervised_as(address)?;
    let describe = || (runtime.registry().read(address, Metadata::label).unwrap_or_default(), exit.to_string());
    drive(runtime, &supervisor, |machine, moment| machine.ended(key, address, reason, moment, describe));
    let latest = supervisor.lock().latest(key);
    // A deploy may have moved the actor to another supervisor meanwhile.
    if runtime.registry().supervised_as(address).is_some_and(|now| !Arc::ptr_eq(&now.supervisor, &supervisor)) {
        return report_end(runtime, address, reason, exit);
    }
    latest.filter(|&latest| latest != address)
}

/// All that were linked to the dead actor `head` have ended too.
pub(super) fn report_subtree_gone(runtime: &'static Runtime, Child { supervisor, key }: Child, head: Address) {
    drive(runtime, &supervisor, |machine, moment| machine.proceed(key, Some(head), moment));
}

/// A successor's wait, or its time to start, may be over.
pub fn review_restart(runtime: &'static Runtime, address: Address) {
    if let Some(Child { supervisor, key }) = runtime.registry().supervised_as(address) {
        drive(runtime, &supervisor, |machine, moment| machine.proceed(key, None, moment));
    }
}

/// Goes on with a supervisor's restarts, once all actors of a checkpoint are restored.
pub fn resume_restarts(runtime: &'static Runtime, supervisor: &Arc<Supervisor>) {
    drive(runtime, supervisor, |machine, _| machine.wake_all());
}

fn drive(
    runtime: &'static Runtime,
    supervisor: &Arc<Supervisor>,
    event: impl FnOnce(&mut Machine<PaidSpec>, Moment) -> Vec<Action>,
) {
    let mut machine = supervisor.lock();
    let moment = Moment { now: clock::now(), is_node_stopping: runtime.stop.is_stopping_actors() };
    let tenant = machine.any_spec().map_or(runtime.tenants.operator, |spec| spec.0.role.tenant());
    for action in event(&mut machine, moment) {
        match action {
            Action::Replace { key, old } => {
                let child = Child { supervisor: supervisor.clone(), key };
                let successor =
                    machine.spec(key).and_then(|spec| spawn::create_successor(runtime, old, &spec.0, child));
                machine.set_successor(key, successor);
            }
            Action::Start { key, address } => {
                let Some(spec) = machine.spec(key).map(|paid| &paid.0) else { continue };
                // The predecessor may have given the name up, and another actor may have taken it.
                let named =
                    spec.name.iter().try_for_each(|name| Naming::pass_on(runtime.delivery(), name, address, address));
                if let Err(failure) = named.and_then(|()| spawn::give_arguments(runtime, address, &spec.init)) {
                    runtime.local().kill(address, Reason::Failed.because(failure.text()));
                }
            }
            Action::WakeAt { address, at } => runtime.local().set_deadline(address, Deadline::Restart, at),
            Action::Kill(address, exit) => runtime.local().kill(address, exit),
            Action::GiveUp { cause, is_critical } => {
                runtime.log().line(Level::Error, tenant.speaker(), format_args!("a supervisor gives up: {cause}"));
                if is_critical && tenant.is_operator() {
                    runtime.stop.request(Some(format!("a critical supervisor gave up: {cause}")));
                }
            }
        }
    }
}
