//! Another node: the link to it, and the in-flight state of that link. One lock covers both, so whatever is begun
//! on a link is either ended by the other node or found when the link breaks. No other lock is taken under it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::sync::Notify;

use super::frame::{self, Reassembly};
use super::lanes::{self, Lanes};
use super::link::{Arrival, Link, Position};
use super::store::Incarnation;
use super::{Credit, Frame, Letter};
use crate::actor::address::{Address, Target};
use crate::actor::budget::{Budget, Charge};
use crate::actor::envelope::{CallId, Ticket};
use crate::actor::failure::{Failure, Status};
use crate::actor::lineage::Descent;
use crate::actor::mailbox::Refusal;
use crate::actor::scope::OPERATOR;

/// The most that is queued for one node, and the most that it has waiting here. Families meet their own limits first.
pub const BUFFER_BYTES: usize = 1 << 30;

/// On whose behalf a frame is sent, and what pays for it until it has gone.
#[derive(Clone, Copy)]
pub struct Author<'a> {
    pub tenant: &'a str,
    pub budget: &'a Arc<Budget>,
}

/// An actor that this node has spawned on the other node.
pub struct RemoteChild {
    pub parent: Address,
    pub name: Option<String>,
    pub is_linked: bool,
    pub _descent: Option<Descent>,
}

pub enum PendingCall {
    Reply,
    /// A spawn whose child has no address yet. It becomes `Start` once the child has one.
    Spawn(Box<RemoteChild>),
    Start(Address),
}

#[derive(Default)]
pub struct InFlight {
    pub calls: FxHashMap<Ticket, PendingCall>,
    pub lanes: Lanes,
    /// This node's watches on the other's actors, and the other's on this node's.
    pub watches: FxHashMap<Ticket, Address>,
    pub watchers: HashMap<Ticket, (Address, Charge)>,
    pub children: HashMap<Address, RemoteChild>,
    /// The children that were spawned with a global name.
    pub names: HashMap<String, Address>,
    /// Local actors that end when their parent on the other node ends.
    pub dependents: FxHashSet<Address>,
}

#[derive(Default)]
struct State {
    link: Link,
    in_flight: InFlight,
    /// Credit owed to the other node, summed by sender and lane until the next packet is sent.
    owed: HashMap<(Address, u32), u64>,
    has_heard: bool,
    is_closed: bool,
    /// Whether the other node has asked for no more mail.
    refuses_mail: bool,
    /// Whether the other node has answered this node's request for no more mail.
    has_flushed: bool,
}

pub struct Peer {
    pub(super) incarnation: Incarnation,
    /// A node of an older release would break the link at a tenant's frame.
    knows_tenants: bool,
    /// Pays for the other node's mail that waits here.
    pub budget: Arc<Budget>,
    state: Mutex<State>,
    /// Only the cluster's tasks take this.
    pub(super) reassembly: Mutex<Reassembly>,
    pub(super) is_due: Notify,
    /// Whether the next packet that comes follows a time in which the two nodes were disconnected.
    pub(super) is_resuming: AtomicBool,
}

impl Peer {
    pub(super) fn new(
        incarnation: Incarnation,
        own: Incarnation,
        knows_tenants: bool,
        memory: &Arc<Budget>,
    ) -> Arc<Self> {
        let budget = Budget::new("buffer for one node", BUFFER_BYTES, Some(memory.clone()));
        let is_resuming = AtomicBool::new(incarnation.term > 1 || own.term > 1);
        Arc::new(Self {
            incarnation,
            knows_tenants,
            budget,
            state: Mutex::default(),
            reassembly: Mutex::default(),
            is_due: Notify::new(),
            is_resuming,
        })
    }

    pub fn id(&self) -> Address {
        self.incarnation.node
    }

    fn change<T>(&self, act: impl FnOnce(&mut State) -> Result<T, Failure>) -> Result<T, Failure> {
        let mut state = self.state.lock();
        if state.is_closed {
            return Err(Status::NODE_DOWN.because(format!("node down: {} is gone", self.id())));
        }
        let (was_due, done) = (state.is_due(), act(&mut state));
        if !was_due && state.is_due() {
            drop(state);
            self.is_due.notify_one();
        }
        done
    }

    /// Has `note` update the in-flight state, and queues the frame unless that fails.
    pub fn begin(
        &self,
        frame: &Frame<'_>,
        body: &[u8],
        author: Author<'_>,
        note: impl FnOnce(&mut InFlight) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        frame::check_size(body)?;
        self.check_knows(author)?;
        let charge = frame.charge(body, author.budget)?;
        self.change(|state| {
            if !matches!(frame, Frame::Answer { .. } | Frame::Watch { .. }) {
                self.check_takes_mail(state)?;
            }
            note(&mut state.in_flight).map(|()| state.link.push(author.tenant, frame, body, Some(charge)))
        })
    }

    fn check_knows(&self, author: Author<'_>) -> Result<(), Failure> {
        if self.knows_tenants || author.tenant == OPERATOR {
            return Ok(());
        }
        Err(Status::NODE_DOWN.because(format!("node down: {} is of a version that has no tenants", self.id())))
    }

    fn check_takes_mail(&self, state: &State) -> Result<(), Failure> {
        if state.refuses_mail {
            return Err(Status::NODE_DOWN.because(format!("node down: {} is stopping", self.id())));
        }
        Ok(())
    }

    pub fn note_flushed(&self) {
        self.state.lock().has_flushed = true;
    }

    /// Queues a frame for all of `peers` that are still there, or for none.
    pub fn broadcast(peers: &[Arc<Self>], frame: &Frame<'_>, body: &[u8], author: Author<'_>) -> Result<(), Failure> {
        frame::check_size(body)?;
        let peers = peers.iter().filter(|peer| peer.check_knows(author).is_ok());
        let charges = peers.clone().map(|_| frame.charge(body, author.budget));
        for (peer, charge) in peers.zip(charges.collect::<Result<Vec<_>, _>>()?) {
            peer.push(author.tenant, frame, body, Some(charge));
        }
        Ok(())
    }

    /// Queues a frame that expects an answer, and records `call` as pending until the answer arrives.
    pub fn ask(
        &self,
        from: Ticket,
        frame: &Frame<'_>,
        body: &[u8],
        author: Author<'_>,
        call: PendingCall,
    ) -> Result<(), Failure> {
        self.begin(frame, body, author, |in_flight| match frame {
            &Frame::Request { to, .. } if in_flight.lanes.has_line(from.caller, to) => Err(Refusal::Full.explain(to)),
            _ => {
                in_flight.calls.insert(from, call);
                Ok(())
            }
        })
    }

    /// Queues a short frame that results from an earlier one, and so is never refused.
    pub fn tell(&self, frame: &Frame<'_>, body: &[u8]) {
        self.push(OPERATOR, frame, body, None);
    }

    /// Queues a frame, or drops it if the peer is gone.
    fn push(&self, tenant: &str, frame: &Frame<'_>, body: &[u8], charge: Option<Charge>) {
        _ = self.change(|state| {
            state.link.push(tenant, frame, body, charge);
            Ok(())
        });
    }

    /// Sends a message. With a `call`, the message may wait in a full lane, and the lane's number is then returned.
    pub fn send(&self, letter: Letter<'_>, call: Option<CallId>) -> Result<Option<u32>, Failure> {
        frame::check_size(letter.body)?;
        self.check_knows(letter.author)?;
        self.change(|state| {
            self.check_takes_mail(state).and_then(|()| state.in_flight.lanes.send(letter, call, &mut state.link))
        })
    }

    /// Gives the other node credit for one of its messages that is no longer in flight.
    pub fn pay(&self, to: Address, Credit { lane, weight }: Credit) {
        _ = self.change(|state| {
            *state.owed.entry((to, lane)).or_default() += u64::from(weight);
            Ok(())
        });
    }

    /// Applies credit from the other node, and returns the senders whose waiting messages it has released.
    pub fn collect(&self, from: Address, lane: u32, weight: u64) -> Vec<Ticket> {
        let release = |state: &mut State| {
            // Messages that wait for a node that is stopping never go, and fail once it has left.
            self.check_takes_mail(state).map(|()| state.in_flight.lanes.credit(from, lane, weight, &mut state.link))
        };
        self.change(release).unwrap_or_default()
    }

    pub fn with<T>(&self, act: impl FnOnce(&mut InFlight) -> T) -> Option<T> {
        self.change(|state| Ok(act(&mut state.in_flight))).ok()
    }
}

/// Methods that the cluster's tasks call.
impl Peer {
    /// Makes the next packet. Returns `None` if no packet is due and none is `forced`.
    pub(super) fn cut<T>(&self, most: usize, forced: bool, write: impl FnOnce(Position, &[u8]) -> T) -> Option<T> {
        let mut state = self.state.lock();
        for ((to, lane), weight) in std::mem::take(&mut state.owed) {
            state.link.push(OPERATOR, &Frame::Credit { to, lane, weight }, &[], None);
        }
        (!state.is_closed && (forced || state.link.is_due())).then(|| state.link.cut(most, write))
    }

    pub(super) fn arrive(&self, position: Position, len: usize) -> Arrival {
        let arrive = |state: &mut State| {
            let arrival = state.link.arrive(position, len);
            state.has_heard |= arrival == Arrival::Next;
            Ok(arrival)
        };
        self.change(arrive).unwrap_or(Arrival::Stale)
    }

    /// Returns whether a packet has arrived since the last call, and how many bytes are queued. Returns `None` once the
    /// peer is closed.
    pub(super) fn look(&self) -> Option<(bool, usize)> {
        self.change(|state| Ok((std::mem::take(&mut state.has_heard), state.link.unsent()))).ok()
    }

    /// Refuses all further mail for the other node, and tells it where the mail so far ends.
    pub(super) fn stop_mail(&self) {
        if !std::mem::replace(&mut self.state.lock().refuses_mail, true) {
            self.tell(&Frame::Flushed, &[]);
        }
    }

    pub(super) fn has_flushed(&self) -> bool {
        self.state.lock().has_flushed
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.state.lock().link.unsent() == 0
    }

    /// Resets the link, in the next epoch unless the other node has named one.
    pub(super) fn restart(&self, epoch: Option<u64>) -> InFlight {
        *self.reassembly.lock() = Reassembly::default();
        let mut state = self.state.lock();
        state.link = Link::new(epoch.unwrap_or(state.link.epoch + 1));
        state.owed.clear();
        self.is_resuming.store(true, Relaxed);
        self.is_due.notify_one();
        std::mem::take(&mut state.in_flight)
    }

    pub(super) fn close(&self) -> InFlight {
        std::mem::replace(&mut *self.state.lock(), State { is_closed: true, ..State::default() }).in_flight
    }
}

impl State {
    fn is_due(&self) -> bool {
        self.link.is_due() || !self.owed.is_empty()
    }
}

impl Frame<'_> {
    fn charge(&self, body: &[u8], budget: &Arc<Budget>) -> Result<Charge, Failure> {
        Charge::new(budget, lanes::weight(body) + self.extra_bytes())
    }

    /// The bytes of the frame's strings.
    fn extra_bytes(&self) -> usize {
        let text = |target: &Target<'_>| if let Target::Name(name) = target { name.len() } else { 0 };
        match self {
            Self::Request { to: whom, .. } | Self::Watch { whom, .. } | Self::Query { about: whom, .. } => text(whom),
            Self::Command { whom, grants, .. } => text(whom) + grants.iter().flatten().map(String::len).sum::<usize>(),
            Self::Publish { topic, .. } => topic.len(),
            Self::Spawn(spawn) => spawn.text_bytes(),
            _ => 0,
        }
    }
}
