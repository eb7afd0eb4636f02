//! Idle actors give up their instances, and get new ones with their next envelopes. `awake.rs` says which, and when.
//!
//! To hibernate an actor, a thread takes its run token, as a worker does. So mail that comes meanwhile is seen when the
//! token is parked again.

use super::token::{NoInstance, RunToken};
use crate::clock::{self, SECOND};

/// An actor with more state than this would save little by hibernating, and be slow to wake.
const MAX_SNAPSHOT_BYTES: usize = 32 << 20;

/// Each look at such an actor is dear. So the next is no sooner than this, and only after the actor has run again.
const PAUSE_AFTER_TOO_LARGE: u64 = 10 * SECOND;

/// An actor whose memory has grown by more than this does not hibernate early.
const MAX_GROWTH_OF_A_NEWCOMER: usize = 1 << 20;

/// What came of the last try to hibernate an actor.
#[derive(Clone, Copy)]
pub(super) enum LastTry {
    None,
    /// It hibernated, with this serial number of the awake list's.
    Hibernated(u32),
    /// It was too large, and is left alone until this second of the clock.
    TooLarge(u32),
}

/// A callback has returned. If it was the first in its instance, this puts the actor in the awake list, or with
/// `hibernate_after = "0s"` hibernates it again.
pub(super) fn note_callback(mut token: RunToken) -> RunToken {
    let context = token.context();
    if std::mem::replace(&mut context.is_listed, true) || !context.owner.role.code().can_hibernate() {
        return token;
    }
    let (serial, not_before) = match context.last_try {
        LastTry::None => (None, 0),
        LastTry::Hibernated(serial) => (Some(serial), 0),
        LastTry::TooLarge(second) => (None, u64::from(second) * SECOND),
    };
    // The time is that of the callback, since this thread may have been held up after it answered the starter.
    let (list, last_ran) = (&context.runtime.awake, context.meters().last_ran.get());
    list.add(context.runtime, list.segment(serial), context.address(), last_ran.max(not_before));
    if list.hibernate_after == 0 && not_before <= last_ran { hibernate(token) } else { token }
}

pub(super) fn is_large(token: &mut RunToken) -> bool {
    let context = token.context();
    context.footprint.memory > context.owner.role.code().initial_memory() + MAX_GROWTH_OF_A_NEWCOMER
}

#[cold]
pub(super) fn hibernate(token: RunToken) -> RunToken {
    let RunToken::Awake(mut instance) = token else { return token };
    let context = instance.host();
    let list = &context.runtime.awake;
    list.remove(context.address(), context.meters());
    context.is_listed = false;
    match instance.hibernate(MAX_SNAPSHOT_BYTES) {
        Ok((mut context, snapshot)) => {
            context.resources.shrink(&mut context.owner.charge);
            context.last_try = LastTry::Hibernated(list.next_serial());
            RunToken::asleep(context, NoInstance::Hibernated(snapshot))
        }
        Err(mut instance) => {
            instance.host().last_try = LastTry::TooLarge(((clock::now() + PAUSE_AFTER_TOO_LARGE) / SECOND) as u32);
            RunToken::Awake(instance)
        }
    }
}
