//! The checkpoint file. It knows nothing of a running node.
//!
//! A file is a magic line, its version as a little-endian `u32`, a stream of [`records`] in CBOR, and the SHA-256 of all
//! that. Both writing and reading go one record at a time, so neither holds a second copy of the node.

mod image;
mod legacy;
mod reader;
pub mod records;
mod replacement;
mod writer;

pub use image::{Image, SharedIndexes};
pub use reader::Reader;
pub use replacement::exists;
pub use writer::Writer;

const MAGIC: &[u8] = b"waspnest checkpoint\n";
const VERSION: u32 = 3;
