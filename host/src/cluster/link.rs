//! A stream of bytes each way between two nodes, cut into packets. It has no I/O and no clock.
//!
//! Nothing is sent twice. Each packet says where in the stream it starts, so a gap shows, at the latest with the
//! next empty packet. The end that sees a gap starts a new epoch, and the other follows when it hears of that.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::Frame;
use super::store::Incarnation;
use crate::actor::budget::Charge;

const MAGIC: &[u8] = b"wasp";
pub const VERSION: u8 = 1;

/// The maximum length of a header.
pub const HEADER_BYTES: usize = 80;

/// The most unacknowledged bytes to one node. This limit keeps the server from dropping a node as a slow consumer.
const WINDOW: u64 = 4 << 20;

/// A queue up to this size keeps its allocation when it empties.
const KEPT_BYTES: usize = 1 << 20;

/// A packet is [`MAGIC`], [`VERSION`], this header in postcard, and a part of the stream.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Header {
    pub from: Incarnation,
    pub to_term: u64,
    /// The receiver reads on only once it has this revision of the store, so it knows each name that the sender knew.
    pub revision: u64,
    pub position: Position,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Position {
    epoch: u64,
    offset: u64,
    /// How many bytes of the opposite stream have been received.
    received: u64,
}

impl Header {
    pub fn write(&self, bytes: &[u8]) -> Vec<u8> {
        let mut packet = Vec::with_capacity(HEADER_BYTES + bytes.len());
        packet.extend(MAGIC.iter().chain(&[VERSION]));
        packet = postcard::to_extend(self, packet).expect("a header is numbers");
        packet.extend_from_slice(bytes);
        packet
    }

    /// Parses a packet. If the packet's version is what is wrong, the error holds that version.
    pub fn read(packet: &[u8]) -> Result<(Self, &[u8]), Option<u8>> {
        match packet.strip_prefix(MAGIC) {
            Some([VERSION, rest @ ..]) => postcard::take_from_bytes(rest).map_err(|_| None),
            Some([version, ..]) => Err(Some(*version)),
            _ => Err(None),
        }
    }
}

#[derive(Debug, PartialEq)]
#[must_use]
pub enum Arrival {
    /// The packet is next in the stream.
    Next,
    /// The packet is from an earlier epoch, or is a duplicate.
    Stale,
    /// The link must start over in this epoch, and then look at the packet again.
    Break(u64),
}

#[derive(Default)]
pub struct Link {
    pub epoch: u64,
    /// Outgoing bytes. Those from `start` on have not been sent yet.
    queue: Vec<u8>,
    start: usize,
    /// Each charge is held until the stream has been sent up to its offset.
    charges: VecDeque<(u64, Charge)>,
    sent: u64,
    acknowledged: u64,
    received: u64,
    /// How much of `received` the other end has been told of.
    told: u64,
}

impl Link {
    pub fn new(epoch: u64) -> Self {
        Self { epoch, ..Self::default() }
    }

    pub fn unsent(&self) -> usize {
        self.queue.len() - self.start
    }

    pub fn push(&mut self, tenant: &str, frame: &Frame<'_>, body: &[u8], charge: Option<Charge>) {
        frame.append(tenant, body, &mut self.queue);
        let end = self.sent + self.unsent() as u64;
        self.charges.extend(charge.map(|charge| (end, charge)));
    }

    fn sendable(&self) -> usize {
        self.unsent().min((WINDOW - (self.sent - self.acknowledged)) as usize)
    }

    /// Whether a packet is due before the next heartbeat.
    pub fn is_due(&self) -> bool {
        self.sendable() > 0 || self.received - self.told >= WINDOW / 4
    }

    /// Has `write` make the next packet, with at most `most` bytes of the stream.
    pub fn cut<T>(&mut self, most: usize, write: impl FnOnce(Position, &[u8]) -> T) -> T {
        let (len, position) =
            (self.sendable().min(most), Position { epoch: self.epoch, offset: self.sent, received: self.received });
        let packet = write(position, &self.queue[self.start..][..len]);
        (self.start, self.sent, self.told) = (self.start + len, self.sent + len as u64, self.received);
        while self.charges.pop_front_if(|(end, _)| *end <= self.sent).is_some() {}
        if self.start >= self.unsent() {
            self.queue.drain(..std::mem::take(&mut self.start));
            self.queue.shrink_to(KEPT_BYTES.max(2 * self.queue.len()));
            self.charges.shrink_to(1024.max(2 * self.charges.len()));
        }
        packet
    }

    pub fn arrive(&mut self, Position { epoch, offset, received }: Position, len: usize) -> Arrival {
        // Without the upper bound, one packet could use up the epochs.
        if epoch < self.epoch || epoch - self.epoch > u64::from(u32::MAX) {
            Arrival::Stale
        } else if epoch > self.epoch {
            Arrival::Break(epoch)
        } else if offset < self.received {
            Arrival::Stale
        } else if offset > self.received || received > self.sent {
            Arrival::Break(epoch + 1)
        } else {
            (self.received, self.acknowledged) = (offset + len as u64, self.acknowledged.max(received));
            Arrival::Next
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::actor::address::Address;
    use crate::actor::budget::Budget;

    const FRAME: Frame<'_> = Frame::ChildEnded { child: Address(1) };

    fn cut(link: &mut Link) -> (Position, usize) {
        link.cut(1 << 20, |position, bytes| (position, bytes.len()))
    }

    #[test]
    fn a_lost_packet_shows_with_the_next_and_a_doubled_one_is_dropped() {
        let (mut a, mut b) = (Link::default(), Link::default());
        let [first, _lost] = [(); 2].map(|()| {
            a.push("", &FRAME, b"x", None);
            cut(&mut a)
        });
        assert_eq!([(); 2].map(|()| b.arrive(first.0, first.1)), [Arrival::Next, Arrival::Stale]);
        let (beat, len) = cut(&mut a);
        assert_eq!((len, b.arrive(beat, len)), (0, Arrival::Break(1)));
        b = Link::new(1);
        assert_eq!((b.arrive(first.0, first.1), a.arrive(cut(&mut b).0, 0)), (Arrival::Stale, Arrival::Break(1)));
    }

    #[test]
    fn what_is_beyond_the_window_waits_at_the_cost_of_its_sender() {
        let (mut a, mut b, budget) = (Link::default(), Link::default(), Budget::new("test", 1, None));
        a.push("", &FRAME, &vec![0; WINDOW as usize], Charge::new(&budget, 1).ok());
        while a.is_due() {
            let (position, len) = cut(&mut a);
            assert_eq!(b.arrive(position, len), Arrival::Next);
        }
        assert!(a.unsent() > 0 && budget.used() == 1 && b.is_due());
        assert_eq!(a.arrive(cut(&mut b).0, 0), Arrival::Next);
        cut(&mut a);
        assert_eq!((a.unsent(), budget.used()), (0, 0));
    }
}
