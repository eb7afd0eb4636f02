//! Hands a node's durable actors and singletons to the other nodes of its cluster, so that it can stop unnoticed.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};

use super::operator::Operator;
use super::shutdown::wait_until;
use super::{singletons, state};
use crate::actor::address::{Address, Target};
use crate::actor::envelope::{Envelope, Kind, Payload};
use crate::actor::failure::{Reason, Status};
use crate::cluster::{Archive, Cluster};
use crate::log::{Level, Speaker};
use crate::runtime::{self, Goal, Runtime};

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
    let mut lines = Vec::new();
    for (name, _) in runtime.application().singletons() {
        if let Some(address) = runtime.registry().names.lookup(name) {
            lines.push(
                move_singleton(runtime, cluster, name, address, timeout)
                    .with_context(|| format!("cannot hand {name} over"))?,
            );
        }
    }
    let has_moved_keys = wait_until(timeout, || runtime::rebalance(runtime) == 0);
    ensure!(has_moved_keys, "some durable actors have yet to stop: see --timeout");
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
    let dismiss = || registry.supervised_as(address).and_then(|child| child.dismiss()).unwrap_or(address);
    let has_save = registry.role(address).is_some_and(|role| role.code().has_save());
    let mut mail = Vec::new();
    if has_save {
        let (state, order) = state::save(runtime, address, Goal::HandOver, timeout)?;
        let stored = Archive(cluster.clone()).put(&singletons::handover_blob(name), state.into());
        stored.inspect_err(|_| _ = runtime.upgrades.withdraw(runtime, address, order))?;
        dismiss();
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
        let latest = dismiss();
        operator.await_end(latest, timeout, || runtime.local().ask_to_stop(latest, false))?;
    }
    // Another node deletes the state once the singleton has resumed there.
    let has_started = || {
        cluster.view().holder(name).is_some()
            && Archive(cluster.clone()).has(&singletons::handover_blob(name)).is_ok_and(|is_there| !is_there)
    };
    let has_moved = wait_until(timeout, has_started);
    let started_again = if has_moved { Ok(()) } else { singletons::start_singleton(runtime, name) };
    mail.iter().for_each(|envelope| forward(runtime, address, name, envelope));
    started_again?;
    ensure!(has_moved, "no other node has started it, so it goes on here");
    Ok(format!(
        "{name} has moved, {}",
        if has_save { "with its state" } else { "and started afresh: it has no `impl Upgrade`" }
    ))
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
