//! An actor's part in a switch, on its worker.

use std::sync::Arc;

use super::{Kept, Mode, Round, Step, Switch};
use crate::actor::address::Address;
use crate::actor::failure::{Exit, Failure, Status};
use crate::application::Tenant;
use crate::lifecycle::{Phase, SavedState};
use crate::runtime::context::Context;
use crate::runtime::{Runtime, trial, upgrade};
use crate::sandbox::Instance;

/// What an order or a switch wants of an actor.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Nothing,
    HoldMail,
    Save,
}

/// What has come of a saved state.
pub enum Verdict {
    /// The actor's context is in this instance now.
    Upgraded(Box<Instance<Context>>),
    /// The old code goes on, and may hibernate again.
    Unchanged { was_hibernated: bool },
}

fn switch_of(context: &Context) -> Option<Arc<Switch>> {
    context.runtime.switches.find(context.owner.role.tenant())
}

pub fn review(context: &Context, is_hibernated: bool) -> Wanted {
    let Some(switch) = switch_of(context) else { return Wanted::Nothing };
    let (mut round, address) = (switch.round.lock(), context.address());
    let has_begun = round.has_begun;
    let phase = context.lifecycle.phase();
    let Some(member) = round.members.get_mut(&address) else { return Wanted::Nothing };
    match member.step {
        // The actor has got the new code at its start, or will.
        Step::Enlisted if phase == Phase::Unborn || Arc::ptr_eq(member.role.code(), context.owner.role.code()) => {
            round.remove(address);
            switch.changed.notify_one();
            Wanted::Nothing
        }
        _ if !matches!(phase, Phase::Running | Phase::Upgrading) => Wanted::Nothing,
        Step::Enlisted if has_begun => {
            (member.step, member.was_hibernated) = (Step::Saving, is_hibernated);
            Wanted::Save
        }
        Step::Saving => Wanted::Save,
        Step::Enlisted | Step::Held => {
            round.waiting.insert(address);
            Wanted::HoldMail
        }
        Step::Resuming => Wanted::Nothing,
    }
}

pub fn is_member(context: &Context) -> bool {
    switch_of(context).is_some_and(|switch| switch.round.lock().members.contains_key(&context.address()))
}

/// The old code has saved its state, or refused to.
pub fn try_new_code(context: &mut Context, state: SavedState) -> Verdict {
    let Some(switch) = switch_of(context) else { return Verdict::Unchanged { was_hibernated: false } };
    let address = context.address();
    let saving = |round: &Round| {
        round
            .members
            .get(&address)
            .filter(|member| member.step == Step::Saving)
            .map(|member| (member.role.clone(), member.kept.clone()))
    };
    let Some((role, kept)) = saving(&switch.round.lock()) else {
        return Verdict::Unchanged { was_hibernated: false };
    };
    let is_untouched = kept.as_ref().is_some_and(|kept| kept.envelopes == context.meters().messages.get());
    let mut tried = match state {
        Ok(state) if !is_untouched => upgrade::take_state(context, &role, &state).map(|new| (new, Arc::new(state))),
        other => Err(other.err().unwrap_or_else(|| Status::INVALID.because("it has its old state"))),
    };
    if let (Err(_), Some(Kept { state, .. })) = (&tried, kept) {
        tried = trial::in_turn(context, &role, "the old code", |old| old.take_state(&state)).map(|old| (old, state));
    }

    let mut round = switch.round.lock();
    if saving(&round).is_none_or(|(now, _)| !Arc::ptr_eq(&now, &role)) {
        return Verdict::Unchanged { was_hibernated: false };
    }
    let is_rehearsal = round.mode == Mode::Rehearsal;
    match (tried, round.members.get_mut(&address)) {
        (Ok((new, state)), Some(member)) if !is_rehearsal => {
            (member.step, member.kept) =
                (Step::Resuming, Some(Kept { role: context.owner.role.clone(), state, envelopes: 0 }));
            drop(round);
            Verdict::Upgraded(upgrade::change_code(context, role, None, new))
        }
        (tried, _) => {
            let was_hibernated = conclude(&mut round, address, tried.as_ref().err().cloned());
            drop(round);
            tried.into_iter().for_each(|(rehearsed, _)| rehearsed.retire());
            switch.changed.notify_one();
            Verdict::Unchanged { was_hibernated }
        }
    }
}

/// Returns whether the actor was hibernated.
fn conclude(round: &mut Round, address: Address, failure: Option<Failure>) -> bool {
    round.upgraded += usize::from(failure.is_none());
    round.failures.extend(failure.map(|failure| (address, failure)));
    round.remove(address).is_some_and(|member| member.was_hibernated)
}

/// The actor has started or resumed. Returns whether it may hibernate again.
pub fn note_start(context: &Context) -> bool {
    let Some(switch) = switch_of(context) else { return false };
    let (mut round, address) = (switch.round.lock(), context.address());
    let is_held = round.is_on_probation && round.mode == Mode::Undoable;
    let Some(member) = round.members.get_mut(&address).filter(|member| member.step == Step::Resuming) else {
        return false;
    };
    switch.changed.notify_one();
    if !is_held {
        return conclude(&mut round, address, None);
    }
    member.step = Step::Held;
    member.kept.iter_mut().for_each(|kept| kept.envelopes = context.meters().messages.get());
    let was_hibernated = member.was_hibernated;
    (round.unfinished, round.upgraded) = (round.unfinished - 1, round.upgraded + 1);
    was_hibernated
}

/// The guest has ended. If the new code's `resume` has failed, this returns an instance of the old code, which has the
/// actor's context.
pub fn fall_back(context: &mut Context, exit: &Exit) -> Option<Box<Instance<Context>>> {
    let (runtime, address, switch) = (context.runtime, context.address(), switch_of(context)?);
    let resuming =
        |round: &Round| round.members.get(&address).filter(|member| member.step == Step::Resuming)?.kept.clone();
    let Kept { role, state, .. } = resuming(&switch.round.lock())?;
    if !exit.reason.is_failure() || runtime.registry().slot(address).mailbox.pending_kill().is_some() {
        return None;
    }
    let old = trial::in_turn(context, &role, "the old code", |old| old.take_state(&state));
    let old = old.ok().map(|old| upgrade::change_code(context, role, None, old));
    let failure = Status::FAILED.because(format!("the new code's `resume` {exit}"));
    let mut round = switch.round.lock();
    if resuming(&round).is_some() {
        conclude(&mut round, address, Some(failure));
    }
    switch.changed.notify_one();
    old
}

/// The actor has ended, and its mailbox is closed.
#[inline]
pub fn note_end(runtime: &Runtime, tenant: &Tenant, address: Address) {
    if let Some(switch) = runtime.switches.find(tenant).filter(|switch| switch.round.lock().remove(address).is_some()) {
        switch.changed.notify_one();
    }
}
