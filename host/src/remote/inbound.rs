//! The frames that come from another node. That node can speak only for its own actors, and answer only what it was asked.

use std::sync::Arc;

use super::backlog::Backlog;
use super::spawns::SpawnQueue;
use crate::actor::address::{Address, Target};
use crate::actor::budget::Charge;
use crate::actor::envelope::{Envelope, Kind, Payload, Ticket, format};
use crate::actor::failure::{Outcome, Reason, Status};
use crate::actor::grants::{Granted, Grants};
use crate::actor::mailbox::{Mailbox, Refusal};
use crate::actor::scope;
use crate::application::Tenant;
use crate::cluster::{Answer, Command, Credit, Frame, Peer, PendingCall};
use crate::delivery::{Reach, Sender};
use crate::log::Speaker;
use crate::runtime::Runtime;
use crate::sampling;

/// What a watch costs the node of the watched actor.
const WATCH_BYTES: usize = 128;

/// The text of a failure or a notice is cut to this length.
const CAUSE_BYTES: usize = 8192;

/// The link that a frame has come on.
pub struct Link<'a> {
    pub runtime: &'static Runtime,
    pub peer: &'a Arc<Peer>,
    /// On whose behalf the frame was sent.
    pub tenant: &'static Tenant,
}

impl Link<'_> {
    /// An error breaks the link.
    pub fn receive(&self, frame: Frame<'_>, body: &[u8], spawns: &SpawnQueue, published: &Backlog) -> Outcome {
        let (delivery, peer) = (self.runtime.delivery(), self.peer);
        if let Some(sender) = frame.sender().filter(|&sender| !self.speaks_for(sender)) {
            return Err(Status::INVALID.because(format!("it spoke for {sender}, which is not its own")));
        }
        match frame {
            Frame::Message { from, lane, to, format } => {
                return self.take_message(from, lane, to, Payload { format, body });
            }
            Frame::Credit { to, lane, weight } => {
                peer.collect(to, lane, weight).into_iter().for_each(|sender| delivery.succeed(sender, peer.id()));
            }
            Frame::Request { from, to, format } => {
                let posted =
                    delivery.post_here(self.sender(from.caller), Some(from.call), to, Payload { format, body });
                self.fail_unless(from, posted.map(|woken| delivery.local.wake(woken)));
            }
            Frame::Answer { to, kind, source, format } => self.take_answer(to, kind, source, Payload { format, body }),
            Frame::Query { from, about, query } => self.fail_unless(
                from,
                delivery.commands().query_here(self.sender(from.caller), from.call, about, query, body),
            ),
            Frame::Watch { from, whom } => return self.take_watch(from, whom),
            Frame::Watching { to, whom } => {
                _ = peer.with(|in_flight| in_flight.watches.get_mut(&to).map(|known| *known = whom))
            }
            Frame::Unwatch { from } => {
                if let Some((whom, _charge)) = peer.with(|in_flight| in_flight.watchers.remove(&from)).flatten() {
                    delivery.registry().remove_watcher(whom, from);
                }
            }
            Frame::Command { from, whom, command, grants } => self.take_command(from, whom, command, grants),
            Frame::Spawn(spawn) => {
                self.fail_unless(spawn.from, spawns.push(peer, self.sender(spawn.from.caller), spawn, body))
            }
            Frame::Spawned { to, child } => self.note_child(to, child),
            Frame::EndChild { child, is_late } => self.end_child(child, is_late),
            Frame::ChildEnded { child } => self.forget_child(child),
            Frame::Publish { from, topic, format } => {
                if scope::tenant(topic) == &*self.tenant.name {
                    published.add(self.runtime, self.sender(from), topic, Payload { format, body });
                }
            }
            Frame::Flushed => peer.note_flushed(),
            Frame::ForTenant(_) => return Err(Status::INVALID.because("it named two tenants for one frame")),
        }
        Ok(())
    }

    /// A tenant pays for what it has waiting here, so that it cannot use up the link's own budget.
    fn sender(&self, address: Address) -> Sender<'_> {
        let budget = if self.tenant.is_operator() { &self.peer.budget } else { &self.tenant.budgets.mail };
        Sender { address, tenant: self.tenant, budget }
    }

    fn speaks_for(&self, address: Address) -> bool {
        let home = || self.runtime.delivery().router.peer(address);
        address.origin_of() == self.peer.id() || home().is_some_and(|home| home.id() == self.peer.id())
    }

    fn fail_unless(&self, ticket: Ticket, outcome: Outcome) {
        if let Err(failure) = outcome {
            self.runtime.delivery().fail(ticket, self.runtime.registry().origin(), &failure);
        }
    }

    /// At a full mailbox the message waits in line, and its credit is not paid back until it is in.
    fn take_message(&self, from: Address, lane: u32, to: Target<'_>, message: Payload<'_>) -> Outcome {
        let (delivery, credit) = (self.runtime.delivery(), Credit::new(lane, message.body));
        if message.format == format::NUDGE
            && message.body.is_empty()
            && from == self.peer.id()
            && self.tenant.is_operator()
        {
            delivery.nudge_here(to);
            self.peer.pay(from, credit);
            return Ok(());
        }
        let envelope = Envelope::new(Kind::Message, from, 0, message.format, message.body).marked(sampling::draw());
        // The other node has sent more than its credit allows, if this is set.
        let mut overdraft = None;
        let mut admitted = Vec::new();
        let (sender, waiting) = (self.sender(from), || Envelope { id: credit.id(), ..envelope.clone() });
        let post = |mailbox: &Mailbox<_>, receiver| match mailbox.post(receiver, envelope.clone()) {
            Err(Refusal::Full) => {
                let cost = Charge::new(sender.budget, credit.weight as usize);
                let cost = cost.map_err(|failure| Refusal::Budget(overdraft.insert(failure).clone()))?;
                mailbox.join_line(receiver, waiting(), cost, &mut admitted).map(|(_, woken)| (Some(receiver), woken))
            }
            posted => posted.map(|woken| (None, woken)),
        };
        let posted = sender.reach(delivery.registry(), to).and_then(|reach| match reach {
            Reach::Full => delivery.with_mailbox_here(to, post),
            Reach::Service => delivery
                .post_to_service(sender, waiting(), to, true)
                .map(|(service, position, woken)| (position.map(|_| service), woken)),
        });
        match posted.map(|(line_at, woken)| (line_at, delivery.local.wake(woken))) {
            Ok((Some(receiver), ())) => delivery.tell_admitted(receiver, &mut admitted),
            Ok((None, ())) => self.peer.pay(from, credit),
            Err(failure) => {
                sampling::cancel(envelope.mark);
                delivery.local.count_refused(1, &failure);
                delivery.local.count_dead_letters(1, &failure);
                self.peer.pay(from, credit);
            }
        }
        overdraft.filter(|_| self.tenant.is_operator()).map_or(Ok(()), Err)
    }

    fn take_answer(&self, to: Ticket, kind: Answer, source: Address, Payload { format, body }: Payload<'_>) {
        let delivery = self.runtime.delivery();
        let is_awaited = self.peer.with(|in_flight| match kind {
            Answer::Notice => in_flight.watches.remove(&to).is_some(),
            _ => in_flight.calls.remove(&to).is_some(),
        });
        let cause = || String::from_utf8_lossy(&body[..body.len().min(CAUSE_BYTES)]);
        let envelope = |kind, body: &[u8]| Envelope::new(kind, source, to.call.0, format, body);
        match (kind, is_awaited == Some(true)) {
            (Answer::Reply, true) => delivery.local.wake(delivery.reply(to, source, Payload { format, body })),
            (Answer::Failure, true) => {
                delivery.local.wake(delivery.answer(to.caller, envelope(Kind::Failure, cause().as_bytes())))
            }
            (Answer::Notice, true) => {
                post_notice(self.runtime, self.peer, to.caller, envelope(Kind::Notice, cause().as_bytes()))
            }
            (Answer::Reply, false) => delivery.local.count_discarded_reply(),
            (_, false) => {}
        }
    }

    fn take_watch(&self, from: Ticket, whom: Target<'_>) -> Outcome {
        let (delivery, peer) = (self.runtime.delivery(), self.peer);
        let source = if let Target::Address(address) = whom { address } else { Address::NOBODY };
        let charge = match Charge::new(self.sender(from.caller).budget, WATCH_BYTES) {
            Err(failure) if !self.tenant.is_operator() => {
                let notice = Frame::Answer { to: from, kind: Answer::Notice, source, format: Reason::NodeDown.code() };
                peer.tell(&notice, failure.text().as_bytes());
                return Ok(());
            }
            charge => charge?,
        };
        let entry = (Address::NOBODY, charge);
        if peer.with(|in_flight| in_flight.watchers.insert(from, entry)).flatten().is_some() {
            return Err(Status::INVALID.because("it set one watch twice"));
        }
        // The link's entry comes first, because the notice is sent only if that is there.
        let note =
            |address| _ = peer.with(|in_flight| in_flight.watchers.get_mut(&from).map(|entry| entry.0 = address));
        let watched = delivery.commands().watch_here(self.sender(from.caller), from.call, whom, note);
        if watched.is_err() {
            delivery
                .local
                .wake(delivery.answer(from.caller, Envelope::notice(source, from.call, &Reason::Absent.because(""))));
        } else if let (Target::Name(_), Ok(address)) = (whom, watched) {
            peer.tell(&Frame::Watching { to: from, whom: address }, &[]);
        }
        Ok(())
    }

    /// `grants` has the `kill` patterns of the sender and of each of its ancestors.
    fn take_command(&self, from: Address, whom: Target<'_>, command: Command, grants: Vec<Vec<String>>) {
        let layer = |kill| ("NAME".into(), Granted { kill, ..Granted::default() });
        // Only an operator needs no grant.
        let lacking = (grants.is_empty() && from != from.origin_of()).then(Vec::new);
        let grants = Grants(grants.into_iter().chain(lacking).map(layer).collect());
        let is_operators_kill = from == from.origin_of() && matches!(command, Command::Kill);
        match (self.runtime.delivery().commands().command_here(self.sender(from), &grants, whom, command), whom) {
            (Ok(()), Target::Address(address)) if is_operators_kill => self.runtime.expedite(address),
            // The operator repeats a kill until the notice comes.
            (Err(failure), _) if !is_operators_kill => {
                let loss = format_args!("{from} cannot end or signal {whom}: {failure}");
                self.runtime.local().warn_of_loss(Speaker::Cluster, loss);
            }
            _ => {}
        }
    }

    /// The other node has made a child for an actor here.
    fn note_child(&self, spawner: Ticket, address: Address) {
        let noted = self.peer.with(|in_flight| {
            let PendingCall::Spawn(child) =
                std::mem::replace(in_flight.calls.get_mut(&spawner)?, PendingCall::Start(address))
            else {
                return None;
            };
            let is_linked = child.is_linked;
            in_flight.names.extend(child.name.clone().map(|name| (name, address)));
            in_flight.children.insert(address, *child).is_none().then_some(is_linked)
        });
        match noted.flatten() {
            // The spawner has stopped waiting.
            None => self.peer.tell(&Frame::EndChild { child: address, is_late: true }, &[]),
            Some(true) if !self.runtime.registry().link(spawner.caller, address, false) => {
                self.runtime.delivery().commands().end_child(address)
            }
            Some(_) => {}
        }
    }

    fn forget_child(&self, address: Address) {
        let child = self.peer.with(|in_flight| {
            let child = in_flight.children.remove(&address)?;
            if let Some(name) = child.name.as_ref().filter(|&name| in_flight.names.get(name) == Some(&address)) {
                in_flight.names.remove(name);
            }
            Some(child)
        });
        child.flatten().inspect(|child| self.runtime.registry().unlink(child.parent, address));
    }

    /// An actor here has a parent on the other node, which has ended or has stopped waiting for the child to start.
    fn end_child(&self, child: Address, is_late: bool) {
        let parent = self.runtime.registry().read(child, |actor| actor.parent);
        if parent.is_some_and(|parent| self.speaks_for(parent)) {
            let exit = if is_late {
                Reason::Killed.because("it did not start in time")
            } else {
                Reason::ParentEnded.because("")
            };
            self.runtime.local().kill(child, exit);
        }
    }
}

/// Posts a notice about an actor of `peer`'s. It goes behind that actor's messages, which may still wait in line.
pub fn post_notice(runtime: &Runtime, peer: &Peer, watcher: Address, notice: Envelope) {
    let delivery = runtime.delivery();
    if watcher == delivery.registry().origin() {
        return delivery.local.wake(delivery.answer(watcher, notice));
    }
    let cost = Charge::regardless(&peer.budget, notice.load().weight);
    _ = delivery
        .registry()
        .slot(watcher)
        .mailbox
        .post_last(watcher, notice, cost)
        .map(|woken| delivery.local.wake(woken));
}
