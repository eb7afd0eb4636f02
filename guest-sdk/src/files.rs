//! Files below the folders that the manifest's `read` grant names. A path starts with such a folder.

use crate::Result;
use crate::abi::{DEFAULT_TIMEOUT, raw};
use crate::operation::Operation;

const CHUNK: usize = 256 << 10;

/// Reads a whole file.
pub async fn read(path: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        let more = read_at(path, bytes.len() as u64, CHUNK).await?;
        if more.is_empty() {
            return Ok(bytes);
        }
        bytes.extend(more);
    }
}

/// Reads at most `most` bytes from `offset` on, and no more than the actor's `message_size`. At the end of the file,
/// the result is empty.
pub async fn read_at(path: &str, offset: u64, most: usize) -> Result<Vec<u8>> {
    let read = |tag| raw::read_file(path.as_ptr(), path.len(), offset, most, tag, DEFAULT_TIMEOUT);
    Ok(Operation::start(read)?.await?.body)
}
