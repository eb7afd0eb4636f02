//! The end of an actor. All that it held is freed before anyone is told, so whoever learns of the
//! death can take its name and its room at once.

use std::sync::atomic::Ordering::Relaxed;

use super::Node;
use super::context::{Context, Phase};
use crate::actor::address::Address;
use crate::actor::calls::Purpose;
use crate::actor::envelope::{Envelope, Kind, Ticket};
use crate::actor::failure::{Exit, Failure, Reason, Status};
use crate::clock;
use crate::log::{Allowed, Level, Speaker};

const OBITUARIES_A_SECOND: usize = 100;

impl Node {
    pub(super) fn bury(&self, context: Context, exit: &Exit) {
        let (address, ward) = (context.address, self.ward(context.address));
        self.log_death(address, exit);
        let _household = self.with_ties(address, |ties| ties.household(&context.node));
        let successor = ward.and_then(|ward| {
            // An actor that was to end anyway has not failed at its work, whatever went wrong on its way out.
            let was_ending = context.is_finishing || self.slot(address).mailbox.is_asked_to_stop();
            let reason = if was_ending && exit.reason.is_failure() { Reason::Stopped } else { exit.reason };
            ward.ended(address, reason, exit, &context.node)
        });
        // Mail that has waited for a restart goes on waiting if that fails.
        let heir = successor.filter(|_| matches!(context.phase, Phase::Unborn | Phase::Starting));
        self.clear_away(context, exit, heir);
    }

    fn log_death(&self, address: Address, exit: &Exit) {
        let level = match exit.reason {
            Reason::Killed | Reason::GroupEnded => Level::Info,
            Reason::Stopped if !exit.text.is_empty() => Level::Warn,
            reason if reason.is_failure() => Level::Error,
            _ => Level::Debug,
        };
        let backtrace = match exit.reason {
            Reason::Panicked | Reason::Trapped | Reason::Limit if !exit.backtrace.is_empty() => {
                format!("; backtrace: {}", exit.backtrace.join(" < "))
            }
            _ => String::new(),
        };
        if self.log.shows(level)
            && let Some((label, role)) =
                self.with_ties(address, |ties| (Speaker::About(ties.log_label()), ties.role.clone()))
        {
            match role.family.obituaries.lock().allow(clock::now(), OBITUARIES_A_SECOND) {
                Allowed::Yes => self.log.line(level, label, format_args!("{exit}{backtrace}")),
                Allowed::NoMore => self.log.line(Level::Warn, label, "too many deaths in this family to log them all"),
                Allowed::No => {}
            }
        }
    }

    /// For an actor that was refused after it got its address.
    pub(super) fn abort_birth(&self, context: Context, failure: &Failure) {
        self.clear_away(context, &Reason::Failed.because(failure.text()), None);
    }

    fn clear_away(&self, context: Context, exit: &Exit, heir: Option<Address>) {
        let address = context.address;
        let ties = self.slot(address).ties.lock().take().expect("an actor ends once");
        ties.role.blueprint.departed.lock().add_dead(context.meters(), exit.reason.is_failure());
        if self.stopping.load(Relaxed) {
            self.stop_tally.lock().note_death(address, || ties.label(), exit);
        }
        ties.names().iter().for_each(|name| self.free_name(name, address));
        let (mut queued, in_line) = self.slot(address).mailbox.close();
        if let Some(heir) = heir {
            self.slot(heir).mailbox.inherit(heir, &mut queued);
        }
        let starter = context.starter;
        let mut callers = self.release(context);
        self.unlink(ties.parent, address);
        self.report_death(address, ties.parent);
        self.directory.free(address);

        if let Some(starter) = starter {
            let refusal = ties.more.as_ref().and_then(|more| more.refusal.clone());
            self.fail(starter, address, &refusal.unwrap_or_else(|| Status::DIED.because(format!("`init` {exit}"))));
        }
        let requests = queued.iter().filter(|envelope| envelope.kind == Kind::Request);
        callers.extend(requests.chain(&in_line).map(Envelope::ticket));
        callers.extend(ties.more.as_ref().and_then(|more| more.upgrade.as_ref()).map(|order| order.ticket));
        let lost = queued.iter().filter(|envelope| envelope.kind == Kind::Message && !envelope.is_published).count();
        if !callers.is_empty() || lost > 0 {
            let failure = Status::DIED.because(format!("{} died: {exit}", ties.label()));
            callers.into_iter().for_each(|ticket| self.fail(ticket, address, &failure));
            if lost > 0 {
                self.count_dead_letters(lost as u64, &failure);
            }
        }

        let Some(more) = ties.more else { return };
        for key in [more.stop_deadline, more.restart_timer].into_iter().flatten() {
            self.timers.cancel(key);
        }
        for child in more.children {
            if self.is_local(child) {
                self.doom(child, Reason::ParentEnded.because(""))
            } else {
                self.disown(child, false)
            }
        }
        let notice = Envelope::new(Kind::Notice, address, 0, exit.reason as u32, exit.text.as_bytes());
        for Ticket { caller, call } in more.watchers {
            self.wake(self.answer(caller, Envelope { id: call, ..notice.clone() }));
        }
    }

    /// Frees what a context holds, and returns those who wait for it.
    fn release(&self, mut context: Context) -> Vec<Ticket> {
        if context.is_listed {
            self.unlist(context.address);
        } else if context.snapshot.is_some() {
            self.dormitory.hibernated.fetch_sub(1, Relaxed);
        }
        context.subscriptions().for_each(|topic| self.topics.remove(topic, context.address));
        let callers = context.cancel_all();
        if let Some(held) = context.sockets {
            held.release(context.address, self);
        }
        if let Some(lineage) = &context.lineage {
            lineage.end();
        }
        callers
    }
}

impl Context {
    /// Cancels all that its code waits for, and returns those who wait for its code.
    pub(super) fn cancel_all(&mut self) -> Vec<Ticket> {
        self.cancel_alarm();
        self.end_watches();
        self.forget_socket_waits();
        self.node.counters.timers.fetch_sub(self.timers.len(), Relaxed);
        for key in self.timers.drain(&mut self.charge).filter_map(|(_, timer)| timer.key()) {
            self.node.timers.cancel(key);
        }
        for (call, purpose) in self.calls.drain(&mut self.charge) {
            match purpose {
                Purpose::Room(at, place) => self.node.slot(at).mailbox.leave_line(at, place),
                _ => self.node.withdraw_call(self.ticket(call), purpose),
            };
        }
        self.owed.drain(&mut self.charge).map(|(_, ticket)| ticket).collect()
    }
}
