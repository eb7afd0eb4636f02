//! Durable messages and reminders. They can outlast the code that made them, so they are stored as JSON, with the name of
//! their method.

use std::time::{Duration, SystemTime};

use serde::Serialize;

use crate::abi::{self, format, raw};
use crate::{Error, ErrorKind, Reference, Result, Target, time};

/// Gives each typed reference a second set of its methods, whose messages are stored.
pub trait Durably: Reference {
    /// Has the protocol's methods. Each returns a [`Message`].
    type Methods;

    /// `account.durably().add(5).send()` is committed with this actor's state, and takes effect exactly once.
    fn durably(&self) -> Self::Methods;
}

/// A method with its arguments, to be stored with this turn. Its result is dropped.
///
/// If its handler panics or returns an error, all that the handler did is undone, and it is tried again later. After the
/// module's `tries`, it is parked for the operator.
#[must_use = "nothing is stored until this is sent, or made a reminder"]
pub struct Message {
    to: Target,
    body: Result<Vec<u8>>,
}

/// Builds a message. The methods of [`Durably::Methods`] expand to this.
pub fn message<A: Serialize>(to: &Target, method: &str, args: A) -> Message {
    #[derive(Serialize)]
    struct Json<'a, A> {
        method: &'a str,
        args: A,
    }
    let refusal =
        |error| Error::new(ErrorKind::BadArguments, format!("cannot write the arguments of {method}: {error}"));
    Message { to: to.clone(), body: serde_json::to_vec(&Json { method, args }).map_err(refusal) }
}

impl Message {
    /// Sends it to a durable actor. The messages of one sender to one receiver keep their order.
    pub fn send(self) -> Result<()> {
        let (to, body) = (self.to.to_string(), self.body?);
        abi::check(raw::send_durably(to.as_ptr(), to.len(), format::JSON, body.as_ptr(), body.len()))
    }

    /// Makes it a reminder, in place of any that has this name. The reference must be [`myself`](super::myself).
    pub fn remind(self, name: &str, Schedule { first, period }: Schedule) -> Result<()> {
        if self.to.to_string() != abi::durable_name()? {
            return Err(Error::new(ErrorKind::Invalid, "an actor can remind only itself: use `durable::myself()`"));
        }
        let (body, due, period) = (self.body?, abi::nanos(first), period.map_or(0, abi::timeout));
        abi::check(raw::remind(name.as_ptr(), name.len(), due, period, format::JSON, body.as_ptr(), body.len()))
    }
}

/// Cancels the reminder of this name, if there is one.
pub fn cancel_reminder(name: &str) -> Result<()> {
    abi::check(raw::cancel_reminder(name.as_ptr(), name.len()))
}

/// When a reminder fires, on the wall clock. It is never early, and one that is overdue fires as soon as it can.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    /// Since 1970.
    first: Duration,
    period: Option<Duration>,
}

impl Schedule {
    /// Once, at this time.
    pub fn at(time: SystemTime) -> Self {
        Self { first: time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default(), period: None }
    }

    /// Once, this long from now.
    pub fn after(delay: Duration) -> Self {
        Self { first: Self::at(time::wall_clock()).first.saturating_add(delay), period: None }
    }

    /// And then once each `period`. Times that have been missed are skipped.
    pub fn every(self, period: Duration) -> Self {
        Self { period: Some(period), ..self }
    }
}
