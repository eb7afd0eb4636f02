//! Actors whose state is stored. A durable module has an actor for every key, which nobody spawns.
//!
//! Mark the state with [`durable`](macro@crate::durable), and the module with `durable = true` in the manifest. There is no
//! call to save: whatever a handler has changed is on the disk before its reply, or anything else that it sends, leaves.

mod key;
mod map;
pub(crate) mod message;
pub(crate) mod state;

pub use self::key::Key;
pub use self::map::Map;
pub use self::message::{Durably, Message, Schedule, cancel_reminder};
pub use self::state::Durable;
use crate::abi::{self, raw};
use crate::{Reference, Result};

/// Whether this actor is durable. With `durable = "where-possible"`, the same code can also run as an ordinary actor.
pub fn is_durable() -> bool {
    state::IS_DURABLE.get()
}

/// This actor's `MODULE/KEY`.
fn name() -> String {
    abi::durable_name().unwrap_or_else(|error| crate::fail(error))
}

/// This actor's key: `alice`, for `account/alice`. An actor that is not durable ends here.
pub fn key() -> String {
    name().split_once('/').map_or_else(String::new, |(_, key)| key.into())
}

/// A reference to this actor's key. Unlike [`me`](crate::me), it still leads here after the actor has left memory. An actor
/// that is not durable ends here.
pub fn myself<R: Reference>() -> R {
    R::at(name())
}

/// Deletes this actor's state, map and reminders at the end of this turn, and ends the actor without its `stop`. Its reply
/// and messages still go out. The next mail for its key starts with `init`.
pub fn delete() -> Result<()> {
    abi::check(raw::delete())
}
