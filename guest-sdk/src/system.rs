//! Randomness and environment variables, which `std` lacks in a guest.

use crate::Result;
use crate::abi::{self, raw};

/// 64 bits from the operating system's secure generator.
pub fn random() -> u64 {
    raw::random()
}

/// Fills `bytes` from the operating system's secure generator.
pub fn fill_random(bytes: &mut [u8]) {
    for chunk in bytes.chunks_mut(8) {
        chunk.copy_from_slice(&random().to_le_bytes()[..chunk.len()]);
    }
}

/// An environment variable of the node, if the actor's `variables` grant names it and it is set.
pub fn variable(name: &str) -> Result<String> {
    abi::variable(name)
}
