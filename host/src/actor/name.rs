//! What a name may be. Topics are written the same way.

use super::failure::{Failure, Status};
use super::scope;

pub const MAX_BYTES: usize = 255;

/// Whether a name has one owner in the whole cluster, or a topic spans the cluster.
#[inline]
pub fn is_global(name: &str) -> bool {
    scope::local(name).starts_with('@')
}

pub fn check(name: &str) -> Result<(), Failure> {
    let fault = if name.is_empty() || name.len() > MAX_BYTES {
        "a name has 1 to 255 bytes"
    } else if name.starts_with(':') || name == "@" {
        "a name cannot start with `:`, or be `@` alone"
    } else if name.contains(char::is_control) {
        "a name cannot hold control characters"
    } else {
        return Ok(());
    };
    Err(Status::INVALID.because(fault))
}
