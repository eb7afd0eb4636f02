//! The one shape in which everything reaches an actor. It fills one cache line, and a small body
//! travels inside it.

use std::ops::Deref;
use std::sync::Arc;

use super::address::Address;
use super::failure::Failure;

pub mod format {
    pub const RAW: u32 = 0;
    pub const JSON: u32 = 1;
}

/// The kinds below 100 are those of `wit/`. The host keeps the others to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Message = 1,
    Request = 2,
    Reply = 3,
    Failure = 4,
    Timer = 5,
    Socket = 6,
    Notice = 7,
    /// The arguments of `init`.
    Init = 100,
    /// Some open call may have reached its deadline. The id is the time at which the alarm fired.
    Alarm,
    /// The call with this id has reached its deadline.
    Expired,
    Stop,
}

impl Kind {
    /// Whether others send it unasked, so that the mailbox's bounds apply.
    #[inline]
    pub fn is_bounded(self) -> bool {
        matches!(self, Self::Message | Self::Request)
    }

    /// Whether it waits while the actor holds its mail.
    #[inline]
    pub fn is_held(self) -> bool {
        matches!(self, Self::Message | Self::Request | Self::Notice | Self::Stop)
    }
}

/// Whom to answer: a caller, and its own number for the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket {
    pub caller: Address,
    pub call: u64,
}

#[derive(Clone, Debug)]
pub struct Envelope {
    pub kind: Kind,
    pub format: u32,
    pub source: Address,
    pub id: u64,
    pub body: Body,
}

const _: () = assert!(size_of::<Envelope>() == 64);

impl Envelope {
    #[inline]
    pub fn new(kind: Kind, source: Address, id: u64, format: u32, body: &[u8]) -> Self {
        Self { kind, format, source, id, body: Body::from(body) }
    }

    pub fn empty(kind: Kind, source: Address, id: u64) -> Self {
        Self::new(kind, source, id, format::RAW, &[])
    }

    pub fn failure(source: Address, id: u64, failure: &Failure) -> Self {
        Self::new(Kind::Failure, source, id, failure.status().0, failure.text().as_bytes())
    }

    pub fn ticket(&self) -> Ticket {
        Ticket { caller: self.source, call: self.id }
    }

    /// The bytes that it costs its receiver. For what the receiver asked for, the envelope itself
    /// was paid for then.
    #[inline]
    pub fn weight(&self) -> usize {
        let outside = match &self.body {
            Body::Inline { .. } => 0,
            Body::Shared(bytes) => bytes.len(),
        };
        outside + if self.kind.is_bounded() { size_of::<Self>() } else { 0 }
    }
}

const INLINE_BYTES: usize = 38;

#[derive(Clone, Debug)]
pub enum Body {
    Inline { len: u8, bytes: [u8; INLINE_BYTES] },
    Shared(Arc<[u8]>),
}

impl From<&[u8]> for Body {
    #[inline]
    fn from(body: &[u8]) -> Self {
        let mut bytes = [0; INLINE_BYTES];
        match bytes.get_mut(..body.len()) {
            Some(start) => {
                start.copy_from_slice(body);
                Self::Inline { len: body.len() as u8, bytes }
            }
            None => Self::Shared(body.into()),
        }
    }
}

impl Deref for Body {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline { len, bytes } => &bytes[..usize::from(*len)],
            Self::Shared(bytes) => bytes,
        }
    }
}
