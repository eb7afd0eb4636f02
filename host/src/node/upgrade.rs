//! One actor's change of code, on its worker.
//!
//! The old code saves its state, and a new instance takes that under a context of its own, which can
//! do next to nothing. Only then do the two instances swap contexts. So a failure leaves all as it was.
//!
//! Whoever takes the order out of the actor's ties decides how it ends: the actor, or at the deadline
//! the thread that gave it.

use std::mem;
use std::sync::Arc;

use super::Node;
use super::context::{Context, Phase};
use super::family::Role;
use super::naming::OnLoss;
use super::slot::Slot;
use super::turn::{Actor, Remains};
use crate::actor::address::Address;
use crate::actor::budget::Charge;
use crate::actor::envelope::Ticket;
use crate::actor::failure::{Exit, Failure, Status};
use crate::actor::limits::{Count, Limits};
use crate::sandbox::Instance;
use crate::sandbox::host::{Outcome, Upgrades};

#[derive(Clone)]
pub struct Order {
    /// The actor's own, with the new code.
    pub role: Arc<Role>,
    pub ticket: Ticket,
}

#[cold]
fn on_trial() -> Failure {
    Status::INVALID.because("`restore` can have no effect outside the actor")
}

impl Node {
    pub(super) fn upgrade_for(&self, address: Address) -> Option<Order> {
        self.with_ties(address, |ties| ties.more.as_ref()?.upgrade.clone())?
    }

    /// Returns false if another has taken it first.
    pub(super) fn take_upgrade(&self, address: Address, ticket: Ticket) -> bool {
        self.with_ties(address, |ties| ties.more().upgrade.take_if(|order| order.ticket == ticket)).flatten().is_some()
    }

    /// Has the actor look at its ties, ahead of its mail.
    pub(super) fn review_upgrade(&self, address: Address) {
        _ = self.slot(address).mailbox.review_upgrade(address).map(|woken| self.wake(woken));
    }
}

impl Context {
    /// Fails in the new code's `restore`, which is the only callback of an actor that is unborn.
    #[inline(always)]
    pub(super) fn check_not_on_trial(&self) -> Outcome {
        if self.phase == Phase::Unborn { Err(on_trial()) } else { Ok(()) }
    }

    /// Returns whether to call `save`. An actor that is starting looks again once it has started.
    pub(super) fn review_upgrade(&mut self) -> bool {
        let is_ordered = self.node.upgrade_for(self.address).is_some();
        let is_due = is_ordered && matches!(self.phase, Phase::Started | Phase::Upgrading);
        if is_due || self.phase == Phase::Upgrading {
            self.enter_phase(if is_due { Phase::Upgrading } else { Phase::Started });
        }
        is_due
    }

    fn enter_phase(&mut self, phase: Phase) {
        self.phase = phase;
        self.show_phase();
    }

    /// Has the old code check that the state reads back as it was, and then has the new code take it.
    fn try_out(&mut self, role: &Role, state: &[u8]) -> Outcome<Box<Instance<Self>>> {
        if self.role.blueprint.module.has_verify() {
            self.run_trial(&self.role.clone(), "the check of the saved state", |old| old.verify_state(state))?;
        }
        self.run_trial(role, "the new code", |new| new.take_state(state))
    }

    /// Runs `work` in a new instance of `role`'s module, which can have no effect on anything else.
    fn run_trial(
        &mut self,
        role: &Role,
        subject: &str,
        work: impl FnOnce(&mut Instance<Self>) -> Result<(), Exit>,
    ) -> Outcome<Box<Instance<Self>>> {
        let (module, none) = (&role.blueprint.module, Count(0));
        let limits = Limits { open_calls: none, timers: none, watches: none, sockets: none, ..role.limits.clone() };
        let charge = Charge::new(&role.family.memory, module.instance_bytes())?;
        let mut context = Self::new(&self.node, role.with(module, limits), self.address, charge);
        // The trial can be preempted from the moment that its instance is being made, and needs the worker for that.
        mem::swap(&mut context.seat, &mut self.seat);
        let mut trial = Instance::new(module, context).and_then(|mut trial| {
            let outcome = work(&mut trial);
            trial.host().end_callback();
            match outcome {
                Ok(()) => Ok(trial),
                Err(exit) => Err(Box::new((trial.into_host(), exit))),
            }
        });
        mem::swap(&mut trial.as_mut().map_or_else(|dead| &mut dead.0, |trial| trial.host()).seat, &mut self.seat);
        trial.map_err(|dead| Status::FAILED.because(format!("{subject} {}", dead.1)))
    }

    /// Makes this the context of the instance that `trial` was made for.
    fn move_on(&mut self, role: Arc<Role>, trial: &mut Self) {
        let dropped = Status::REPLY_DROPPED.because("the callee was upgraded before it answered");
        self.cancel_all().into_iter().for_each(|ticket| self.node.fail(ticket, self.address, &dropped));
        self.charge.shrink(self.instance_bytes());
        self.charge.absorb(&mut trial.charge);
        (self.memory, self.table_elements, self.holding) = (trial.memory, trial.table_elements, false);
        self.is_finishing = false;
        if mem::take(&mut self.is_listed) {
            self.node.unlist(self.address);
        }
        if let Some(ward) = self.node.ward(self.address) {
            ward.recast(role.clone());
        }
        self.node.with_ties(self.address, |ties| {
            ties.role = role.clone();
            ties.more().on_loss.retain(|_, action| *action == OnLoss::End);
        });
        self.role = role;
        self.enter_phase(Phase::Starting);
    }
}

impl Actor {
    /// The callback that has just returned has saved the state, or refused to.
    #[cold]
    pub(super) fn conclude_upgrade(
        mut self,
        saved: Outcome<Vec<u8>>,
        node: &Node,
        slot: &Slot,
    ) -> Result<Self, Remains> {
        let context = self.context();
        let address = context.address;
        context.enter_phase(Phase::Started);
        let Some(Order { role, ticket }) = node.upgrade_for(address) else { return Ok(self) };
        let trial = saved.and_then(|state| context.try_out(&role, &state));
        slot.meters.memory.set(context.memory as u64);
        context.show_phase();
        if !node.take_upgrade(address, ticket) {
            return Ok(self);
        }
        let Ok(mut new) = trial.inspect_err(|failure| node.fail(ticket, address, failure)) else { return Ok(self) };
        context.move_on(role, new.host());
        slot.meters.memory.set(context.memory as u64);
        context.starter = Some(ticket);
        mem::swap(context, new.host());
        drop(self);
        new.begin_turn();
        Self::Awake(new).enter(node, slot, Instance::resume)
    }
}

impl Upgrades for Context {
    fn saved(&mut self, state: Result<&[u8], &str>) -> Outcome {
        if self.phase != Phase::Upgrading || self.saved.is_some() {
            return Err(Status::INVALID.because("no upgrade waits for this"));
        }
        let refusal = |cause| Status::FAILED.because(format!("the old code cannot save its state: {cause}"));
        self.saved = Some(Box::new(state.map(Vec::from).map_err(refusal)));
        Ok(())
    }
}
