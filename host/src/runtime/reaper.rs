//! Clears a dead actor away. All that it held is freed before anyone is told, so whoever learns of the death can take its
//! name, its port and its share of a budget at once.

use std::sync::atomic::Ordering::Relaxed;

use super::context::Context;
use super::switch::member;
use super::{Runtime, restarts};
use crate::actor::address::Address;
use crate::actor::envelope::{Envelope, Kind, Ticket};
use crate::actor::failure::{Exit, Failure, Reason, Status};
use crate::actor::mailbox::Leftovers;
use crate::clock;
use crate::log::{Allowed, Level, Speaker};
use crate::registry::{Links, Metadata};
use crate::supervision::Subtree;

pub(super) fn reap(context: Context, exit: &Exit) {
    let (runtime, address) = (context.runtime, context.address());
    let _reaping = (!context.owner.role.module.is_durable).then(|| runtime.pause.begin_reaping());
    let ending = context.lifecycle.end(exit.reason, runtime.registry().slot(address).mailbox.is_asked_to_stop());
    if ending.completes_start {
        restarts::report_start(runtime, address);
        ending.starter.into_iter().for_each(|starter| runtime.delivery().succeed(starter, address));
    }
    if exit.reason.is_crash() {
        runtime.crashes.add(&context, exit);
    }
    log_death(&context, exit);
    let successor = restarts::report_end(runtime, address, ending.restart_reason, exit);
    let is_ordered = || runtime.registry().supervised_as(address).is_some_and(|child| child.order().is_some());
    let mut freed = free(context, exit, successor.filter(|_| ending.passes_mail_on || is_ordered()));
    if let Some(starter) = ending.starter.filter(|_| !ending.completes_start) {
        let refusal = freed.metadata.links.as_mut().and_then(|links| links.refusal.take());
        runtime.delivery().fail(starter, address, &refusal.unwrap_or_else(|| ending.start_failure(exit)));
    }
    tell_of_death(runtime, freed, exit);
}

/// For an actor that was refused after it had got its address. Its spawner has the failure already.
pub(super) fn abort_spawn(context: Context, failure: &Failure) {
    let (runtime, exit) = (context.runtime, Reason::Failed.because(failure.text()));
    tell_of_death(runtime, free(context, &exit, None), &exit);
}

/// What is left to do once an actor holds nothing any more.
struct Freed {
    metadata: Metadata,
    /// Those who wait for an answer from the actor.
    callers: Vec<Ticket>,
    /// How many messages it never handled.
    lost_messages: usize,
}

/// `heir` takes over the mail that is queued, as far as that fits.
fn free(mut context: Context, exit: &Exit, heir: Option<Address>) -> Freed {
    let (runtime, address) = (context.runtime, context.address());
    let (registry, meters) = (runtime.registry(), context.meters());
    let mut callers = context.resources.release(&mut context.owner);
    if context.is_listed {
        runtime.awake.remove(address, meters);
    }
    context.kin.lineage.iter().for_each(|lineage| lineage.end());
    drop(context);

    let metadata = registry.remove(address);
    metadata.role.module.meters.dead.lock().add_dead(
        meters.messages.get(),
        meters.busy_time.get(),
        exit.reason.is_failure(),
    );
    runtime.stop.note_death(&metadata, exit);
    if meters.is_traced.load(Relaxed) {
        runtime.tracers.cut_off(address);
    }
    let Leftovers { mut queued, in_line } = registry.slot(address).mailbox.close();
    if let Some(heir) = heir {
        registry.slot(heir).mailbox.inherit(heir, &mut queued);
    }
    callers.extend(queued.iter().filter(|envelope| envelope.kind == Kind::Request).map(Envelope::ticket));
    callers.extend(in_line.into_iter().map(|(waiting, _)| waiting.ticket()));
    callers.extend(runtime.upgrades.remove(address).map(|order| order.ticket));
    member::note_end(runtime, metadata.role.tenant(), address);
    runtime.delivery().commands().report_end(metadata.parent, address);
    registry.free(&metadata);
    let lost_messages =
        queued.iter().filter(|envelope| envelope.kind == Kind::Message && !envelope.is_published).count();
    Freed { metadata, callers, lost_messages }
}

fn tell_of_death(runtime: &'static Runtime, Freed { metadata, callers, lost_messages }: Freed, exit: &Exit) {
    let (address, delivery) = (metadata.address, runtime.delivery());
    if !callers.is_empty() || lost_messages > 0 {
        let failure = Status::DIED.because(format!("{} died: {exit}", metadata.label()));
        callers.into_iter().for_each(|ticket| delivery.fail(ticket, address, &failure));
        if lost_messages > 0 {
            delivery.local.count_dead_letters(lost_messages as u64, &failure);
        }
    }
    if let Some(links) = metadata.links {
        let Links { deadlines, children, watchers, .. } = *links;
        deadlines.into_iter().flatten().for_each(|key| _ = delivery.local.timers.cancel(key));
        children.into_iter().for_each(|child| delivery.commands().end_child(child));
        let notice = Envelope::notice(address, Default::default(), exit);
        for Ticket { caller, call } in watchers {
            delivery.local.wake(delivery.answer(caller, Envelope { id: call.0, ..notice.clone() }));
        }
    }
    for (child, head) in Subtree::leave(metadata.subtree) {
        restarts::report_subtree_gone(runtime, child, head);
    }
}

fn log_death(context: &Context, exit: &Exit) {
    let level = match exit.reason {
        Reason::Killed | Reason::GroupEnded => Level::Info,
        Reason::CutOff => Level::Warn,
        reason if reason.is_failure() => Level::Error,
        _ => Level::Debug,
    };
    let log = context.runtime.log();
    if !log.shows(level) {
        return;
    }
    let backtrace = match exit.reason {
        Reason::Panicked | Reason::Trapped | Reason::Limit if !exit.backtrace.is_empty() => {
            format!("; backtrace: {}", exit.backtrace.join(" < "))
        }
        _ => String::new(),
    };
    let speaker = Speaker::About(context.log_label());
    match context.owner.role.family.allow_death_line(clock::now()) {
        Allowed::Yes => log.line(level, speaker, format_args!("{exit}{backtrace}")),
        Allowed::NoMore => log.line(Level::Warn, speaker, "too many deaths in this family to log them all"),
        Allowed::No => {}
    }
}
