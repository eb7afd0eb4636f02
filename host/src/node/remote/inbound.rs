//! What another node asks of this one. It can speak only for its own actors, and answer only what it was asked.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::actor::address::{Address, Target};
use crate::actor::budget::Charge;
use crate::actor::envelope::{Envelope, Kind, Ticket, format};
use crate::actor::failure::{Failure, Reason, Status};
use crate::actor::grants::{Granted, Grants};
use crate::actor::mailbox::Refusal;
use crate::clock;
use crate::cluster::{Answer, Credit, Frame, Order, Peer, Question};
use crate::log::{Allowed, Level, Speaker};
use crate::node::Node;
use crate::sandbox::host::{Outcome, Payload};

/// What a watch costs the node of the watched.
const WATCH_BYTES: usize = 128;

/// A guest's own causes are cut to this too.
const CAUSE_BYTES: usize = 8192;

impl Node {
    pub(super) fn take_frame(&self, peer: &Arc<Peer>, frame: Frame<'_>, body: &[u8]) -> Outcome {
        if let Some(sender) = frame.sender()
            && !self.is_of(peer, sender)
        {
            return Err(Status::INVALID.because(format!("it spoke for {sender}, which is not its own")));
        }
        match frame {
            Frame::Message { from, lane, to, format } => {
                return self.take_message(peer, from, lane, to, Payload { format, body });
            }
            Frame::Credit { to, lane, weight } => {
                for Ticket { caller, call } in peer.collect(to, lane, weight) {
                    self.wake(self.answer(caller, Envelope::empty(Kind::Reply, peer.id(), call)));
                }
            }
            Frame::Request { from, to, format } => match self.mail(to, Kind::Request, from, Payload { format, body }) {
                Ok(woken) => self.wake(woken),
                Err(failure) => self.fail(from, self.directory.origin(), &failure),
            },
            Frame::Answer { to, kind, source, format } => {
                self.take_answer(peer, to, kind, source, Payload { format, body })
            }
            Frame::Question { from, about, question } => match self.take_question(from.caller, about, question, body) {
                Ok((source, body)) => self.wake(self.reply(from, source, Payload { format: format::RAW, body: &body })),
                Err(failure) => self.fail(from, self.directory.origin(), &failure),
            },
            Frame::Watch { from, whom } => return self.take_watch(peer, from, whom),
            Frame::Watching { to, whom } => {
                _ = peer.with(|dealings| dealings.watches.get_mut(&to).map(|known| *known = whom))
            }
            Frame::Unwatch { from } => {
                if let Some((whom, _charge)) = peer.with(|dealings| dealings.watchers.remove(&from)).flatten() {
                    self.withdraw_watcher(whom, from);
                }
            }
            Frame::Order { from, whom, order, grants } => {
                if let Err(failure) = self.take_order(from, whom, order, grants)
                    && self.counters.dead_letter_lines.lock().allow(clock::now(), 1) == Allowed::Yes
                {
                    self.log.line(
                        Level::Warn,
                        Speaker::Cluster,
                        format_args!("{from} cannot end or signal {whom}: {failure}"),
                    );
                }
            }
            Frame::Flushed => peer.note_flushed(),
            Frame::Spawn(spawn) => self.queue_birth(peer, spawn, body),
            Frame::Born { to, child } => self.note_birth(peer, to, child),
            Frame::Disown { child, is_late } => self.end_fostered(peer, child, is_late),
            Frame::Gone { child } => self.note_death(peer, child),
            Frame::Publish { from, topic, format } => self.queue_published(peer, from, topic, Payload { format, body }),
        }
        Ok(())
    }

    pub(super) fn is_of(&self, peer: &Peer, address: Address) -> bool {
        address.origin_of() == peer.id() || self.peer(address).is_some_and(|home| home.id() == peer.id())
    }

    /// At a full mailbox it waits in line, and its credit with it.
    fn take_message(&self, peer: &Peer, from: Address, lane: u32, to: Target<'_>, message: Payload<'_>) -> Outcome {
        let (credit, mut admitted) = (Credit::new(lane, message.body), Vec::new());
        let (envelope, mut overdraft) = (Envelope::new(Kind::Message, from, 0, message.format, message.body), None);
        let posted = self.reach(to, |mailbox, receiver| match mailbox.post(receiver, envelope.clone()) {
            Err(Refusal::Full) => {
                let cost = Charge::new(&peer.budget, credit.weight as usize);
                let cost = cost.map_err(|failure| Refusal::Budget(overdraft.insert(failure).clone()))?;
                let waiting = Envelope { id: credit.id(), ..envelope.clone() };
                mailbox.join_line(receiver, waiting, cost, &mut admitted).map(|(_, woken)| (Some(receiver), woken))
            }
            posted => posted.map(|woken| (None, woken)),
        });
        match posted.map(|(line, woken)| (line, self.wake(woken))) {
            Ok((Some(receiver), ())) => self.tell_admitted(receiver, &mut admitted),
            Ok((None, ())) => peer.pay(from, credit),
            Err(failure) => {
                self.count_dead_letters(1, &failure);
                peer.pay(from, credit);
            }
        }
        overdraft.map_or(Ok(()), Err)
    }

    fn take_answer(
        &self,
        peer: &Peer,
        to: Ticket,
        kind: Answer,
        source: Address,
        Payload { format, body }: Payload<'_>,
    ) {
        let is_awaited = peer.with(|dealings| match kind {
            Answer::Notice => dealings.watches.remove(&to).is_some(),
            _ => dealings.calls.remove(&to).is_some(),
        });
        let cause = || String::from_utf8_lossy(&body[..body.len().min(CAUSE_BYTES)]);
        let envelope = |kind, body: &[u8]| Envelope::new(kind, source, to.call, format, body);
        match kind {
            _ if is_awaited != Some(true) => {
                _ = self.counters.discarded_replies.fetch_add((kind == Answer::Reply).into(), Relaxed)
            }
            Answer::Reply => self.wake(self.answer(to.caller, envelope(Kind::Reply, body))),
            Answer::Failure => self.wake(self.answer(to.caller, envelope(Kind::Failure, cause().as_bytes()))),
            Answer::Notice => self.notify_last(peer, to.caller, envelope(Kind::Notice, cause().as_bytes())),
        }
    }

    /// Posts a notice behind the messages that wait in line.
    pub(super) fn notify_last(&self, peer: &Peer, watcher: Address, notice: Envelope) {
        if watcher == self.directory.origin() {
            return self.answer_outside(notice);
        }
        let cost = Charge::regardless(&peer.budget, notice.load().weight);
        _ = self.slot(watcher).mailbox.post_last(watcher, notice, cost).map(|woken| self.wake(woken));
    }

    /// Returns the source and the body of the reply.
    fn take_question(
        &self,
        from: Address,
        about: Target<'_>,
        question: Question,
        body: &[u8],
    ) -> Outcome<(Address, Vec<u8>)> {
        let (address, role) = self.with_target(about, |ties| (ties.address, ties.role.clone()))?;
        match question {
            Question::Address => {}
            Question::Methods => return Ok((address, role.blueprint.module.methods().into())),
            Question::Signal(number) => self.admit(|| self.signal_here(about, number))?,
            Question::Send(format) => self.send_here(from, about, Payload { format, body })?,
        }
        Ok((address, Vec::new()))
    }

    fn take_watch(&self, peer: &Peer, from: Ticket, whom: Target<'_>) -> Outcome {
        let mut charge = Some(Charge::new(&peer.budget, WATCH_BYTES)?);
        let watched = self.with_target(whom, |ties| {
            let entry = charge.take().map(|charge| (ties.address, charge));
            let is_new =
                peer.with(|dealings| entry.is_some_and(|entry| dealings.watchers.insert(from, entry).is_none()));
            (is_new == Some(true) && ties.more().watchers.insert(from)).then_some(ties.address)
        });
        match (watched, whom) {
            (Ok(None), _) => return Err(Status::INVALID.because("it set one watch twice")),
            (Ok(Some(address)), Target::Name(_)) => peer.tell(&Frame::Watching { to: from, whom: address }, &[]),
            (Ok(Some(_)), Target::Address(_)) => {}
            (Err(_), _) => {
                let source = if let Target::Address(address) = whom { address } else { Address::NOBODY };
                peer.tell(
                    &Frame::Answer { to: from, kind: Answer::Notice, source, format: Reason::Absent as u32 },
                    &[],
                );
            }
        }
        Ok(())
    }

    fn take_order(
        &self,
        from: Address,
        whom: Target<'_>,
        order: Order,
        grants: Vec<Vec<String>>,
    ) -> Result<(), Failure> {
        let layer = |kill| ("NAME".into(), Granted { kill, ..Granted::default() });
        let grants = Grants(grants.into_iter().map(layer).collect());
        let allowed = self.with_target(whom, |ties| {
            if ties.parent == from { Ok(ties.address) } else { grants.check_kill(ties.names()).map(|()| ties.address) }
        });
        self.carry_out(order, allowed??, from)
    }
}
