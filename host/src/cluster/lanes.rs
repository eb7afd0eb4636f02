//! Credit for messages to another node. Each sender has a lane to each receiver, so a slow receiver holds up
//! only its own senders. A message counts against its lane, and is charged to its family, until it is in the mailbox.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, RandomState};

use rustc_hash::FxHashMap;

use super::link::Link;
use super::{Author, Frame};
use crate::actor::address::{Address, OwnedTarget, Target};
use crate::actor::budget::Charge;
use crate::actor::envelope::{CallId, Envelope, Ticket};
use crate::actor::failure::Failure;
use crate::actor::mailbox::Refusal;

/// A lane's capacity. An empty lane accepts one message of any size.
const LANE_BYTES: usize = 256 << 10;

/// A message on its way out.
#[derive(Clone, Copy)]
pub struct Letter<'a> {
    pub from: Address,
    pub to: Target<'a>,
    pub format: u32,
    pub body: &'a [u8],
    pub author: Author<'a>,
}

/// What the receiver owes for one message. While the message waits in line at a full mailbox, its credit serves as its
/// id there.
#[derive(Clone, Copy)]
pub struct Credit {
    pub lane: u32,
    pub weight: u32,
}

impl Credit {
    pub fn new(lane: u32, body: &[u8]) -> Self {
        Self { lane, weight: weight(body) as u32 }
    }

    /// Packs the credit into an id. The top bit is set, which it never is in a call's id.
    pub fn id(self) -> u64 {
        1 << 63 | u64::from(self.lane) << 32 | u64::from(self.weight)
    }

    pub fn of_id(id: u64) -> Option<Self> {
        (id >> 63 == 1).then_some(Self { lane: (id << 1 >> 33) as u32, weight: id as u32 })
    }
}

pub fn weight(body: &[u8]) -> usize {
    size_of::<Envelope>() + body.len()
}

struct Waiting {
    tenant: Box<str>,
    to: OwnedTarget,
    format: u32,
    body: Box<[u8]>,
    charge: Charge,
}

struct Lane {
    under_way: Charge,
    /// Messages that wait for credit. Call ids rise, so the messages are in the order of sending.
    waiting: BTreeMap<CallId, Waiting>,
}

impl Lane {
    fn has_capacity(under_way: &Charge, body: &[u8]) -> bool {
        under_way.bytes() == 0 || under_way.bytes() + weight(body) <= LANE_BYTES
    }
}

#[derive(Default)]
pub struct Lanes {
    /// A lane's number is a hash of its target. Two targets that collide only share one lane's capacity.
    numbers: RandomState,
    open: FxHashMap<(Address, u32), Lane>,
}

impl Lanes {
    pub(super) fn number(&self, to: Target<'_>) -> u32 {
        (self.numbers.hash_one(to) >> 33) as u32
    }

    /// Whether a request would overtake messages that wait in the lane.
    pub(super) fn has_line(&self, from: Address, to: Target<'_>) -> bool {
        !self.open.is_empty() && self.open.get(&(from, self.number(to))).is_some_and(|lane| !lane.waiting.is_empty())
    }

    /// Sends a message. If the lane is full, a message with a `call` waits, and the lane's number is returned.
    pub(super) fn send(
        &mut self,
        letter: Letter<'_>,
        call: Option<CallId>,
        link: &mut Link,
    ) -> Result<Option<u32>, Failure> {
        let Letter { from, to, format, body, author: Author { tenant, budget } } = letter;
        let (number, charge) = (self.number(to), Charge::new(budget, weight(body)));
        match self.open.entry((from, number)) {
            Entry::Vacant(entry) => _ = entry.insert(Lane { under_way: charge?, waiting: BTreeMap::new() }),
            Entry::Occupied(mut lane) => match (lane.get_mut(), call) {
                (lane, _) if lane.waiting.is_empty() && Lane::has_capacity(&lane.under_way, body) => {
                    lane.under_way.absorb(&mut charge?)
                }
                (lane, Some(call)) => {
                    let (tenant, to) = (tenant.into(), to.into());
                    lane.waiting.insert(call, Waiting { tenant, to, format, body: body.into(), charge: charge? });
                    return Ok(Some(number));
                }
                (_, None) => return Err(Refusal::Full.explain(to)),
            },
        }
        link.push(tenant, &Frame::Message { from, lane: number, to, format }, body, None);
        Ok(None)
    }

    /// Applies credit to a lane, and returns the senders whose waiting messages have now been sent.
    pub(super) fn credit(&mut self, from: Address, number: u32, weight: u64, link: &mut Link) -> Vec<Ticket> {
        let Entry::Occupied(mut entry) = self.open.entry((from, number)) else { return Vec::new() };
        let (Lane { under_way, waiting }, mut gone) = (entry.get_mut(), Vec::new());
        under_way.shrink(under_way.bytes().min(weight as usize));
        while let Some(first) = waiting.first_entry().filter(|first| Lane::has_capacity(under_way, &first.get().body)) {
            let (call, Waiting { tenant, to, format, body, mut charge }) = first.remove_entry();
            link.push(&tenant, &Frame::Message { from, lane: number, to: to.target(), format }, &body, None);
            under_way.absorb(&mut charge);
            gone.push(Ticket { caller: from, call });
        }
        if under_way.bytes() == 0 {
            entry.remove();
        }
        gone
    }

    /// Removes a waiting message. Returns false if it has already been sent.
    pub fn withdraw(&mut self, ticket: Ticket, number: u32) -> bool {
        self.open.get_mut(&(ticket.caller, number)).is_some_and(|lane| lane.waiting.remove(&ticket.call).is_some())
    }

    pub fn waiting(&self) -> impl Iterator<Item = Ticket> {
        self.open.iter().flat_map(|(&(caller, _), lane)| lane.waiting.keys().map(move |&call| Ticket { caller, call }))
    }
}
