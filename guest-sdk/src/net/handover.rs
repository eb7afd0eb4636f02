//! A socket on its way to another actor.

use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

use super::socket::Socket;
use crate::abi::{self, raw};
use crate::{Error, ErrorKind, Result};

/// The right to take a socket. It can travel in a message, a reply or the arguments of a spawn.
///
/// The first actor to [`take`](Self::take) it gets the socket, with all its unread bytes. If a send fails, the actor
/// that gave the socket up can take it back. If no actor takes it within the limit `linger`, the socket closes.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Handover<S> {
    id: u64,
    secret: u64,
    unread: Vec<u8>,
    /// The kind of socket, kept because `S` is in neither the fields nor the shape.
    kind: u8,
    #[serde(skip)]
    taken_as: PhantomData<fn() -> S>,
}

/// The kinds of socket. Nothing outside the SDK can name this.
pub trait Portable {
    const KIND: u8;

    fn assemble(socket: Socket, unread: Vec<u8>) -> Self;
}

impl<S: Portable> Handover<S> {
    pub(super) fn new(socket: &Socket, keep: bool, unread: Vec<u8>) -> Result<Self> {
        socket.offer(keep).map(|(id, secret)| Self { id, secret, unread, kind: S::KIND, taken_as: PhantomData })
    }

    /// Makes the socket this actor's.
    pub fn take(self) -> Result<S> {
        if self.kind != S::KIND {
            let wanted = std::any::type_name::<S>();
            return Err(Error::new(ErrorKind::Invalid, format!("what was handed over is not a {wanted}")));
        }
        abi::check(raw::claim(self.id, self.secret)).map(|()| S::assemble(Socket::new(self.id), self.unread))
    }
}

impl<S> Clone for Handover<S> {
    fn clone(&self) -> Self {
        Self { unread: self.unread.clone(), ..*self }
    }
}
