//! Moves packets between links and NATS. Each node listens on one subject.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use async_nats::{Subject, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::time::{MissedTickBehavior, interval};

use super::link::{Arrival, HEADER_BYTES, Header, VERSION};
use super::peer::BUFFER_BYTES;
use super::store::Incarnation;
use super::view::MAX_NODES;
use super::{ClusterTask, Peer};
use crate::actor::failure::Status;
use crate::clock;
use crate::log::{Allowed, Level, Rate};

const PACKET_BYTES: usize = 256 << 10;

/// The most bytes of packets that wait for the view to catch up. Further packets are dropped, and show as a gap.
const EARLY_BYTES: usize = 32 << 20;

/// Packets from senders who know more of the store than this node does yet.
#[derive(Default)]
struct Early {
    /// Each sender's packets, and when the first of them arrived.
    senders: HashMap<Incarnation, (Instant, VecDeque<Vec<u8>>)>,
    bytes: usize,
}

impl Early {
    fn keep(&mut self, from: Incarnation, packet: &[u8]) {
        if self.bytes < EARLY_BYTES && (self.senders.len() < MAX_NODES || self.senders.contains_key(&from)) {
            self.bytes += HEADER_BYTES + packet.len();
            self.senders.entry(from).or_insert_with(|| (Instant::now(), VecDeque::new())).1.push_back(packet.into());
        }
    }

    /// Drops the packets that `take` accepts, and all packets of a sender that has waited for `patience`.
    fn retry(&mut self, patience: Duration, mut take: impl FnMut(&[u8]) -> bool) {
        self.senders.retain(|_, (since, packets)| {
            while let Some(packet) = packets.pop_front_if(|packet| take(packet) || since.elapsed() > patience) {
                self.bytes -= HEADER_BYTES + packet.len();
            }
            !packets.is_empty()
        });
    }
}

impl ClusterTask {
    pub(super) async fn read_packets(self: Arc<Self>, mut packets: Subscriber) {
        let (mut early, mut seen, mut complaints) = (Early::default(), self.cluster.seen.subscribe(), Rate::default());
        loop {
            let packet = tokio::select! {
                biased;
                _ = seen.changed(), if !early.senders.is_empty() => {
                    let take = |packet: &[u8]| {
                        Header::read(packet).is_ok_and(|(header, bytes)| self.take(&header, bytes))
                    };
                    early.retry(self.cluster.settings.lease(), take);
                    continue;
                }
                Some(message) = packets.next() => message.payload,
                else => return,
            };
            let read = Header::read(&packet);
            if let Ok((_, frames @ [_, ..])) = read {
                self.cluster.driver.note_packet(frames.len()).await;
            }
            match read {
                Ok((header, bytes)) if !early.senders.contains_key(&header.from) && self.take(&header, bytes) => {}
                Ok((header, _)) => early.keep(header.from, &packet),
                Err(_) if complaints.allow(clock::now(), 1) != Allowed::Yes => {}
                Err(None) => self.node.log(Level::Warn, format_args!("dropped a malformed packet")),
                Err(Some(version)) => self.node.log(
                    Level::Warn,
                    format_args!("dropped a packet of version {version}: this node speaks version {VERSION}"),
                ),
            }
        }
    }

    /// Handles a packet. Returns false if the packet must wait for the view to catch up.
    fn take(&self, header: &Header, bytes: &[u8]) -> bool {
        let view = self.cluster.view();
        if header.to_term != view.own.term {
            return true;
        }
        let is_ready = header.revision <= *self.cluster.seen.borrow() && view.check_standing().is_ok();
        let Some(peer) = view.peer(header.from).filter(|_| is_ready).cloned() else { return false };
        drop(view);
        loop {
            match peer.arrive(header.position, bytes.len()) {
                Arrival::Next => break,
                Arrival::Stale => return true,
                Arrival::Break(epoch) => self.restart(&peer, Some(epoch), "packets were lost"),
            }
        }
        if peer.is_resuming.swap(false, Relaxed) {
            self.node.resume();
        }
        let fed = peer
            .reassembly
            .lock()
            .feed(bytes, &mut |tenant, frame, body| self.node.receive(&peer, tenant, frame, body));
        if let Err(fault) = fed {
            self.restart(&peer, None, fault.text());
        }
        true
    }

    fn restart(&self, peer: &Peer, epoch: Option<u64>, cause: &str) {
        let (node, in_flight) = (peer.id(), peer.restart(epoch));
        self.node.log(Level::Warn, format_args!("the link to the node {node} broke: {cause}"));
        self.node.lose(
            peer,
            in_flight,
            &Status::NODE_DOWN.because(format!("node down: the link to {node} broke: {cause}")),
        );
    }

    /// Runs until the peer is closed. `patience` is how long the peer may be silent.
    pub(super) async fn write_packets(self: Arc<Self>, own: Incarnation, peer: Arc<Peer>, patience: Duration) {
        let (cluster, subject) = (&self.cluster, Subject::from(self.cluster.settings.subject(peer.id())));
        let (mut beats, mut heard) = (interval(cluster.settings.beat()), Instant::now());
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut is_beat = tokio::select! {
                biased;
                _ = beats.tick() => true,
                () = peer.is_due.notified() => false,
            };
            if is_beat {
                let Some((has_heard, unsent)) = peer.look() else { return };
                let is_silent = !has_heard && heard.elapsed() >= patience;
                if has_heard || is_silent {
                    heard = Instant::now();
                }
                if is_silent || unsent > BUFFER_BYTES {
                    self.restart(&peer, None, if is_silent { "it is silent" } else { "it is too far behind" });
                }
            }
            let most = cluster.client.max_payload().min(PACKET_BYTES).saturating_sub(HEADER_BYTES).max(1);
            let write = |position, bytes: &[u8]| {
                Header { from: own, to_term: peer.incarnation.term, revision: cluster.changed.load(Relaxed), position }
                    .write(bytes)
            };
            while let Some(packet) = peer.cut(most, std::mem::take(&mut is_beat), write) {
                // A packet that is refused shows as a gap.
                _ = cluster.client.publish(subject.clone(), Bytes::from(packet)).await;
            }
        }
    }
}
