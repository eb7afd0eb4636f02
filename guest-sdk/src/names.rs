//! Names for actors. A name has 1 to 255 bytes, no control characters, and does not start with `:`. A name that starts
//! with `@` is global: it has one owner in the whole cluster. Any other name is local to its node.

use crate::abi::{self, DEFAULT_TIMEOUT, raw};
use crate::operation::Operation;
use crate::{Address, Error, Result};

/// The actions of the import `on-loss`.
const TELL: u32 = 1;
const END: u32 = 2;

/// Takes a name for this actor, until it ends or gives the name up.
pub async fn register(name: &str) -> Result<()> {
    Operation::start(|tag| raw::register(name.as_ptr(), name.len(), tag, DEFAULT_TIMEOUT))?.await.map(drop)
}

/// Gives up a name of this actor.
pub fn unregister(name: &str) -> Result<()> {
    abi::check(raw::unregister(name.as_ptr(), name.len()))
}

/// Waits until this actor no longer has one of its names, and returns why. Run it in a task.
///
/// A global name is lost when the node is cut off from its cluster. Once this future has been polled, the node gives
/// the name up at that moment, before another node can take it, and does not ask for it again: call [`register`] for
/// that. The future also completes if the actor gives the name up, does not have it, or calls this again for it.
pub async fn lost(name: &str) -> Error {
    let told = async { Operation::start(|tag| raw::on_loss(name.as_ptr(), name.len(), TELL, tag))?.await };
    told.await.err().unwrap_or_else(|| Error::failed("the actor has given the name up, or asked about it again"))
}

/// Makes this actor end if its node is cut off from the cluster, before another node can take this global name. The
/// actor ends as a singleton does: at once, without [`stop`](crate::Actor::stop), and with no restart.
pub fn end_if_lost(name: &str) -> Result<()> {
    abi::check(raw::on_loss(name.as_ptr(), name.len(), END, 0))
}

/// The address of the actor that has this name now.
pub async fn lookup(name: &str) -> Result<Address> {
    Ok(Operation::start(|tag| raw::lookup(name.as_ptr(), name.len(), tag, DEFAULT_TIMEOUT))?.await?.source)
}
