//! What the CLI and the library do to actors on another node. Each waits for that node's answer.

use std::time::Duration;

use crate::actor::address::{Address, Target};
use crate::actor::calls::Purpose;
use crate::actor::envelope::{Envelope, Ticket};
use crate::actor::failure::{Failure, Reason, Status};
use crate::cluster::{Call, Child, Frame, Order, Peer, Question, Spawn};
use crate::node::Node;
use crate::sandbox::host::{Outcome, Payload};

impl Node {
    fn ask_peer<'a>(
        &self,
        peer: &Peer,
        timeout: Duration,
        frame: impl FnOnce(Ticket) -> Frame<'a>,
        body: &[u8],
        call: Call,
    ) -> Outcome<Envelope> {
        let mut asked = None;
        let answer =
            self.ask(timeout, |from| peer.ask(*asked.insert(from), &frame(from), body, self.outside_mail(), call));
        asked.map(|ticket| self.withdraw_call(ticket, Purpose::Remote(peer.id())));
        answer
    }

    pub(in crate::node) fn call_peer(
        &self,
        peer: &Peer,
        to: Target<'_>,
        request: Payload<'_>,
        timeout: Duration,
    ) -> Outcome<Envelope> {
        self.ask_peer(
            peer,
            timeout,
            |from| Frame::Request { from, to, format: request.format },
            request.body,
            Call::Reply,
        )
    }

    pub(in crate::node) fn question_peer(
        &self,
        peer: &Peer,
        about: Target<'_>,
        question: Question,
        body: &[u8],
    ) -> Outcome<Envelope> {
        self.ask_peer(peer, self.call_timeout(), |from| Frame::Question { from, about, question }, body, Call::Reply)
    }

    pub(in crate::node) fn kill_at_peer(&self, peer: &Peer, whom: Target<'_>, timeout: Duration) -> Outcome {
        let whom = Target::Address(self.question_peer(peer, whom, Question::Address, &[])?.source);
        let mut watching = None;
        let notice = self.ask(timeout, |from| {
            self.watch_remote(peer, *watching.insert(from), whom, self.outside_mail())?;
            peer.tell(&Frame::Order { from: from.caller, whom, order: Order::Kill, grants: Vec::new() }, &[]);
            Ok(())
        });
        watching.map(|ticket| self.unwatch_remote(peer.id(), ticket));
        match notice? {
            Envelope { format, body, .. } if format == Reason::NodeDown as u32 => {
                Err(Status::NODE_DOWN.because(String::from_utf8_lossy(&body).into_owned()))
            }
            _ => Ok(()),
        }
    }

    /// Starts the founder of a new family on the node of `place`, from a module of that node's manifest. Returns
    /// nothing if that is this node.
    pub fn launch_at(
        &self,
        place: Address,
        module: &str,
        name: Option<&str>,
        args: Payload<'_>,
    ) -> Result<Option<Address>, Failure> {
        if self.remote.is_none() && place.origin_of() != self.directory.origin() {
            return self.nodes().map(|_| None);
        }
        let Some(peer) = self.route(Target::Address(place))? else { return Ok(None) };
        let (module, name, format) = (module.into(), name.map(String::from), args.format);
        let spawn = |from| Frame::Spawn(Spawn { from, module, name, format, is_linked: false, heritage: None });
        let child = Child { parent: Address::NOBODY, name: None, is_linked: false, _descent: None };
        let timeout = Duration::from_nanos(self.limits.start_time());
        self.ask_peer(&peer, timeout, spawn, args.body, Call::Birth(Box::new(child)))
            .map(|started| Some(started.source))
    }
}
