//! Hands a node's durable actors and singletons to the other nodes of its cluster, so that it can stop unnoticed.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::operator::Operator;
use super::shutdown::wait_until;
use super::{singletons, state};
use crate::actor::address::{Address, Target};
use crate::actor::envelope::{Envelope, Kind, Payload};
use crate::actor::failure::{Failure, Reason, Status};
use crate::application::Tenant;
use crate::cluster::{Archive, Cluster, Member};
use crate::delivery::Sender;
use crate::log::{Level, Speaker};
use crate::registry::Metadata;
use crate::runtime::{self, Goal, Runtime};

/// How long the other nodes have to claim a singleton, which is down meanwhile.
const TAKER_PATIENCE: Duration = Duration::from_secs(5);

/// How long a drain waits for what tenants have, all together.
const TENANT_PATIENCE: Duration = Duration::from_secs(5);

/// Returns a line for each thing that has moved, or has had to stay. Each has `timeout` to move.
pub fn drain(runtime: &'static Runtime, timeout: Duration) -> Result<Vec<String>> {
    runtime.stop.begin_draining();
    runtime.log().line(Level::Info, Speaker::Node, "draining");
    let Some(cluster) = runtime.delivery().router.cluster() else {
        return Ok(vec!["this node runs alone, so its actors stay".into()]);
    };
    cluster.view().check_standing()?;
    let active = runtime.registry().living_durable();
    cluster.decline_keys(true);
    let has_declined =
        || cluster.view().members(cluster.id).any(|(id, own)| id == cluster.id && own.lease.declines_keys);
    ensure!(wait_until(timeout, has_declined), "cannot tell the other nodes: NATS does not answer");
    if cluster.view().members(Address::NOBODY).all(|(_, member)| member.lease.declines_keys) {
        return Ok(vec!["no other node can take anything over, so the actors stay".into()]);
    }
    let (began, of_tenants) = (Instant::now(), begin_moving_tenants(runtime, cluster, timeout.min(TENANT_PATIENCE)));
    let (mut lines, mut faults) = move_singletons(Operator::new(runtime), cluster, timeout);
    let is_awaited =
        |actor: &Metadata| actor.role.tenant().is_operator() || began.elapsed() < TENANT_PATIENCE.min(timeout);
    let have_stopped = || {
        !runtime::rebalance(runtime)
            .into_iter()
            .any(|address| runtime.registry().read(address, is_awaited) == Some(true))
    };
    if !wait_until(timeout, have_stopped) {
        faults.push("some durable actors have yet to stop: see --timeout".into());
    }
    for (tenant, moved) in of_tenants {
        let moved = moved.recv_timeout(TENANT_PATIENCE.min(timeout).saturating_sub(began.elapsed()));
        let moved = moved.unwrap_or_else(|_| vec!["its singletons are still moving".into()]);
        lines.extend(moved.iter().map(|line| format!("tenant {tenant}: {line}")));
    }
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    let staying = runtime.registry().living_durable();
    lines.extend((active > staying).then(|| format!("{} durable actors have moved", active - staying)));
    lines.extend((staying > 0).then(|| format!("{staying} durable actors stay: no other node has their module")));
    Ok(lines)
}

/// Each tenant's singletons move in a thread of their own, which sends a line for each. No fault of theirs fails the drain.
fn begin_moving_tenants(
    runtime: &'static Runtime,
    cluster: &'static Arc<Cluster>,
    timeout: Duration,
) -> Vec<(Arc<str>, Receiver<Vec<String>>)> {
    let has_singletons =
        |tenant: &&Tenant| tenant.check_is_running().is_ok() && tenant.application().singletons().next().is_some();
    let begin = |tenant: &'static Tenant| {
        let (done, moved) = channel();
        _ = std::thread::Builder::new().name("drain".into()).spawn(move || {
            let (lines, faults) = move_singletons(Operator { runtime, tenant }, cluster, timeout);
            done.send([lines, faults].concat())
        });
        (tenant.name.clone(), moved)
    };
    runtime.tenants.all().into_iter().filter(has_singletons).map(begin).collect()
}

/// Returns a line for each that has moved or has had to stay, and one for each fault.
fn move_singletons(operator: Operator, cluster: &Arc<Cluster>, timeout: Duration) -> (Vec<String>, Vec<String>) {
    let (mut lines, mut faults) = (Vec::new(), Vec::new());
    for (name, _) in operator.tenant.application().singletons() {
        // A lease lists only the operator's singletons. Each node that knows of tenants stands by for theirs.
        let can_take = |(_, Member { lease, .. }): (_, &Member)| {
            let is_listed = || lease.singletons.iter().any(|known| known == name);
            !lease.declines_keys && if operator.tenant.is_operator() { is_listed() } else { lease.knows_tenants }
        };
        let has_taker = cluster.view().members(Address::NOBODY).any(can_take);
        let moved = match singletons::holder_here(operator, name) {
            // An earlier drain may have run out of time.
            None => {
                Archive(cluster.clone()).has(&singletons::handover_blob(operator.tenant, name)).and_then(|is_pending| {
                    if is_pending { await_taker(operator, cluster, name, timeout).map(|()| None) } else { Ok(None) }
                })
            }
            Some(_) if !has_taker => Ok(Some(format!("{name} stays: no other node has it"))),
            Some(address) => move_singleton(operator, cluster, name, address, timeout).map(Some),
        };
        match moved {
            Ok(line) => lines.extend(line),
            Err(error) => faults.push(format!("cannot hand {name} over: {error:#}")),
        }
    }
    (lines, faults)
}

fn move_singleton(
    operator: Operator,
    cluster: &Arc<Cluster>,
    name: &str,
    address: Address,
    timeout: Duration,
) -> Result<String> {
    let (runtime, registry) = (operator.runtime, operator.runtime.registry());
    let (blob, qualified) = (singletons::handover_blob(operator.tenant, name), operator.tenant.qualify(name));
    let has_save = registry.role(address).is_some_and(|role| role.code().has_save());
    let mut mail = Vec::new();
    if has_save {
        let (state, order) = state::save(runtime, address, Goal::HandOver, timeout)?;
        let stored = Archive(cluster.clone()).put(&blob, [singletons::WITH_STATE, &state].concat().into());
        stored.inspect_err(|_| _ = runtime.upgrades.withdraw(runtime, address, order))?;
        registry.dismiss(address);
        mail = registry.slot(address).mailbox.take_mail(address);
        runtime.services.naming.deny(
            runtime.delivery(),
            &qualified,
            &Status::STOPPING.because("it moves to another node"),
            false,
        );
        mail.extend(registry.slot(address).mailbox.take_mail(address));
        _ = operator.await_end(address, timeout, || runtime.local().kill(address, Reason::Stopped.because("")));
    } else {
        Archive(cluster.clone()).put(&blob, Arc::default())?;
        let latest = registry.dismiss(address).unwrap_or(address);
        operator.await_end(latest, timeout, || runtime.local().ask_to_stop(latest, false))?;
    }
    let moved = await_taker(operator, cluster, name, timeout);
    mail.iter().for_each(|envelope| forward(operator, address, &qualified, envelope));
    moved?;
    Ok(format!(
        "{name} has moved, {}",
        if has_save { "with its state" } else { "and started afresh: it has no `impl Upgrade`" }
    ))
}

/// If no other node starts the singleton soon, this one does again, and that is a failure.
fn await_taker(operator: Operator, cluster: &Arc<Cluster>, name: &str, timeout: Duration) -> Result<()> {
    let has_started = || {
        cluster.view().holder(&operator.tenant.qualify(name)).is_some()
            && Archive(cluster.clone())
                .has(&singletons::handover_blob(operator.tenant, name))
                .is_ok_and(|is_there| !is_there)
    };
    let began = Instant::now();
    wait_until(timeout.min(TAKER_PATIENCE), has_started);
    while !has_started() {
        let is_decided = || singletons::is_free(operator, name) || has_started();
        wait_until(timeout.saturating_sub(began.elapsed()), is_decided);
        match singletons::start_singleton(operator, name) {
            Err(error) if singletons::has_refused_state(&error) => {
                singletons::start_afresh(operator, name)?;
                return Err(error.context("it has started afresh, and its state is lost"));
            }
            started => started?,
        }
        ensure!(
            singletons::holder_here(operator, name).is_none(),
            "no other node has started it, so it goes on here: see their logs"
        );
        ensure!(began.elapsed() < timeout || has_started(), "another node is still starting it: drain again");
    }
    Ok(())
}

/// Passes on what had reached the singleton at `old` after it had saved its state.
fn forward(operator: Operator, old: Address, name: &str, envelope: &Envelope) {
    let (delivery, payload) = (operator.runtime.delivery(), Payload { format: envelope.format, body: &envelope.body });
    let (to, ticket) = (Target::Name(name), envelope.ticket());
    if let Some(tenant) = envelope.visitor() {
        return forward_visitor(operator.runtime, old, to, envelope, tenant);
    }
    if envelope.kind == Kind::Request {
        return match operator.call(to, payload, None) {
            Ok(reply) => {
                delivery.local.wake(delivery.reply(ticket, old, Payload { format: reply.format, body: &reply.body }))
            }
            Err(failure) => delivery.fail(ticket, old, &failure),
        };
    }
    let sent = operator.send(to, payload).inspect_err(|failure| delivery.local.count_dead_letters(1, failure));
    // A message with an id has waited for room, and its sender waits to hear of it.
    if envelope.id != 0 {
        sent.map_or_else(|failure| delivery.fail(ticket, old, &failure), |()| delivery.succeed(ticket, old));
    }
}

/// A tenant's mail to a service must not arrive as the operator's. It goes on from its sender, if that is on this node.
fn forward_visitor(runtime: &'static Runtime, old: Address, to: Target<'_>, envelope: &Envelope, tenant: &str) {
    let (delivery, ticket, is_request) = (runtime.delivery(), envelope.ticket(), envelope.kind == Kind::Request);
    let tenant = runtime.tenants.get(tenant).filter(|_| delivery.router.is_local(envelope.source));
    let posted = tenant.ok_or_else(|| Failure::moved(to)).and_then(|tenant| {
        let from = Sender { address: envelope.source, ..delivery.operator_for(tenant) };
        delivery.post(from, is_request.then_some(ticket.call), to, envelope.payload())
    });
    match posted.map(|(_, woken)| delivery.local.wake(woken)) {
        Ok(()) if !is_request && envelope.id != 0 => delivery.succeed(ticket, old),
        Ok(()) => {}
        Err(failure) if envelope.id != 0 => delivery.fail(ticket, old, &failure),
        Err(failure) => delivery.local.count_dead_letters(1, &failure),
    }
}
