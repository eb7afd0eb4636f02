//! What one actor or operator does to another apart from mail: watches, kills, stops, signals, queries, and the start and end
//! of children on other nodes.

use super::{Awaiting, Delivery, Reach, Sender, outbound};
use crate::actor::address::{Address, Target};
use crate::actor::envelope::{CallId, Envelope, Payload, Ticket, format};
use crate::actor::failure::{Outcome, Reason, Status};
use crate::actor::grants::Grants;
use crate::cluster::{Command, Frame, Peer, PendingCall, Query, RemoteChild, Spawn};
use crate::routing::Location;

pub struct Commands<'a, T>(pub(super) &'a Delivery<T>);

impl<T> Commands<'_, T> {
    /// Has one notice come when `whom` ends, or at once if it is not there. Returns the address to give to `unwatch`.
    pub fn watch(&self, from: Sender<'_>, watch: CallId, whom: Target<'_>) -> Outcome<Address> {
        let watched = match self.0.locate(whom) {
            Ok(Location::Here(_)) => self.watch_here(from, watch, whom, drop),
            Ok(Location::Remote(peer)) => outbound::watch(&peer, from, watch, whom),
            Err(failure) => Err(failure),
        };
        watched.or_else(|failure| {
            let exit = match failure.status() {
                Status::NO_SUCH_ACTOR => Reason::Absent.because(""),
                Status::NODE_DOWN | Status::UNAVAILABLE => Reason::NodeDown.because(failure.text()),
                _ => return Err(failure),
            };
            let address = if let Target::Address(address) = whom { address } else { Address::NOBODY };
            self.0.local.wake(self.0.answer(from.address, Envelope::notice(address, watch, &exit)));
            Ok(address)
        })
    }

    /// `before` gets each address that is tried, before the watch on it is set.
    pub fn watch_here(
        &self,
        from: Sender<'_>,
        watch: CallId,
        whom: Target<'_>,
        before: impl Fn(Address),
    ) -> Outcome<Address> {
        from.reach(self.0.registry(), whom)?;
        self.0.follow_name(whom, |address| {
            before(address);
            self.0.registry().add_watcher(address, from.ticket(watch)).then_some(address)
        })
    }

    /// Returns false if the notice is under way.
    pub fn unwatch(&self, watcher: Ticket, whom: Address) -> bool {
        match self.0.router.locate_address(whom) {
            Ok(Location::Here(_)) => self.0.registry().remove_watcher(whom, watcher),
            Ok(Location::Remote(peer)) => outbound::unwatch(&peer, watcher),
            Err(_) => false,
        }
    }

    /// Kills, stops or signals an actor. The sender must be that actor or its parent, or have a grant for it.
    pub fn command(&self, from: Sender<'_>, grants: &Grants, whom: Target<'_>, command: Command) -> Outcome {
        match self.0.locate(whom)? {
            Location::Here(_) => self.command_here(from, grants, whom, command),
            Location::Remote(peer) => outbound::command(&peer, from, grants, whom, command),
        }
    }

    pub fn command_here(&self, from: Sender<'_>, grants: &Grants, whom: Target<'_>, command: Command) -> Outcome {
        if from.reach(self.0.registry(), whom)? == Reach::Service {
            return Err(Status::DENIED.because("a tenant cannot end or signal a service"));
        }
        let from = from.address;
        let (mut address, own_child) = self.0.read_here(whom, |actor| {
            if actor.parent != from && actor.address != from {
                grants.check_kill(actor.names())?;
            }
            Ok((actor.address, actor.supervised_as().filter(|_| actor.parent == from)))
        })??;
        // A child that its own parent ends is not restarted.
        if let Some(child) = own_child.filter(|_| !matches!(command, Command::Signal(_))) {
            address = child.dismiss().unwrap_or(address);
        }
        match command {
            Command::Kill if from == from.origin_of() => self.0.local.kill(address, Reason::Killed.because("")),
            Command::Kill => self.0.local.kill(address, Reason::Killed.because(format!("by {from}"))),
            Command::Stop => self.0.local.ask_to_stop(address, !self.0.router.is_local(from)),
            Command::Signal(number) => return self.signal_here(Target::Address(address), number),
        }
        Ok(())
    }

    fn signal_here(&self, whom: Target<'_>, number: u32) -> Outcome {
        if !self.0.read_here(whom, |actor| actor.role.code().has_signal())? {
            return Err(Status::INVALID.because(format!("{whom} has no `signal` callback")));
        }
        self.0
            .with_mailbox_here(whom, |mailbox, address| mailbox.signal(address, number))
            .map(|woken| self.0.local.wake(woken))
    }

    /// Asks something of the node that has an actor. That node answers the call itself.
    pub fn query(
        &self,
        from: Sender<'_>,
        call: CallId,
        about: Target<'_>,
        query: Query,
        body: &[u8],
    ) -> Outcome<Awaiting> {
        let location = match self.0.locate(about) {
            // The stop may have ended the receiver, and is then the cause to name.
            Err(_) if matches!(query, Query::Send(_)) => self.0.entrance.admit(|| self.0.locate_receiver(about)),
            location => location,
        };
        match location? {
            Location::Here(_) => self.query_here(from, call, about, query, body).map(|()| Awaiting::Reply),
            Location::Remote(peer) => {
                let frame = Frame::Query { from: from.ticket(call), about, query };
                outbound::ask(&peer, from, call, &frame, body, PendingCall::Reply)
            }
        }
    }

    pub fn query_here(&self, from: Sender<'_>, call: CallId, about: Target<'_>, query: Query, body: &[u8]) -> Outcome {
        from.reach(self.0.registry(), about)?;
        let (mut source, mut code) = (self.0.registry().origin(), None);
        match query {
            Query::Address => source = self.0.read_here(about, |actor| actor.address)?,
            Query::Methods => code = Some(self.0.read_here(about, |actor| actor.role.code().clone())?),
            Query::Signal(number) => self.0.entrance.admit(|| self.signal_here(about, number))?,
            Query::Send(format) => {
                self.0
                    .local
                    .wake(self.0.entrance.admit(|| self.0.post_here(from, None, about, Payload { format, body }))?);
            }
        }
        let body = code.as_ref().map_or("", |code| code.methods()).as_bytes();
        self.0.local.wake(self.0.reply(from.ticket(call), source, Payload { format: format::RAW, body }));
        Ok(())
    }

    /// Asks another node to start an actor. The call ends when that has started.
    pub fn spawn_on(
        &self,
        peer: &Peer,
        from: Sender<'_>,
        spawn: Spawn,
        args: &[u8],
        child: RemoteChild,
    ) -> Outcome<Awaiting> {
        outbound::ask(peer, from, spawn.from.call, &Frame::Spawn(spawn), args, PendingCall::Spawn(Box::new(child)))
    }

    /// Ends a child whose parent has ended.
    pub fn end_child(&self, child: Address) {
        match self.0.router.locate_address(child) {
            Ok(Location::Here(_)) => self.0.local.kill(child, Reason::ParentEnded.because("")),
            Ok(Location::Remote(peer)) => peer.tell(&Frame::EndChild { child, is_late: false }, &[]),
            Err(_) => {}
        }
    }

    /// Tells a parent's node that the child has ended, and no longer counts toward the parent's limits.
    pub fn report_end(&self, parent: Address, child: Address) {
        match self.0.router.locate_address(parent) {
            Ok(Location::Here(_)) => self.0.registry().unlink(parent, child),
            Ok(Location::Remote(peer)) => {
                peer.with(|in_flight| in_flight.dependents.remove(&child));
                peer.tell(&Frame::ChildEnded { child }, &[]);
            }
            Err(_) => {}
        }
    }
}
