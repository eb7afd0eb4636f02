//! The callee's side of a call: a request that came in, and its reply.

use std::fmt::Display;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::ErrorKind;
use crate::abi::raw;
use crate::codec::{self, Method};

/// A message or request whose method is yet to be found.
pub struct Request<'a> {
    /// `None` for a message.
    ticket: Option<u64>,
    format: u32,
    method: Method,
    args: &'a [u8],
}

impl<'a> Request<'a> {
    #[inline(always)]
    pub(crate) fn read(ticket: Option<u64>, format: u32, body: &'a [u8]) -> Option<Self> {
        match codec::split(format, body) {
            Ok((method, args)) => Some(Self { ticket, format, method, args }),
            Err(error) => {
                refuse(ticket, error.kind(), error.text());
                None
            }
        }
    }

    /// Whether it is for this method.
    #[inline(always)]
    pub fn is(&self, hash: u64, name: &str) -> bool {
        match &self.method {
            Method::Hash(wanted) => *wanted == hash,
            Method::Name(wanted) => wanted == name,
        }
    }

    /// Reads the arguments, or tells the caller why they are wrong.
    #[inline(always)]
    pub fn accept<A: DeserializeOwned, T>(&self, name: &str) -> Option<(A, Reply<T>)> {
        match codec::decode(self.format, self.args) {
            Ok(args) => Some((args, Reply { ticket: self.ticket, format: self.format, answer: PhantomData })),
            Err(error) => {
                refuse(self.ticket, error.kind(), &["wrong arguments for ", name, ": ", error.text()].concat());
                None
            }
        }
    }

    #[cold]
    pub(crate) fn refuse_unknown(&self, known: &[&str]) {
        let wanted = match &self.method {
            Method::Hash(_) => "of that name and those types",
            Method::Name(name) => name,
        };
        let text = ["no method ", wanted, "; the methods are: ", &known.join(", ")].concat();
        refuse(self.ticket, ErrorKind::UnknownMethod, &text);
    }
}

/// Fails a request. A message has nobody to tell, so the log is told.
#[cold]
fn refuse(ticket: Option<u64>, kind: ErrorKind, text: &str) {
    match ticket {
        Some(ticket) => _ = raw::fail(ticket, kind as u32, text.as_ptr(), text.len()),
        None => crate::warn!("a message from {} failed: {text}", crate::sender()),
    }
}

/// The right to answer one call. A handler can keep it, and answer from another handler or a task.
/// Dropping it fails the call at once with [`ErrorKind::ReplyDropped`].
pub struct Reply<T> {
    ticket: Option<u64>,
    format: u32,
    answer: PhantomData<fn(T)>,
}

impl<T: Serialize> Reply<T> {
    /// Answers. If the method was sent and not called, or the caller has given up, nothing happens.
    #[inline(always)]
    pub fn send(mut self, value: T) {
        let Some(ticket) = self.ticket.take() else { return };
        // The host tells the caller of a reply that is too large.
        let reply = |body: &[u8]| _ = raw::reply(ticket, self.format, body.as_ptr(), body.len());
        if let Err(error) = codec::encode(self.format, &value, reply) {
            refuse(Some(ticket), ErrorKind::Failed, error.text());
        }
    }

    /// Fails the call with [`ErrorKind::Failed`] and this cause.
    pub fn fail(mut self, cause: impl Display) {
        refuse(self.ticket.take(), ErrorKind::Failed, &cause.to_string());
    }

    /// Answers or fails, as `result` says.
    #[inline(always)]
    pub fn finish(self, result: Result<T, impl Display>) {
        match result {
            Ok(value) => self.send(value),
            Err(cause) => self.fail(cause),
        }
    }
}

impl<T> Drop for Reply<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.ticket.is_some() {
            refuse(self.ticket, ErrorKind::ReplyDropped, "reply dropped");
        }
    }
}
