//! What this node does on the link to another, once routing has found that a target is there.
//!
//! Whatever waits for the other node is noted in the peer's in-flight state, so that it can be failed if the link breaks.

use std::sync::Arc;

use super::{Awaiting, Sender};
use crate::actor::address::{Address, Target};
use crate::actor::budget::Budget;
use crate::actor::envelope::{CallId, Envelope, Kind, Payload, Ticket};
use crate::actor::failure::Outcome;
use crate::actor::grants::{Grants, Permission};
use crate::actor::scope;
use crate::cluster::{Answer, Author, Command, Frame, Letter, Peer, PendingCall};

/// An answer up to this size was paid for when it was asked for.
const FREE_BYTES: usize = 128;

/// With a call, the message may wait for credit. It then returns what the call waits for.
pub fn send(
    peer: &Peer,
    from: Sender<'_>,
    to: Target<'_>,
    message: Payload<'_>,
    call: Option<CallId>,
) -> Outcome<Option<Awaiting>> {
    let letter = Letter { from: from.address, to, format: message.format, body: message.body, author: from.author() };
    Ok(peer.send(letter, call)?.map(|lane| Awaiting::Credit(peer.id(), lane)))
}

/// Sends a frame that the other node ends with one answer.
pub fn ask(
    peer: &Peer,
    from: Sender<'_>,
    call: CallId,
    frame: &Frame<'_>,
    body: &[u8],
    pending: PendingCall,
) -> Outcome<Awaiting> {
    peer.ask(from.ticket(call), frame, body, from.author(), pending).map(|()| Awaiting::Remote(peer.id()))
}

/// Sends a reply, a failure or a notice. A long reply fails if `budget` cannot pay for it, and any other text is cut short.
pub fn answer(peer: &Peer, to: Ticket, envelope: &Envelope, budget: impl FnOnce() -> Arc<Budget>) -> Outcome {
    let Envelope { source, format, ref body, .. } = *envelope;
    let kind = match envelope.kind {
        Kind::Reply => Answer::Reply,
        Kind::Failure => Answer::Failure,
        _ if peer.with(|in_flight| in_flight.watchers.remove(&to)).flatten().is_some() => Answer::Notice,
        _ => return Ok(()),
    };
    let frame = Frame::Answer { to, kind, source, format };
    if body.len() > FREE_BYTES {
        let sent = peer.begin(&frame, body, Author { tenant: scope::OPERATOR, budget: &budget() }, |_| Ok(()));
        if sent.is_ok() || kind == Answer::Reply {
            return sent;
        }
    }
    peer.tell(&frame, &body[..body.len().min(FREE_BYTES)]);
    Ok(())
}

/// Forgets a call that nobody waits for any more. A child that it has spawned and that has yet to start is ended.
pub fn withdraw_call(peer: &Peer, ticket: Ticket) {
    if let Some(PendingCall::Start(child)) = peer.with(|in_flight| in_flight.calls.remove(&ticket)).flatten() {
        peer.tell(&Frame::EndChild { child, is_late: true }, &[]);
    }
}

/// Returns false if the message has gone.
pub fn withdraw_message(peer: &Peer, ticket: Ticket, lane: u32) -> bool {
    peer.with(|in_flight| in_flight.lanes.withdraw(ticket, lane)) == Some(true)
}

/// Returns an address by which to find the peer again. The address behind a name is not known yet.
pub fn watch(peer: &Peer, from: Sender<'_>, watch: CallId, whom: Target<'_>) -> Outcome<Address> {
    let address = if let Target::Address(address) = whom { address } else { peer.id() };
    peer.begin(&Frame::Watch { from: from.ticket(watch), whom }, &[], from.author(), |in_flight| {
        in_flight.watches.insert(from.ticket(watch), address);
        Ok(())
    })?;
    Ok(address)
}

/// Returns false if the notice is under way.
pub fn unwatch(peer: &Peer, from: Ticket) -> bool {
    let was_set = peer.with(|in_flight| in_flight.watches.remove(&from)).flatten().is_some();
    if was_set {
        peer.tell(&Frame::Unwatch { from }, &[]);
    }
    was_set
}

/// Only the other node knows the names of an address, so it has the last word on the `kill` grant. What is sure to be denied
/// there is denied here.
pub fn command(peer: &Peer, from: Sender<'_>, grants: &Grants, whom: Target<'_>, command: Command) -> Outcome {
    let layers: Vec<_> = grants.0.iter().map(|(_, granted)| granted.kill.clone()).collect();
    let parent = peer.with(|in_flight| {
        let address = match whom {
            Target::Address(address) => address,
            Target::Name(name) => *in_flight.names.get(name)?,
        };
        in_flight.children.get(&address).map(|child| child.parent)
    });
    match whom {
        _ if parent.flatten() == Some(from.address) => {}
        Target::Name(name) => grants.check(Permission::Kill(scope::local(name)))?,
        Target::Address(_) if layers.iter().any(Vec::is_empty) => grants.check(Permission::Kill("*"))?,
        Target::Address(_) => {}
    }
    peer.begin(&Frame::Command { from: from.address, whom, command, grants: layers }, &[], from.author(), |_| Ok(()))
}
