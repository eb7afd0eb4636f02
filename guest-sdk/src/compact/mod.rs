//! The compact format, which is postcard's on the wire. The SDK has a writer and a reader of its own because these copy a
//! plain `Vec<u8>` at once, wherever it is in a value, and because the reader limits how deep a value can be.
//!
//! Each writer and reader is marked with the type that it is for. Every function that serde makes for it then has one caller
//! and is inlined, so the position stays in a register.

mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::fmt;

pub use reader::{read, read_short, stack_left};
pub use writer::{append, write_short};

/// Most bodies are no longer than this, and take a path that allocates nothing.
pub const SHORT_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The value does not fit a short body.
    Full,
    /// The type needs to be told what comes next, or does not know its own length.
    Unsupported,
    TooShort,
    TooLong,
    TooDeep,
    Malformed,
    /// The type's own code has refused the value. Formatting its reason would add code to every guest.
    Refused,
}

type Result<T, E = Fault> = std::result::Result<T, E>;

impl Fault {
    pub fn text(self) -> &'static str {
        match self {
            Self::Full => "the value is too long",
            Self::Unsupported => "the compact format cannot carry this type: it needs `#[protocol(self_describing)]`",
            Self::TooShort => {
                "the body is shorter than its type: one that skips fields needs `#[protocol(self_describing)]`"
            }
            Self::TooLong => "the body is longer than its type",
            Self::TooDeep => "the value is nested too deeply for the stack",
            Self::Malformed => "the body has a number, flag or text that is not valid for its type",
            Self::Refused => "the type's own `Serialize` or `Deserialize` has refused the value",
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl std::error::Error for Fault {}

impl serde::ser::Error for Fault {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::Refused
    }
}

/// Appends bytes in pieces. The host hands each copy to its C library, and for one of over 2 KiB, glibc before 2.40 uses an
/// instruction that is ten times slower on AMD's Zen 3 and 4.
fn extend(vector: &mut Vec<u8>, bytes: &[u8]) {
    bytes.chunks(2 << 10).for_each(|piece| vector.extend_from_slice(piece));
}
