//! One actor's change of code, on its worker.
//!
//! The old code saves its state. A new instance takes that state on trial, under a context of its own whose outbox is
//! closed. Only if that works do the two instances swap contexts, so a failure leaves all as it was.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::context::Context;
use super::{Runtime, renewal, trial};
use crate::actor::address::{Address, Target};
use crate::actor::envelope::{Payload, Ticket, format};
use crate::actor::failure::{Failure, Outcome, Status};
use crate::application::Role;
use crate::lifecycle::SavedState;
use crate::registry::State;
use crate::sandbox::Instance;

/// The part of an upgrade that has run out of time.
#[derive(Clone, Copy)]
pub enum Overdue {
    /// The old code goes on.
    Takeover,
    Resume,
}

impl Overdue {
    pub fn failure(self, timeout: Duration) -> Failure {
        let what = match self {
            Self::Takeover => "its handlers, or the new code's `restore`,",
            Self::Resume => "it has the new code, but `resume`",
        };
        let timeout = humantime::format_duration(timeout);
        Status::TIMED_OUT.because(format!("{what} did not end within {timeout}: see --timeout"))
    }
}

/// What the actor's saved state is for.
#[derive(Clone)]
pub enum Goal {
    /// The actor's own role, with the new code.
    Upgrade(Arc<Role>),
    /// The answer has the state, and the actor goes on.
    Show,
    /// The answer has the state, and the actor holds its mail until the order is withdrawn.
    HandOver,
    /// The state has been handed over.
    Hold,
}

#[derive(Clone)]
pub struct UpgradeOrder {
    pub goal: Goal,
    /// Who is told how the upgrade has ended.
    pub ticket: Ticket,
}

/// The upgrades that are under way. Whoever takes an order out decides how it ends: the actor, its reaper, or at the
/// deadline the thread that placed it.
#[derive(Default)]
pub struct UpgradeOrders {
    orders: Mutex<FxHashMap<Address, UpgradeOrder>>,
    /// The number of orders, so that starts and deaths need not take the lock while there are none.
    len: AtomicUsize,
}

impl UpgradeOrders {
    pub fn place(&self, runtime: &Runtime, address: Address, order: UpgradeOrder) -> Outcome {
        let ticket = order.ticket;
        self.change(|orders| {
            if orders.contains_key(&address) {
                return Err(Status::INVALID.because("another upgrade is under way"));
            }
            orders.insert(address, order);
            Ok(())
        })?;
        // If the actor's mailbox is still open, its reaper is yet to look for an order.
        if !notify(runtime, address) && self.take(address, ticket) {
            return Err(Failure::no_such_actor(Target::Address(address)));
        }
        Ok(())
    }

    /// Gives an upgrade up, and lets the actor's mail flow again. Returns false if it is too late for that.
    pub fn withdraw(&self, runtime: &Runtime, address: Address, ticket: Ticket) -> bool {
        let is_withdrawn = self.take(address, ticket);
        if is_withdrawn {
            notify(runtime, address);
        }
        is_withdrawn
    }

    pub(super) fn get(&self, address: Address) -> Option<UpgradeOrder> {
        if self.len.load(Relaxed) == 0 { None } else { self.orders.lock().get(&address).cloned() }
    }

    pub(super) fn remove(&self, address: Address) -> Option<UpgradeOrder> {
        self.get(address).filter(|order| self.take(address, order.ticket))
    }

    /// Returns false if another has taken the order first.
    fn take(&self, address: Address, ticket: Ticket) -> bool {
        self.change(|orders| {
            orders.get(&address).is_some_and(|order| order.ticket == ticket).then(|| orders.remove(&address))
        })
        .is_some()
    }

    fn change<R>(&self, change: impl FnOnce(&mut FxHashMap<Address, UpgradeOrder>) -> R) -> R {
        let mut orders = self.orders.lock();
        let result = change(&mut orders);
        self.len.store(orders.len(), Relaxed);
        result
    }
}

/// Has an actor look for an order, ahead of its mail. Returns false if it has ended.
pub(super) fn notify(runtime: &Runtime, address: Address) -> bool {
    runtime.registry().slot(address).mailbox.notify_upgrade(address).map(|woken| runtime.local().wake(woken)).is_ok()
}

/// The old code has saved its state, or refused to. Returns the new code's instance if that has taken the state. The actor's
/// context is then in the new instance, and `context` is only the trial's.
#[cold]
pub(super) fn try_new_code(
    context: &mut Context,
    order: UpgradeOrder,
    state: SavedState,
) -> Option<Box<Instance<Context>>> {
    let (runtime, address, UpgradeOrder { goal, ticket }) = (context.runtime, context.address(), order);
    let fail = |failure: &Failure| runtime.delivery().fail(ticket, address, failure);
    let is_wanted = match goal {
        Goal::Upgrade(role) => {
            let trial = state.and_then(|state| take_state(context, &role, &state));
            let new = runtime.upgrades.take(address, ticket).then_some(trial)?.inspect_err(fail).ok()?;
            return Some(change_code(context, role, Some(ticket), new));
        }
        Goal::Hold => false,
        Goal::HandOver if state.is_ok() => runtime.upgrades.change(|orders| {
            orders
                .get_mut(&address)
                .filter(|order| order.ticket == ticket)
                .map(|order| order.goal = Goal::Hold)
                .is_some()
        }),
        Goal::Show | Goal::HandOver => runtime.upgrades.take(address, ticket),
    };
    let state = is_wanted.then_some(state)?.inspect_err(fail).ok()?;
    context.follow(runtime.delivery().reply(ticket, address, Payload { format: format::RAW, body: &state }));
    None
}

/// Has the old code check that the state reads back as it was, and then has the new code take it.
pub(super) fn take_state(context: &mut Context, new_role: &Arc<Role>, state: &[u8]) -> Outcome<Box<Instance<Context>>> {
    let old_role = context.owner.role.clone();
    if old_role.code().has_verify() {
        context.meters().show(State::Upgrading);
        trial::in_turn(context, &old_role, "the check of the saved state", |old| old.verify_state(state))?.retire();
    }
    context.meters().show(State::Upgrading);
    trial::in_turn(context, new_role, "the new code", |new| new.take_state(state))
}

/// Moves the actor into `new`, which has taken its state on trial. `starter` is told once its `resume` is complete.
pub(super) fn change_code(
    context: &mut Context,
    role: Arc<Role>,
    starter: Option<Ticket>,
    mut new: Box<Instance<Context>>,
) -> Box<Instance<Context>> {
    leave_old_code(context, role, starter, new.host());
    mem::swap(context, new.host());
    new.begin_turn();
    new
}

/// Makes `context` fit for the instance that `trial` was made for.
fn leave_old_code(context: &mut Context, role: Arc<Role>, starter: Option<Ticket>, trial: &mut Context) {
    let (runtime, address, meters) = (context.runtime, context.address(), context.meters());
    let dropped = Status::REPLY_DROPPED.because("the callee was upgraded before it answered");
    for caller in context.resources.cancel(&mut context.owner) {
        runtime.delivery().fail(caller, address, &dropped);
    }
    context.owner.charge.shrink(context.instance_bytes());
    context.owner.charge.absorb(&mut trial.owner.charge);
    context.footprint = trial.footprint;
    meters.memory.set(context.footprint.memory as u64);
    if mem::take(&mut context.is_listed) {
        runtime.awake.remove(address, meters);
    }
    renewal::set_role(context, role);
    context.lifecycle.resume(starter);
    context.show_phase();
}
