//! Acts on the actors of this node by their addresses, and schedules those that this wakes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::throttle::Throttle;
use crate::actor::address::{Address, Target};
use crate::actor::budget::Charge;
use crate::actor::envelope::{Envelope, Kind, Mark};
use crate::actor::failure::{Exit, Failure, Status};
use crate::actor::mailbox::{Refusal, Woken};
use crate::actor::table::id;
use crate::application::{Family, Role};
use crate::clock;
use crate::log::{Allowed, Level, Log, Rate, Speaker};
use crate::net::SocketId;
use crate::registry::{Deadline, Registry};
use crate::sampling;
use crate::scheduler::Scheduler;
use crate::timer::Timers;

id! {
    /// An actor's own number for one of its timers.
    TimerId
}

/// What an entry of the timer wheel is for.
pub enum Due {
    /// A guest's timer.
    Timer(Address, TimerId),
    /// One of this actor's calls may have reached its deadline.
    Alarm(Address),
    Deadline(Address, Deadline),
    Socket(SocketId),
    /// A durable actor's wait is over.
    Durable(Address),
    /// Some durable actors may have been idle for long enough.
    Eviction,
    /// Some keys may have moved to other nodes.
    Rebalance,
    /// A service has spent half of its `stop_timeout`, and tenants' mail was ahead of its stop.
    ShutOut(Address),
}

pub struct Local<T> {
    pub registry: Registry<T>,
    pub scheduler: Scheduler<T>,
    pub timers: Timers<Due>,
    pub log: Log,
    throttle: Throttle<T>,
    losses: CachePadded<Losses>,
}

/// Why mail is refused, as the metrics call it. The last stands for all other causes too.
const REFUSALS: [(Status, &str); 5] = [
    (Status::NO_SUCH_ACTOR, "no_such_actor"),
    (Status::MAILBOX_FULL, "mailbox_full"),
    (Status::LIMIT, "limit"),
    (Status::NODE_DOWN, "node_down"),
    (Status::UNAVAILABLE, "other"),
];

/// Counts what has reached nobody.
#[derive(Default)]
struct Losses {
    dead_letters: AtomicU64,
    discarded_replies: AtomicU64,
    refused: [AtomicU64; REFUSALS.len()],
    log_rate: Mutex<Rate>,
}

impl<T> Local<T> {
    pub fn new(registry: Registry<T>, scheduler: Scheduler<T>, log: Log) -> Self {
        let (timers, throttle, losses) = Default::default();
        Self { registry, scheduler, timers, log, throttle, losses }
    }

    #[inline(always)]
    pub fn post(&self, to: Address, envelope: impl FnOnce() -> Envelope) -> Result<Woken<T>, Refusal> {
        self.registry.get(to).ok_or(Refusal::Closed)?.mailbox.post(to, envelope())
    }

    pub fn wake(&self, Woken(token): Woken<T>) {
        if let Some(token) = token {
            self.scheduler.submit(token);
        }
    }

    /// Hands back a run token that was held outside a turn. The actor runs if it has work.
    pub fn park(&self, address: Address, token: T, holds_mail: bool) {
        self.wake(self.registry.slot(address).mailbox.park(token, holds_mail));
    }

    /// Ends an actor ahead of all its mail, or within a slice if it is running.
    pub fn kill(&self, address: Address, exit: Exit) {
        let Some(Ok(Woken(token))) = self.registry.get(address).map(|slot| slot.mailbox.kill(address, exit)) else {
            return;
        };
        let throttled =
            || self.throttle.release_one(self.registry.read(address, |actor| actor.role.family.id)?, address);
        self.wake(Woken(token.or_else(throttled)));
    }

    /// Has an actor stop after the mail that it has, or be cut off at its `stop_timeout`.
    ///
    /// A sender on another node has been told that its messages are on their way while they still wait in line here, so its
    /// stop goes behind that line.
    pub fn ask_to_stop(&self, address: Address, is_from_afar: bool) {
        let Some(role) = self.registry.role(address) else { return };
        let (mailbox, stop) = (&self.registry.slot(address).mailbox, Envelope::empty(Kind::Stop, address, 0));
        let posted = if is_from_afar {
            mailbox.post_last(address, stop, Charge::none(&role.family.mail))
        } else {
            mailbox.post(address, stop)
        };
        if let Ok(woken) = posted {
            self.set_stop_deadline(address, &role);
            self.limit_visitors_time(address, &role);
            self.wake(woken);
        }
    }

    /// Tenants' mail must not keep a service from its `stop` until that is cut off. So it gets half of the time.
    pub fn limit_visitors_time(&self, stopping: Address, role: &Role) {
        if self.registry.slot(stopping).mailbox.count_visitors().0 > 0 {
            self.timers.add(clock::now().saturating_add(role.limits.stop_timeout.0 / 2), Due::ShutOut(stopping));
        }
    }

    pub fn shut_visitors_out(&self, service: Address) {
        if let count @ 1.. = self.registry.slot(service).mailbox.shut_visitors_out(service) {
            let cause =
                Status::UNAVAILABLE.because(format!("the service {service} is stopping, and skips tenants' mail"));
            self.count_dead_letters(count as u64, &cause);
        }
    }

    pub fn set_stop_deadline(&self, address: Address, role: &Role) {
        self.set_deadline(address, Deadline::Stop, clock::now().saturating_add(role.limits.stop_timeout.0));
    }

    /// Sets a timer that ends with the actor, in place of any earlier one of its kind.
    pub fn set_deadline(&self, address: Address, deadline: Deadline, at: u64) {
        let key = self.timers.add(at, Due::Deadline(address, deadline));
        if let Some(spare) = self.registry.set_deadline(address, deadline, key) {
            self.timers.cancel(spare);
        }
    }

    /// Holds an actor's turn back while its family is at its limit on threads. Returns the token if the turn can go ahead.
    #[cold]
    pub fn throttle(&self, address: Address, family: &Arc<Family>, token: T) -> Option<T> {
        self.throttle.hold(family, address, token, || self.registry.slot(address).mailbox.pending_kill().is_some())
    }

    /// One of a family's long callbacks has ended, so its other members may be able to go on.
    pub fn end_long_callback(&self, family: &Family) {
        family.end_long_callback();
        if !family.is_at_thread_limit() {
            self.throttle.release_all(family.id).into_iter().for_each(|token| self.scheduler.submit(token));
        }
    }

    /// Gives every throttled actor a turn, in which it is throttled again unless a pause takes it.
    pub fn release_throttled(&self) {
        self.throttle.release_everyone().for_each(|token| self.scheduler.submit(token));
    }

    /// Gives each of this node's subscribers a message. `None` gives them a gap.
    pub fn fan_out(&self, topic: &str, message: Option<&Envelope>) {
        let (mut missed, mut last_refusal) = (0, None);
        for &subscriber in self.registry.topics.subscribers(topic).iter().flat_map(|subscribers| subscribers.iter()) {
            let (mailbox, mark) = (&self.registry.slot(subscriber).mailbox, sampling::draw());
            let marked = message.filter(|_| mark != Mark::NONE).map(|message| message.clone().marked(mark));
            let (woken, refusal) = mailbox.post_published(subscriber, topic, marked.as_ref().or(message));
            if refusal.is_some() {
                sampling::cancel(mark);
            }
            self.wake(woken);
            if let Some(refusal) = refusal.filter(|refusal| *refusal != Refusal::Closed && message.is_some()) {
                (missed, last_refusal) = (missed + 1, Some((subscriber, refusal)));
            }
        }
        if let Some((subscriber, refusal)) = last_refusal {
            let cause = match refusal {
                Refusal::Full => {
                    Status::MAILBOX_FULL.because(format!("{subscriber} is full, or has yet to reach a gap"))
                }
                other => other.explain(Target::Address(subscriber)),
            };
            self.count_refused(missed, &cause);
            self.count_dead_letters(missed, &cause.status().because(format!("on the topic {topic}: {cause}")));
        }
    }

    /// Counts mail that has not got into a mailbox, or onto a link.
    #[cold]
    pub fn count_refused(&self, count: u64, cause: &Failure) {
        let index = REFUSALS.iter().position(|(status, _)| *status == cause.status()).unwrap_or(REFUSALS.len() - 1);
        self.losses.refused[index].fetch_add(count, Relaxed);
    }

    /// Counts refused mail whose sender gets the failure, so the log has nothing to add. Mail for nobody is a dead letter.
    #[cold]
    pub fn count_miss(&self, cause: &Failure) {
        self.count_refused(1, cause);
        if cause.status() == Status::NO_SUCH_ACTOR {
            self.losses.dead_letters.fetch_add(1, Relaxed);
        }
    }

    /// Counts mail that is lost without its sender's knowledge, and warns of it.
    #[cold]
    pub fn count_dead_letters(&self, count: u64, cause: &Failure) {
        let total = self.losses.dead_letters.fetch_add(count, Relaxed) + count;
        self.warn_of_loss(Speaker::Node, format_args!("undeliverable mail ({total} in all): {cause}"));
    }

    /// Logs at most one such line a second, since guests and peers can cause them without end.
    pub fn warn_of_loss(&self, speaker: Speaker, text: std::fmt::Arguments<'_>) {
        if self.losses.log_rate.lock().allow(clock::now(), 1) == Allowed::Yes {
            self.log.line(Level::Warn, speaker, text);
        }
    }

    #[cold]
    pub fn count_discarded_reply(&self) {
        self.losses.discarded_replies.fetch_add(1, Relaxed);
    }

    pub fn dead_letters(&self) -> u64 {
        self.losses.dead_letters.load(Relaxed)
    }

    /// How much mail has been refused for each cause.
    pub fn refused(&self) -> impl Iterator<Item = (&'static str, u64)> {
        REFUSALS.iter().zip(&self.losses.refused).map(|(&(_, cause), count)| (cause, count.load(Relaxed)))
    }

    pub fn discarded_replies(&self) -> u64 {
        self.losses.discarded_replies.load(Relaxed)
    }
}
