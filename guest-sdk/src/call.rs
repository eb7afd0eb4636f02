//! The caller's side of a call, and of a message.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::abi::{self, format, raw};
use crate::operation::{Answer, Operation};
use crate::{ErrorKind, Result, Target, codec, executor};

/// A method with its arguments. Await it to call, or [`send`](Self::send) it and drop the reply.
///
/// Nothing goes out until then. Dropping a call that is under way gives up its answer; the callee
/// still runs it.
#[must_use = "nothing is sent until this is awaited, or sent"]
pub struct Call<T> {
    to: Target,
    format: u32,
    body: Result<Vec<u8>>,
    timeout: u64,
    operation: Option<Operation>,
    read: fn(Answer) -> Result<T>,
}

/// What a typed reference's methods do.
#[inline(always)]
pub fn call<A: Serialize, T: DeserializeOwned>(to: &Target, method: u64, args: &A) -> Call<T> {
    let body = codec::encode_request(method, args);
    Call::new(to.clone(), format::BINARY, body, |answer| codec::decode_binary(answer.format, &answer.body))
}

impl Call<Vec<u8>> {
    /// Bytes as they are, for a guest that does not use the SDK.
    pub fn raw(to: impl Into<Target>, body: impl Into<Vec<u8>>) -> Self {
        Self::new(to.into(), format::RAW, Ok(body.into()), |answer| Ok(answer.body))
    }
}

impl<T> Call<T> {
    #[inline(always)]
    fn new(to: Target, format: u32, body: Result<Vec<u8>>, read: fn(Answer) -> Result<T>) -> Self {
        Self { to, format, body, timeout: abi::DEFAULT_TIMEOUT, operation: None, read }
    }

    /// Sets how long to wait for the answer, or for room, in place of the actor's `call_timeout`.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = abi::timeout(timeout);
        self
    }

    /// Puts the message in the mailbox, or fails at once.
    #[inline(always)]
    pub fn try_send(self) -> Result<()> {
        self.offer()
    }

    /// Puts the message in the mailbox. At a full one, it waits in line until the deadline. Once it
    /// is in line, dropping this future does not take it out.
    #[inline(always)]
    pub async fn send(self) -> Result<()> {
        match self.offer() {
            Err(error) if error.kind() == ErrorKind::MailboxFull => {}
            done => return done,
        }
        let ((case, to, len), body) = (abi::lower(&self.to), self.body()?);
        Operation::start(|tag| {
            raw::send_when_room(case, to, len, self.format, body.as_ptr(), body.len(), tag, self.timeout)
        })?
        .await
        .map(drop)
    }

    #[inline(always)]
    fn body(&self) -> Result<&[u8]> {
        self.body.as_deref().map_err(Clone::clone)
    }

    #[inline(always)]
    fn offer(&self) -> Result<()> {
        let ((case, to, len), body) = (abi::lower(&self.to), self.body()?);
        abi::check(raw::send(case, to, len, self.format, body.as_ptr(), body.len()))
    }

    #[inline(always)]
    fn start(&self) -> Result<Operation> {
        let ((case, to, len), body) = (abi::lower(&self.to), self.body()?);
        let options = executor::in_exclusive().into();
        Operation::start(|tag| {
            raw::call(case, to, len, self.format, body.as_ptr(), body.len(), tag, self.timeout, options)
        })
    }
}

impl<T> Future for Call<T> {
    type Output = Result<T>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let call = self.get_mut();
        let operation = match &mut call.operation {
            Some(operation) => operation,
            None => call.operation.insert(call.start()?),
        };
        Poll::Ready(ready!(Pin::new(operation).poll(context)).and_then(call.read))
    }
}
