//! Names. One has 1 to 255 bytes, no control characters, and does not start with `:`. One that starts with `@` has
//! one owner in the whole cluster; any other means something only on its own node.

use crate::abi::{self, DEFAULT_TIMEOUT, raw};
use crate::operation::Operation;
use crate::{Address, Result};

/// Takes a name for this actor, until it ends or gives the name up.
pub async fn register(name: &str) -> Result<()> {
    Operation::start(|tag| raw::register(name.as_ptr(), name.len(), tag, DEFAULT_TIMEOUT))?.await.map(drop)
}

/// Gives up a name of this actor.
pub fn unregister(name: &str) -> Result<()> {
    abi::check(raw::unregister(name.as_ptr(), name.len()))
}

/// The address of the actor that has this name now.
pub async fn lookup(name: &str) -> Result<Address> {
    Ok(Operation::start(|tag| raw::lookup(name.as_ptr(), name.len(), tag, DEFAULT_TIMEOUT))?.await?.source)
}
