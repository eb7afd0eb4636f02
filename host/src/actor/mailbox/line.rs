//! Messages that wait for room, at their senders' cost. They enter the queue in the order that they came.

use super::{Mailbox, Open, Rare, Refusal, Woken};
use crate::actor::address::Address;
use crate::actor::budget::Charge;
use crate::actor::envelope::{Body, Envelope, Kind, Ticket};

/// Senders whose wait for room is over, and who must be told how it ended.
pub type Admitted = Vec<(Ticket, Result<(), Refusal>)>;

impl<T> Mailbox<T> {
    /// Puts a message in line for room, and returns its position. Its id is the sender's call.
    pub fn join_line(
        &self,
        to: Address,
        envelope: Envelope,
        cost: Charge,
        admitted: &mut Admitted,
    ) -> Result<(u64, Woken<T>), Refusal> {
        self.with(to, |open| {
            open.check_size(envelope.load())?;
            open.last_position += 1;
            let position = open.last_position;
            open.rare.get_or_insert_default().line.insert(position, (envelope, cost));
            open.admit(admitted);
            Ok((position, open.wake_for_work()))
        })
    }

    /// Adds a notice or a stop from another node. It goes behind the line, because that node's earlier messages may be
    /// waiting there.
    pub fn post_last(&self, to: Address, notice: Envelope, cost: Charge) -> Result<Woken<T>, Refusal> {
        self.with(to, |open| {
            open.take_one_stop(notice.kind)?;
            match open.rare.as_mut().filter(|rare| !rare.line.is_empty()) {
                Some(rare) => {
                    open.last_position += 1;
                    rare.line.insert(open.last_position, (notice, cost));
                }
                None => open.push_notice(notice),
            }
            Ok(open.wake_for_work())
        })
    }

    /// Takes a message out of line, and returns false if it has already left. The new head of the line is considered
    /// when the actor next takes mail. A mailbox with a line always has mail to take.
    pub fn leave_line(&self, to: Address, position: u64) -> bool {
        let leave = |rare: &mut Box<Rare>| rare.line.remove(&position).is_some() || rare.visitors.leave_line(position);
        self.with(to, |open| Ok(open.rare.as_mut().is_some_and(leave))) == Ok(true)
    }
}

impl<T> Open<T> {
    #[inline]
    pub(super) fn has_line(&self) -> bool {
        self.rare.as_ref().is_some_and(|rare| !rare.line.is_empty())
    }

    /// Queues a notice, without its text if there is no room for the text.
    fn push_notice(&mut self, mut notice: Envelope) {
        if self.make_room(notice.load()).is_err() {
            notice.body = Body::from(&[][..]);
        }
        self.push(notice);
    }

    #[cold]
    pub(super) fn admit(&mut self, admitted: &mut Admitted) {
        let Some(mut rare) = self.rare.take() else { return };
        while let Some(first) = rare.line.first_entry() {
            if first.get().0.kind != Kind::Message {
                self.push_notice(first.remove().0);
                continue;
            }
            let room = self.make_room(first.get().0.load());
            if room == Err(Refusal::Full) {
                break;
            }
            let (envelope, _cost) = first.remove();
            let ticket = envelope.ticket();
            admitted.push((ticket, room.map(|()| self.push(Envelope { id: 0, ..envelope }))));
        }
        self.rare = Some(rare);
    }
}
