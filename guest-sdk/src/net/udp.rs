//! Datagrams.

use std::net::SocketAddr;
use std::rc::Rc;

use super::Handover;
use super::crossing::crosses;
use super::handover::Portable;
use super::socket::{Purpose, Socket};
use super::waits::Interest;
use crate::Result;
use crate::abi::{self, DEFAULT_TIMEOUT, Endpoint, raw};

/// A UDP socket. A datagram that is longer than the buffer given to a receive is truncated. Datagrams are lost if the
/// kernel's buffer fills up while nobody receives.
pub struct UdpSocket(Rc<Socket>);

crosses!(UdpSocket);

impl UdpSocket {
    /// Takes datagrams at `address`, which the `listen` grant must name.
    pub async fn bind(address: &str) -> Result<Self> {
        Socket::open(Purpose::BindUdp, address, DEFAULT_TIMEOUT).await.map(Rc::new).map(Self)
    }

    /// Talks only with `address`, which the `connect` grant must name.
    pub async fn connect(address: &str) -> Result<Self> {
        Socket::open(Purpose::ConnectUdp, address, DEFAULT_TIMEOUT).await.map(Rc::new).map(Self)
    }

    /// Waits for a datagram, and returns its length and its sender.
    pub async fn receive(&self, buf: &mut [u8]) -> Result<(usize, SocketAddr)> {
        let mut sender = Endpoint::default();
        let count = self.0.when(Interest::Readable, |id| abi::receive_from(id, buf, &mut sender)).await?;
        Ok((count.unwrap_or_default() as usize, sender.into()))
    }

    /// Sends a datagram to the address that the socket is connected to.
    pub async fn send(&self, bytes: &[u8]) -> Result<()> {
        self.0.when(Interest::Writable, |id| raw::write(id, bytes.as_ptr(), bytes.len())).await.map(drop)
    }

    /// Sends a datagram to a peer that the socket has recently received from, or that the `connect` grant names.
    pub async fn send_to(&self, bytes: &[u8], to: SocketAddr) -> Result<()> {
        let to = Endpoint::from(to);
        self.0
            .when(Interest::Writable, |id| raw::send_to(id, &raw const to, bytes.as_ptr(), bytes.len()))
            .await
            .map(drop)
    }

    /// The address of this end.
    pub fn local_addr(&self) -> Result<SocketAddr> {
        self.0.local_addr()
    }

    /// Gives the socket up, for another actor to take.
    pub fn hand_over(self) -> Result<Handover<Self>> {
        Handover::new(&self.0, false, Vec::new())
    }
}

impl Portable for UdpSocket {
    const KIND: u8 = 3;

    fn assemble(socket: Socket, _: Vec<u8>) -> Self {
        Self(Rc::new(socket))
    }
}
