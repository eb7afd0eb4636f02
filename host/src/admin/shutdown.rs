//! The graceful stop. Each step gets a part of the time that is left, and each family a part of that, so actors that never
//! finish cannot take the `stop` of others from them. Tenants come first, side by side, with a small part of the time, and
//! nothing that they do fails the stop.

use std::cmp::Reverse;
use std::path::Path;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::backlog::{Backlog, Search};
use super::checkpointer::Checkpointer;
use super::operator::Operator;
use super::tenant_stop;
use crate::actor::failure::Reason;
use crate::actor::mailbox::Activity;
use crate::application::Tenant;
use crate::delivery::Admission;
use crate::log::{Level, Speaker};
use crate::registry::{Metadata, Slot};
use crate::runtime::{self, RunToken, Runtime};

const POLL: Duration = Duration::from_millis(1);

/// Tenants have one of this many parts of the time for each step, and two for their `stop` callbacks.
const TENANT_PARTS: u32 = 10;

/// With this many actors queued that have only timers and sockets to see to, the node is behind.
const MIN_BACKLOG: usize = 64;

const CALM: Duration = Duration::from_millis(100);

const CUT_OFF: &str = "cut off at the node's `stop_timeout`";

/// How a stop went.
pub struct Stopped {
    /// Whether the last checkpoint was written, if one was asked for.
    pub saved: anyhow::Result<()>,
    /// Says how many `stop` callbacks or durable actors failed or were cut off, if any did.
    pub unfinished: Option<String>,
}

/// Returns once the process may end. If it writes a checkpoint, the actors do not stop: they go on from there.
pub fn shut_down(runtime: &'static Runtime, checkpointer: &Checkpointer, checkpoint: Option<&Path>) -> Stopped {
    let (services, cluster) = (&runtime.services, runtime.delivery().router.cluster());
    let timeout = Duration::from_nanos(runtime.settings.stop_timeout.0);
    let began = Instant::now();
    let rest = || timeout.saturating_sub(began.elapsed());
    services.net.stop_listening(services);
    // A checkpoint keeps the mail that is left, and needs the time for the callbacks that run.
    let draining = timeout / if checkpoint.is_some() { 4 } else { 2 };
    let for_tenants = timeout / TENANT_PARTS;
    let have_time = || began.elapsed() < for_tenants;
    let is_awaited = |tenant: &Tenant| tenant.is_operator() || (have_time() && !tenant.share.is_frozen());
    let mut backlog = Backlog::new(runtime);
    drain(runtime, &mut backlog, draining, is_awaited, have_time);
    let mut unfinished = None;
    let saved = checkpoint.map(|file| {
        // Every way in closes first, so that all mail that the node has accepted is in the file.
        services.delivery.entrance.set(Admission::Nothing);
        cluster.inspect(|cluster| cluster.refuse_new_mail());
        unfinished = stop_durable_actors(runtime, timeout / 4, for_tenants);
        checkpointer.take_last(file, timeout / 2)
    });
    if !matches!(saved, Some(Ok(()))) {
        services.delivery.entrance.set(Admission::CallsOnly);
        runtime.keys.refuse_activations(false);
        drain(runtime, &mut backlog, draining.saturating_sub(began.elapsed()), is_awaited, have_time);
        // No checkpoint may have actors that the stop has ended.
        checkpointer.between_checkpoints(|| runtime.stop.begin_stopping_actors());
        tenant_stop::stop_actors(runtime, 2 * for_tenants);
        if !runtime.tenants.all().is_empty() {
            // Their `stop` callbacks may have sent something to a service.
            drain(runtime, &mut backlog, for_tenants, Tenant::is_operator, || true);
            let own = runtime.registry().actors_of(runtime.tenants.operator, |actor| actor.address);
            own.for_each(|address| runtime.local().shut_visitors_out(address));
        }
        let of_callbacks = stop_actors(runtime, &mut backlog, rest);
        // These come last, since a `stop` callback may well store something.
        let of_durable = stop_durable_actors(runtime, rest() / 2, for_tenants);
        unfinished = of_callbacks
            .into_iter()
            .chain(of_durable.or(unfinished))
            .reduce(|first, second| format!("{first}; {second}"));
        log_unhandled_mail(runtime);
    }
    runtime.keys.close_store(runtime.registry().living_durable() == 0);
    cluster.inspect(|cluster| cluster.leave());
    services.net.close_all(services);
    let (closing, tenants) = (Instant::now(), runtime.tenants.all());
    let of_tenants = || tenants.iter().map(|tenant| tenant.budgets.sockets.used()).sum();
    wait_until(rest(), || services.net.count() <= if closing.elapsed() < for_tenants { 0 } else { of_tenants() });
    runtime.log().flush();
    Stopped { saved: saved.unwrap_or(Ok(())), unfinished }
}

/// After the stop, in a process that goes on: ends the actors that are left.
pub fn end_all(runtime: &Runtime) {
    runtime.registry().addresses().for_each(|address| runtime.local().kill(address, Reason::Stopped.because("")));
    wait_until(Duration::from_nanos(runtime.settings.stop_timeout.0), || runtime.registry().living() == 0);
}

/// Lets the durable actors work through their mail, and waits for their last commits. No checkpoint keeps what
/// they do not get to, so this returns in words how much that was, if any.
fn stop_durable_actors(runtime: &Runtime, time: Duration, for_tenants: Duration) -> Option<String> {
    runtime.keys.refuse_activations(true);
    let (registry, began) = (runtime.registry(), Instant::now());
    let mut stopping = runtime::deactivate(runtime, |_, _| true);
    let is_operators = |actor: &Metadata| actor.role.tenant().is_operator();
    let have_ended = |stopping: &mut Vec<_>| {
        stopping.retain(|&address| registry.is_alive(address));
        let is_awaited = |actor: &Metadata| {
            is_operators(actor) || (began.elapsed() < for_tenants && !actor.role.tenant().share.is_frozen())
        };
        // A successor can take over from an actor that is stopping.
        let has_successors = registry.living_durable() > stopping.len();
        !has_successors && !stopping.iter().any(|&address| registry.read(address, is_awaited) == Some(true))
    };
    let mut backlog = Backlog::new(runtime);
    wait_until(time * 3 / 4, || {
        backlog.hurry(|token| token.tenant().is_operator() && token.is_durable());
        have_ended(&mut stopping)
    });
    let cut_off = stopping.iter().filter(|&&address| registry.read(address, is_operators) == Some(true)).count();
    for &address in &stopping {
        runtime.local().kill(address, Reason::CutOff.because(CUT_OFF));
    }
    wait_until(time / 4, || have_ended(&mut stopping));
    let unhandled = runtime.keys.unhandled();
    let summary =
        format!("{cut_off} durable actors were cut off, and {unhandled} messages to or from them were not handled");
    (cut_off + unhandled > 0)
        .then_some(summary)
        .inspect(|summary| runtime.log().line(Level::Error, Speaker::Node, summary))
}

/// A tenant that is no longer awaited gets no turns meanwhile, or it could keep a service busy. `awaits_visitors` says
/// whether to wait for the mail that tenants have at services.
fn drain(
    runtime: &Runtime,
    backlog: &mut Backlog<'_>,
    time: Duration,
    is_awaited: impl Fn(&Tenant) -> bool,
    awaits_visitors: impl Fn() -> bool,
) {
    let (scheduler, mut frozen) = (&runtime.local().scheduler, Vec::new());
    wait_until(time, || {
        for tenant in
            runtime.tenants.all().into_iter().filter(|tenant| !is_awaited(tenant) && !tenant.share.is_frozen())
        {
            scheduler.freeze(&tenant.share, true);
            frozen.push(tenant);
        }
        is_drained(runtime, backlog, &is_awaited, awaits_visitors())
    });
    frozen.into_iter().for_each(|tenant| scheduler.freeze(&tenant.share, false));
}

/// Whether no actor of the awaited tenants has mail, runs or owes an answer. A message that moves during the look shows in
/// the count.
///
/// On a node that is behind with its timers and sockets, some actor always runs. It is then enough that none has mail or is
/// known to owe an answer. The count then tells nothing, nor does it beside a tenant that is busy and no longer awaited. So
/// every look for a while must find the same.
fn is_drained(
    runtime: &Runtime,
    backlog: &mut Backlog<'_>,
    is_awaited: impl Fn(&Tenant) -> bool,
    awaits_visitors: bool,
) -> bool {
    let registry = runtime.registry();
    let has_mail = |slot: &Slot<RunToken>| slot.mailbox.inspect().is_some_and(|(mail, _)| mail > 0);
    let is_in_hand = |token: &mut RunToken| !token.is_at_rest() || has_mail(registry.slot(token.address()));
    let Search { hurried, others } = backlog.hurry(|token| token.tenant().is_operator() && is_in_hand(token));
    let (before, is_behind) = (runtime.delivered(), others >= MIN_BACKLOG);
    let is_drained = |slot: &Slot<RunToken>| {
        slot.mailbox.is_idle_and(RunToken::is_at_rest)
            || (is_behind && slot.mailbox.inspect().is_none_or(|found| found == (0, Activity::Busy)))
            || slot.read(|actor| is_awaited(actor.role.tenant())) == Some(false)
            || (!awaits_visitors && matches!(slot.mailbox.count_visitors(), (1.., 0)))
    };
    let is_all_awaited =
        runtime.tenants.all().into_iter().all(|tenant| is_awaited(tenant) || tenant.budgets.actors() == 0);
    let is_calm = (hurried == 0 || !is_behind) && registry.slots().all(is_drained);
    let has_stayed_calm = backlog.note_look(is_calm) >= CALM && (is_behind || !is_all_awaited);
    is_calm && (runtime.delivered() == before || has_stayed_calm)
}

/// Returns how many of the operator's `stop` callbacks did not finish, in words.
fn stop_actors(runtime: &'static Runtime, backlog: &mut Backlog<'_>, rest: impl Fn() -> Duration) -> Option<String> {
    stop_in_order(runtime, rest() / 2);
    wait_until(rest() * 3 / 4, || {
        backlog.hurry(|token| token.tenant().is_operator() && token.has_stop());
        runtime.stop.have_all_ended()
    });
    let (slow, summary) = runtime.stop.conclude();
    for address in slow {
        runtime.local().kill(address, Reason::CutOff.because(CUT_OFF));
    }
    summary.inspect(|summary| runtime.log().line(Level::Error, Speaker::Node, summary))
}

/// Asks each of the operator's actors that has a `stop` callback to stop, and waits for it before the next: for `time` in all, and for half of
/// that for any one family. The last to be spawned comes first, so children come before their parents.
fn stop_in_order(runtime: &'static Runtime, time: Duration) {
    let mut actors = Vec::new();
    let read =
        |actor: &Metadata| actor.role.code().has_stop().then_some((actor.serial, actor.address, actor.role.family.id));
    let with_stop = runtime.registry().actors_of(runtime.tenants.operator, read).flatten();
    runtime.stop.expect(with_stop.inspect(|&actor| actors.push(actor)).map(|(_, address, _)| address));
    actors.sort_unstable_by_key(|&(serial, ..)| Reverse(serial));

    let began = Instant::now();
    let mut waited_by_family = FxHashMap::default();
    for (_, address, family) in actors {
        let waited = waited_by_family.entry(family).or_default();
        let patience = (time / 2).saturating_sub(*waited).min(time.saturating_sub(began.elapsed()));
        let asked = Instant::now();
        runtime::review_restart(runtime, address);
        _ = Operator::new(runtime).await_end(address, patience, || runtime.local().ask_to_stop(address, false));
        *waited += asked.elapsed();
    }
}

fn log_unhandled_mail(runtime: &Runtime) {
    let waiting = runtime.registry().slots().filter_map(|slot| slot.mailbox.inspect());
    if let count @ 1.. = waiting.map(|(count, _)| u64::from(count)).sum::<u64>() {
        runtime.log().line(
            Level::Warn,
            Speaker::Node,
            format_args!("{count} messages were not handled before the stop"),
        );
    }
}

/// Returns false if the time has run out first.
pub fn wait_until(timeout: Duration, mut done: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !done() {
        if began.elapsed() >= timeout {
            return false;
        }
        std::thread::sleep(POLL);
    }
    true
}
