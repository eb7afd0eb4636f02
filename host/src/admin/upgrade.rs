//! Orders the upgrade of one actor, and waits for it. `runtime/upgrade.rs` has the actor's side.

use std::sync::Arc;
use std::time::Duration;

use super::operator::Operator;
use crate::actor::address::{Address, Target};
use crate::actor::failure::{Failure, Outcome, Status};
use crate::runtime::{Goal, Overdue, Runtime, UpgradeOrder};
use crate::sandbox::Module;

pub fn check_can_cross(old: &Module, new: &Module) -> Outcome {
    if !old.has_save() {
        Err(Status::INVALID.because("its code cannot be upgraded: it has no `impl Upgrade`, or export `save`"))
    } else if !new.has_restore() {
        Err(Status::INVALID.because("the new code has no `impl Upgrade`, or export `restore`"))
    } else {
        Ok(())
    }
}

/// The actor and its successors keep the code until a release changes that of their module.
pub fn upgrade(runtime: &'static Runtime, address: Address, code: &Arc<Module>, timeout: Duration) -> Outcome {
    let found = runtime.registry().read(address, |actor| (actor.role.clone(), actor.is_founder()));
    let (old, is_founder) = found.ok_or_else(|| Failure::no_such_actor(Target::Address(address)))?;
    check_can_cross(old.code(), code)?;
    let current =
        old.tenant().application().module_of_actor(&old.module.name, old.family.entry().filter(|_| is_founder));
    let role = old.with_module(old.module.pinned_to(code, &current.as_ref().unwrap_or(&old.module).code));
    let (operator, waiter) = (Operator::new(runtime), runtime.delivery().waiters.add());
    runtime.upgrades.place(runtime, address, UpgradeOrder { goal: Goal::Upgrade(role), ticket: waiter.ticket })?;

    let answer = operator.wait(&waiter, timeout);
    if answer.is_none() && runtime.upgrades.withdraw(runtime, address, waiter.ticket) {
        return Err(Overdue::Takeover.failure(timeout));
    }
    let answer = answer.or_else(|| operator.wait(&waiter, timeout));
    answer.ok_or_else(|| Overdue::Resume.failure(timeout))?.map(drop)
}
