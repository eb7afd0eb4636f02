//! The caller's side of a call, and of a message.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::abi::{self, format, raw};
use crate::operation::{Answer, Operation};
use crate::{Error, ErrorKind, Result, Target, codec, executor};

/// A method with its arguments. Await it to call, or [`send`](Self::send) it and drop the reply.
///
/// Nothing goes out until then. Dropping a call that is under way gives up its answer; the callee
/// still runs it.
#[must_use = "nothing is sent until this is awaited, or sent"]
pub struct Call<T> {
    /// The request, or `None` once it has been sent.
    unsent: Option<Result<Unsent>>,
    timeout: u64,
    operation: Option<Operation>,
    /// Set for a raw call, where `T` is the reply's bytes.
    raw: Option<fn(Vec<u8>) -> T>,
    /// Whether the body starts with an idempotency key.
    is_keyed: bool,
}

struct Unsent {
    to: Target,
    body: Vec<u8>,
}

/// Builds a call. The methods of a typed reference expand to this.
#[inline(always)]
pub fn call<A: Serialize, T: DeserializeOwned>(to: &Target, method: u64, args: A) -> Call<T> {
    Call::new(codec::encode_request(method, args).map(|body| Unsent { to: to.clone(), body }), None)
}

impl Call<Vec<u8>> {
    /// A call whose body is plain bytes, for a guest that does not use the SDK.
    pub fn raw(to: impl Into<Target>, body: impl Into<Vec<u8>>) -> Self {
        Self::new(Ok(Unsent { to: to.into(), body: body.into() }), Some(|bytes| bytes))
    }
}

impl<T> Call<T> {
    #[inline(always)]
    fn new(unsent: Result<Unsent>, raw: Option<fn(Vec<u8>) -> T>) -> Self {
        Self { unsent: Some(unsent), timeout: abi::DEFAULT_TIMEOUT, operation: None, raw, is_keyed: false }
    }

    /// Sets how long to wait for the answer, or for room in the mailbox, in place of the actor's `call_timeout`.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = abi::timeout(timeout);
        self
    }

    /// For a call or message to a [durable](mod@crate::durable) actor: it takes effect once, however often it is repeated with
    /// this key of 1 to 255 bytes, and each repeat gets the first answer.
    pub fn idempotency_key(mut self, key: &str) -> Self {
        let format = self.format().to_le_bytes();
        let wrap = |Unsent { to, body }| match u8::try_from(key.len()) {
            Ok(len @ 1..) if !self.is_keyed => {
                Ok(Unsent { to, body: [&[len], key.as_bytes(), &format, &body].concat() })
            }
            _ => Err(Error::new(ErrorKind::Invalid, "a call can have one idempotency key, of 1 to 255 bytes")),
        };
        self.unsent = self.unsent.take().map(|unsent| unsent.and_then(wrap));
        self.is_keyed = true;
        self
    }

    /// Puts the message in the mailbox, or fails at once.
    #[inline(always)]
    pub fn try_send(mut self) -> Result<()> {
        self.take_unsent().and_then(|unsent| abi::check(self.offer(&unsent)))
    }

    /// Puts the message in the mailbox. If the mailbox is full, the message waits in line until the deadline. Once the
    /// message is in line, dropping this future does not withdraw it.
    #[inline(always)]
    pub fn send(self) -> impl Future<Output = Result<()>> {
        Sending(self)
    }

    /// Sends the message to all subscribers of the [topic](crate::topics) that has the reference's name. Does not wait
    /// for any of them.
    pub fn publish(mut self) -> Result<()> {
        let Unsent { to: Target::Name(topic), body } = self.take_unsent()? else {
            return Err(Error::new(ErrorKind::Invalid, "a topic is a name, and this reference has an address"));
        };
        abi::check(raw::publish(topic.as_ptr(), topic.len(), self.format(), body.as_ptr(), body.len()))
    }

    #[inline(always)]
    fn take_unsent(&mut self) -> Result<Unsent> {
        self.unsent.take().expect("polled after it ended")
    }

    #[inline(always)]
    fn format(&self) -> u32 {
        match self.raw {
            _ if self.is_keyed => format::KEYED,
            Some(_) => format::RAW,
            None => format::BINARY,
        }
    }

    #[inline(always)]
    fn offer(&self, Unsent { to, body }: &Unsent) -> u32 {
        let (case, to, len) = abi::lower(to);
        raw::send(case, to, len, self.format(), body.as_ptr(), body.len())
    }
}

/// Methods that a simulation uses.
#[cfg(not(target_family = "wasm"))]
impl<T> Call<T> {
    pub(crate) fn take_as_json(&mut self) -> Result<serde_json::Value> {
        let Unsent { to, body } = self.take_unsent()?;
        let timeout = (self.timeout != abi::DEFAULT_TIMEOUT).then(|| Duration::from_nanos(self.timeout));
        Ok(serde_json::json!({"to": to.to_string(), "format": self.format(), "body": body, "timeout": timeout}))
    }

    pub(crate) fn read(&self, body: Vec<u8>) -> Result<T>
    where
        T: DeserializeOwned,
    {
        read(self.raw, Answer { source: crate::Address(0), format: format::BINARY, body }).map(|value| *value)
    }
}

/// The future of [`Call::send`]. Unlike that of an `async fn`, it can be marked for inlining.
struct Sending<T>(Call<T>);

impl<T> Future for Sending<T> {
    type Output = Result<()>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let call = &mut self.get_mut().0;
        let operation = match &mut call.operation {
            Some(operation) => operation,
            None => {
                let unsent = call.take_unsent()?;
                match call.offer(&unsent) {
                    status if status == ErrorKind::MailboxFull as u32 => {}
                    status => return Poll::Ready(abi::check(status)),
                }
                let ((case, to, len), body, format) = (abi::lower(&unsent.to), &unsent.body, call.format());
                let join =
                    |tag| raw::send_when_room(case, to, len, format, body.as_ptr(), body.len(), tag, call.timeout);
                call.operation.insert(Operation::start(join)?)
            }
        };
        Pin::new(operation).poll(context).map_ok(drop)
    }
}

impl<T: DeserializeOwned + 'static> Future for Call<T> {
    type Output = Result<T>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let call = self.get_mut();
        let raw = call.raw;
        let operation = match &mut call.operation {
            Some(operation) => operation,
            None => {
                let Unsent { to, body } = call.take_unsent()?;
                let ((case, to, len), format, options) =
                    (abi::lower(&to), call.format(), executor::in_exclusive().into());
                let ask = |tag| raw::call(case, to, len, format, body.as_ptr(), body.len(), tag, call.timeout, options);
                call.operation.insert(Operation::start(ask)?)
            }
        };
        operation.poll_with(
            context,
            #[inline(always)]
            |answer| match (raw, answer.format) {
                (None, format::BINARY) => codec::decode_short(answer.body),
                _ => read(raw, answer.keep()?).map(|value| *value),
            },
            |answer| read(raw, answer).map(|value| *value),
        )
    }
}

/// Decodes an answer. The result is boxed, since returning a `T` by value would force the fast path through the stack
/// too.
#[inline(never)]
fn read<T: DeserializeOwned>(raw: Option<fn(Vec<u8>) -> T>, answer: Answer) -> Result<Box<T>> {
    match raw {
        Some(raw) => Ok(Box::new(raw(answer.body))),
        None => codec::decode_binary(answer.format, &answer.body).map(Box::new),
    }
}
