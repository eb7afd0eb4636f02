//! Hands a node's durable actors and singletons to the other nodes of its cluster, so that it can stop unnoticed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::operator::Operator;
use super::shutdown::wait_until;
use super::{singletons, state};
use crate::actor::address::{Address, Target};
use crate::actor::envelope::{Envelope, Kind, Payload};
use crate::actor::failure::{Reason, Status};
use crate::cluster::{Archive, Cluster, Member};
use crate::log::{Level, Speaker};
use crate::runtime::{self, Goal, Runtime};

/// How long the other nodes have to claim a singleton, which is down meanwhile.
const TAKER_PATIENCE: Duration = Duration::from_secs(5);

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
    let (mut lines, mut faults) = (Vec::new(), Vec::new());
    for (name, _) in runtime.application().singletons() {
        let Some(address) = runtime.registry().names.lookup(name) else {
            // An earlier drain may have run out of time.
            if Archive(cluster.clone()).has(&singletons::handover_blob(name))? {
                let awaited = await_taker(runtime, cluster, name, timeout);
                faults.extend(awaited.err().map(|error| format!("cannot hand {name} over: {error:#}")));
            }
            continue;
        };
        let can_take = |(_, member): (_, &Member)| {
            !member.lease.declines_keys && member.lease.singletons.iter().any(|known| known == name)
        };
        if !cluster.view().members(Address::NOBODY).any(can_take) {
            lines.push(format!("{name} stays: no other node has it"));
            continue;
        }
        match move_singleton(runtime, cluster, name, address, timeout) {
            Ok(line) => lines.push(line),
            Err(error) => faults.push(format!("cannot hand {name} over: {error:#}")),
        }
    }
    if !wait_until(timeout, || runtime::rebalance(runtime) == 0) {
        faults.push("some durable actors have yet to stop: see --timeout".into());
    }
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    let staying = runtime.registry().living_durable();
    lines.extend((active > staying).then(|| format!("{} durable actors have moved", active - staying)));
    lines.extend((staying > 0).then(|| format!("{staying} durable actors stay: no other node has their module")));
    Ok(lines)
}

fn move_singleton(
    runtime: &'static Runtime,
    cluster: &Arc<Cluster>,
    name: &str,
    address: Address,
    timeout: Duration,
) -> Result<String> {
    let (registry, operator) = (runtime.registry(), Operator(runtime));
    let has_save = registry.role(address).is_some_and(|role| role.code().has_save());
    let mut mail = Vec::new();
    if has_save {
        let (state, order) = state::save(runtime, address, Goal::HandOver, timeout)?;
        let stored = Archive(cluster.clone())
            .put(&singletons::handover_blob(name), [singletons::WITH_STATE, &state].concat().into());
        stored.inspect_err(|_| _ = runtime.upgrades.withdraw(runtime, address, order))?;
        registry.dismiss(address);
        mail = registry.slot(address).mailbox.take_mail(address);
        runtime.services.naming.deny(
            runtime.delivery(),
            name,
            &Status::STOPPING.because("it moves to another node"),
            false,
        );
        mail.extend(registry.slot(address).mailbox.take_mail(address));
        _ = operator.await_end(address, timeout, || runtime.local().kill(address, Reason::Stopped.because("")));
    } else {
        Archive(cluster.clone()).put(&singletons::handover_blob(name), Arc::default())?;
        let latest = registry.dismiss(address).unwrap_or(address);
        operator.await_end(latest, timeout, || runtime.local().ask_to_stop(latest, false))?;
    }
    let moved = await_taker(runtime, cluster, name, timeout);
    mail.iter().for_each(|envelope| forward(runtime, address, name, envelope));
    moved?;
    Ok(format!(
        "{name} has moved, {}",
        if has_save { "with its state" } else { "and started afresh: it has no `impl Upgrade`" }
    ))
}

/// If no other node starts the singleton soon, this one does again, and that is a failure.
fn await_taker(runtime: &'static Runtime, cluster: &Arc<Cluster>, name: &str, timeout: Duration) -> Result<()> {
    let has_started = || {
        cluster.view().holder(name).is_some()
            && Archive(cluster.clone()).has(&singletons::handover_blob(name)).is_ok_and(|is_there| !is_there)
    };
    let began = Instant::now();
    wait_until(timeout.min(TAKER_PATIENCE), has_started);
    while !has_started() {
        let is_decided = || singletons::is_free(runtime, name) || has_started();
        wait_until(timeout.saturating_sub(began.elapsed()), is_decided);
        match singletons::start_singleton(runtime, name) {
            Err(error) if singletons::has_refused_state(&error) => {
                singletons::start_afresh(runtime, name)?;
                return Err(error.context("it has started afresh, and its state is lost"));
            }
            started => started?,
        }
        ensure!(
            runtime.registry().names.lookup(name).is_none(),
            "no other node has started it, so it goes on here: see their logs"
        );
        ensure!(began.elapsed() < timeout || has_started(), "another node is still starting it: drain again");
    }
    Ok(())
}

/// Passes on what had reached the singleton at `old` after it had saved its state.
fn forward(runtime: &'static Runtime, old: Address, name: &str, envelope: &Envelope) {
    let (delivery, payload) = (runtime.delivery(), Payload { format: envelope.format, body: &envelope.body });
    let (operator, to, ticket) = (Operator(runtime), Target::Name(name), envelope.ticket());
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
