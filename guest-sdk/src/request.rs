//! The callee's side of a call: a request that came in, and its reply.

use std::fmt::Display;
use std::marker::PhantomData;
use std::num::NonZeroU64;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::abi::{format, raw};
use crate::codec::{self, Method};
use crate::shape::Shape;
use crate::{Error, ErrorKind, compact};

/// A message or request that is not yet matched to a method. `IS_SHORT` implies a binary format.
pub struct Request<'a, const IS_SHORT: bool> {
    /// The ticket to answer, or `None` for a message.
    ticket: Option<NonZeroU64>,
    format: u32,
    method: Method,
    args: &'a [u8],
}

impl<'a> Request<'a, true> {
    #[inline(always)]
    pub(crate) fn short(id: u64, format: u32, body: &'a [u8]) -> Option<Self> {
        let (hash, args) = body.split_first_chunk()?;
        let method = Method::Hash(u64::from_le_bytes(*hash));
        Some(Self { ticket: NonZeroU64::new(id), format, method, args })
    }
}

impl<'a> Request<'a, false> {
    #[inline(always)]
    pub(crate) fn read(id: u64, format: u32, body: &'a [u8]) -> Option<Self> {
        let ticket = NonZeroU64::new(id);
        let (format, body) = codec::choose_part(format, body);
        match codec::split(format, body) {
            Ok((method, args)) => Some(Self { ticket, format, method, args }),
            Err(error) => {
                refuse(ticket, error.kind(), error.text());
                None
            }
        }
    }
}

impl<const IS_SHORT: bool> Request<'_, IS_SHORT> {
    /// Whether the request is for the method with this hash or name.
    #[inline(always)]
    pub fn is(&self, hash: u64, name: &str) -> bool {
        match &self.method {
            Method::Hash(wanted) => *wanted == hash,
            Method::Name(wanted) => wanted == name,
        }
    }

    /// Reads the arguments, or tells the caller why they are wrong. A short request tells nothing, and is then dispatched
    /// again as a long one. A method has no shape if all its types are plain.
    #[inline(always)]
    pub fn accept<A: DeserializeOwned + 'static, T>(&self, name: &str, shape: Option<&Shape>) -> Option<(A, Reply<T>)> {
        if let Some(shape) = shape
            && format::has_fingerprint(self.format)
            && self.format != shape.format()
        {
            if !IS_SHORT {
                refuse_shape(self.ticket, name, shape);
            }
            return None;
        }
        // A constant here lets a plain method's reply skip the choice of a format.
        let format = if IS_SHORT && shape.is_none() { format::BINARY } else { self.format };
        let reply = || Reply { ticket: self.ticket, format, answer: PhantomData };
        if IS_SHORT {
            return compact::read_short(self.args).map(|args| (args, reply()));
        }
        match codec::decode(self.format, self.args) {
            Ok(args) => Some((args, reply())),
            Err(error) => {
                refuse_arguments(self.ticket, name, shape.filter(|_| format != format::JSON).map(Shape::names), error);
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

#[cold]
#[inline(never)]
fn refuse_arguments(ticket: Option<NonZeroU64>, method: &str, types: Option<&str>, error: Error) {
    let (open, types, close) = types.map_or(("", "", ""), |types| (" (with ", types, ")"));
    refuse(ticket, error.kind(), &["wrong arguments for ", method, open, types, close, ": ", error.text()].concat());
}

#[cold]
#[inline(never)]
fn refuse_shape(ticket: Option<NonZeroU64>, method: &str, shape: &Shape) {
    refuse(ticket, ErrorKind::BadArguments, &["wrong types for ", method, ": ", &shape.mismatch()].concat());
}

/// Fails a request. A message has no caller to tell, so its error is logged.
#[cold]
fn refuse(ticket: Option<NonZeroU64>, kind: ErrorKind, text: &str) {
    match ticket {
        Some(ticket) => _ = raw::fail(ticket.get(), kind as u32, text.as_ptr(), text.len()),
        None => crate::warn!("a message from {} failed: {text}", crate::sender()),
    }
}

/// The right to answer one call. A handler can keep it, and answer from another handler or a task.
/// Dropping it fails the call at once with [`ErrorKind::ReplyDropped`].
pub struct Reply<T> {
    ticket: Option<NonZeroU64>,
    format: u32,
    answer: PhantomData<fn(T)>,
}

impl<T: Serialize> Reply<T> {
    /// Answers. If the method was sent and not called, or the caller has given up, nothing happens.
    #[inline(always)]
    pub fn send(mut self, value: T) {
        let Some(ticket) = self.ticket.take() else { return };
        // The host tells the caller of a reply that is too large.
        let reply = |body: &[u8]| _ = raw::reply(ticket.get(), self.format, body.as_ptr(), body.len());
        if let Err(error) = codec::encode(self.format, value, reply) {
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
