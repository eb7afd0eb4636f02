//! A UDP socket. It remembers whom it has heard from, so that it can answer them without a grant.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};

use mio::net::UdpSocket;

use super::Account;
use super::readiness::{Readiness, attempt, explain, not_ready};
use crate::actor::budget::Charge;
use crate::actor::endpoint::canonical;
use crate::actor::failure::{Failure, Status};

/// A socket remembers at least this many of the latest senders, and at most twice as many.
const SENDERS: usize = 1 << 16;

/// The bytes charged for each sender: its entry in a table that may be half empty, in each of two generations.
const SENDER_BYTES: usize = 4 * size_of::<SocketAddr>();

pub struct Datagrams {
    pub udp: UdpSocket,
    pub ready: Readiness,
    is_ipv6: bool,
    /// Peers choose the keys, so these sets keep the standard library's keyed hash.
    recent: HashSet<SocketAddr>,
    older: HashSet<SocketAddr>,
    charge: Charge,
}

impl Datagrams {
    pub fn new(udp: UdpSocket, is_ipv6: bool, account: &Account) -> Self {
        let (recent, older, charge) = (HashSet::new(), HashSet::new(), Charge::none(&account.buffers));
        Self { udp, ready: Readiness::default(), is_ipv6, recent, older, charge }
    }

    pub fn move_to(&mut self, account: &Account) -> Result<(), Failure> {
        self.charge.move_to(&account.buffers)
    }

    /// Receives one datagram. The part that does not fit in `buffer` is lost.
    pub fn receive(&mut self, buffer: &mut [u8]) -> Result<(usize, SocketAddr), Failure> {
        let received = attempt(&mut self.ready.readable, || self.udp.recv_from(buffer));
        let (count, sender) = received.map_err(|error| explain("receive", &error))?.ok_or_else(not_ready)?;
        self.remember(canonical(sender));
        Ok((count, canonical(sender)))
    }

    fn remember(&mut self, sender: SocketAddr) {
        if self.recent.contains(&sender) {
            return;
        }
        let paid_for = self.recent.len() < self.charge.bytes() / SENDER_BYTES;
        if self.recent.len() == SENDERS || !(paid_for || self.charge.grow(SENDER_BYTES).is_ok()) {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(sender);
    }

    pub fn has_heard_from(&self, peer: SocketAddr) -> bool {
        self.recent.contains(&peer) || self.older.contains(&peer)
    }

    pub fn check_size(bytes: &[u8]) -> Result<(), Failure> {
        if bytes.len() > u16::MAX.into() {
            Err(Status::NETWORK.because("cannot send: the datagram is too long"))
        } else {
            Ok(())
        }
    }

    /// With no address, the datagram goes to the peer that the socket is connected to.
    pub fn send(&mut self, bytes: &[u8], to: Option<SocketAddr>) -> Result<usize, Failure> {
        let send = || match to.map(|to| (to, to.ip())) {
            Some((to, IpAddr::V4(ip))) if self.is_ipv6 => {
                self.udp.send_to(bytes, (ip.to_ipv6_mapped(), to.port()).into())
            }
            Some((to, _)) => self.udp.send_to(bytes, to),
            None => self.udp.send(bytes),
        };
        let what = || to.map_or("send".into(), |to| format!("send to {to}"));
        attempt(&mut self.ready.writable, send).map_err(|error| explain(what(), &error))?.ok_or_else(not_ready)
    }
}
