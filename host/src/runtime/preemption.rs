//! Callbacks that run long. At each tick of the watchdog, such a callback can be killed, meet its time limit, or give its
//! worker to others and keep only its thread.
//!
//! A family can keep only `family_threads` threads in that way. While it has them all, its other members are throttled.

use super::context::Context;
use super::token::RunToken;
use crate::actor::failure::{Exit, Failure, Reason};
use crate::clock;
use crate::registry::State;

/// How long the current callback has run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pace {
    Brief,
    /// The callback has met one tick, when its thread had used this much processor time.
    Ticked(u64),
    /// It has met another, so it has run for a whole slice.
    Long(u64),
}

impl Pace {
    /// The time so far counts toward no limit.
    pub fn restart_clock(&mut self) {
        if let Self::Ticked(began) | Self::Long(began) = self {
            *began = clock::thread_time();
        }
    }
}

/// Handles a tick during a callback. Only processor time counts toward the limit, so waiting for a worker costs an actor
/// nothing.
pub(super) fn tick(context: &mut Context) -> Result<(), Exit> {
    let runtime = context.runtime;
    let scheduler = &runtime.local().scheduler;
    (context.is_yielding, context.is_busy) = (true, true);
    context.worker.time_this_turn();
    scheduler.release_next(&mut context.worker);
    let used = clock::thread_time();
    let (Pace::Ticked(began) | Pace::Long(began)) = context.pace else {
        context.pace = Pace::Ticked(used);
        return check_for_kill(context);
    };
    let role = &context.owner.role;
    if used - began > role.limits.time.0 {
        let limit = Failure::limit("time", role.limits.time);
        return Err(Reason::Limit.because(format!("one callback ran for too long: {limit}")));
    }
    if !context.is_actor() {
        return Ok(());
    }
    if context.pace == Pace::Ticked(began) {
        context.pace = Pace::Long(began);
        role.family.begin_long_callback();
        context.meters().show(State::RunningLong);
    }
    check_for_kill(context)?;
    context.book_time();
    let (share, id) = (&context.owner.role.tenant().share, context.address().0);
    scheduler.step_aside(runtime, &mut context.worker, share, id);
    check_for_kill(context)
}

fn check_for_kill(context: &Context) -> Result<(), Exit> {
    let slot = context.is_actor().then(|| context.runtime.registry().slot(context.address()));
    slot.and_then(|slot| slot.mailbox.pending_kill()).map_or(Ok(()), |exit| Err(*exit))
}

#[inline]
pub(super) fn end_callback(context: &mut Context) {
    #[cold]
    fn end_long_callback(context: &Context) {
        context.show_phase();
        context.runtime.local().end_long_callback(&context.owner.role.family);
    }
    if let Pace::Long(_) = std::mem::replace(&mut context.pace, Pace::Brief) {
        end_long_callback(context);
    }
}

/// Returns whether the turn must end after the callback that has just returned.
#[inline(always)]
pub(super) fn must_yield(token: &mut RunToken) -> bool {
    /// Ticks are samples of the processor's time, so one that finds an actor running stands for a slice of its work. That is
    /// many times what it costs to give the actor a guarded memory.
    #[cold]
    #[inline(never)]
    fn promote_if_busy(token: &mut RunToken) {
        let context = token.context();
        let is_busy = context.is_busy && context.lifecycle.is_steady();
        if let (RunToken::Awake(instance), true) = (&mut *token, is_busy) {
            instance.promote();
        }
        let context = token.context();
        (context.is_yielding, context.is_busy) = (false, false);
    }
    let is_yielding = token.context().is_yielding;
    if is_yielding {
        promote_if_busy(token);
    }
    is_yielding
}
