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

/// A UDP socket. What does not fit the room given to a receive is lost, as is what the kernel has no
/// room for while nobody receives.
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
    pub async fn receive(&self, room: &mut [u8]) -> Result<(usize, SocketAddr)> {
        let mut sender = Endpoint::default();
        let count = self.0.when(Interest::Readable, |id| abi::receive_from(id, room, &mut sender)).await?;
        Ok((count.unwrap_or_default() as usize, sender.into()))
    }

    /// Sends to the address that it is connected to.
    pub async fn send(&self, bytes: &[u8]) -> Result<()> {
        self.0.when(Interest::Writable, |id| raw::write(id, bytes.as_ptr(), bytes.len())).await.map(drop)
    }

    /// Sends to a peer that it has lately received from, or that the `connect` grant names.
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

    /// Gives it up, for another actor to take.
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
