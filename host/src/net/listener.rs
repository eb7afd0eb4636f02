//! A TCP port. Connections wait in the kernel's backlog until the owner asks for one.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;

use mio::net::{TcpListener, TcpStream};

use super::Account;
use super::readiness::{attempt, not_ready};
use super::stream::{Rules, Stream};
use crate::actor::budget::{Budget, Charge};
use crate::actor::endpoint::canonical;
use crate::actor::failure::Failure;
use crate::clock::{self, MILLISECOND};

/// When the system is out of descriptors or memory, the listener stops accepting for this long.
const REST: u64 = 50 * MILLISECOND;

pub struct Listener {
    /// `None` once the node is stopping.
    pub tcp: Option<TcpListener>,
    pub address: SocketAddr,
    pub rules: Rules,
    pub readable: bool,
    pub rests_until: Option<u64>,
    /// The last value of each setting, by its number in `wit/`.
    pub settings: BTreeMap<u32, u64>,
    /// Counts the listener's connections until they close, whichever actor owns them.
    connections: Option<Arc<Budget>>,
}

/// A connection that is not a socket yet. Dropping it refuses the peer.
pub struct Accepted {
    tcp: TcpStream,
    pub peer: SocketAddr,
    rules: Rules,
    connections: Option<Arc<Budget>>,
}

impl Listener {
    pub fn new(tcp: TcpListener, rules: Rules) -> io::Result<Self> {
        Ok(Self {
            address: tcp.local_addr()?,
            tcp: Some(tcp),
            rules,
            readable: true,
            rests_until: None,
            settings: BTreeMap::new(),
            connections: None,
        })
    }

    pub fn limit_connections(&mut self, most: usize) {
        self.connections = Some(Budget::counting("connections", most, None));
    }

    pub fn is_readable(&self) -> bool {
        self.readable && self.rests_until.is_none() && self.tcp.is_some()
    }

    /// No error of `accept` is the owner's fault or fatal to the listener, so each is reported as "not ready".
    pub fn accept(&mut self) -> Result<Accepted, Failure> {
        let tcp = self.tcp.as_ref().filter(|_| self.rests_until.is_none()).ok_or_else(not_ready)?;
        match attempt(&mut self.readable, || tcp.accept()) {
            Ok(Some((tcp, peer))) => {
                return Ok(Accepted {
                    tcp,
                    peer: canonical(peer),
                    rules: self.rules,
                    connections: self.connections.clone(),
                });
            }
            Err(error) if error.kind() != ErrorKind::ConnectionAborted => self.rests_until = Some(clock::now() + REST),
            _ => {}
        }
        Err(not_ready())
    }
}

impl Accepted {
    pub(super) fn into_stream(self, account: &Account) -> Result<Stream, Failure> {
        let count_charge = self.connections.map(|connections| Charge::new(&connections, 1)).transpose()?;
        Ok(Stream::new(self.tcp, self.peer, self.rules, account, count_charge))
    }
}
