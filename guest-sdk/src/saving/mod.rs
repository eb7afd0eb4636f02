//! The form in which an actor's state is saved: CBOR, with the names of fields and variants.
//!
//! The usual mappings from serde to CBOR lose values, so this one keeps three things apart. `None` is null, `()` is
//! undefined, and a `Some` of either has a tag. Types write their human-readable forms, because serde reads those and no
//! others inside `flatten`, `untagged` and `tag`.

mod cbor;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::fmt::{self, Display};

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::reader::Reader;
pub use self::writer::write;

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// What the SDK wrote at first: `()` is an empty list, `Some` has no tag, and types write their compact forms.
    First,
    Current,
}

/// Why a state cannot be written or read. It is one word wide, which keeps the frames of a deep state small.
#[derive(Debug)]
#[expect(clippy::box_collection)]
pub struct Fault(Box<String>);

impl Fault {
    #[cold]
    fn new(cause: impl Display) -> Self {
        Self(Box::new(cause.to_string()))
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Fault {}

impl serde::ser::Error for Fault {
    fn custom<T: Display>(cause: T) -> Self {
        Self::new(cause)
    }
}

impl serde::de::Error for Fault {
    fn custom<T: Display>(cause: T) -> Self {
        Self::new(cause)
    }
}

pub fn read<T: DeserializeOwned>(bytes: &[u8], form: Form) -> Result<T, Fault> {
    T::deserialize(&mut Reader::new(bytes, form))
}

/// Splits bytes that hold several values after the first of them.
pub fn split_first_value(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut tokens = cbor::Tokens(bytes);
    tokens.skip().ok()?;
    Some(bytes.split_at(bytes.len() - tokens.0.len()))
}

/// Whether reading `bytes` as a `T` gives another value than the one that wrote them.
///
/// That can happen only where serde must guess, as when it takes the first variant of an `untagged` enum that fits, or
/// fills in a missing field. So this compares just those parts, with what the value that was read writes in their place.
/// Other parts may differ on purpose, as when a type writes the time that has elapsed. Bytes that cannot be read at all
/// have not changed: the reader reports that.
pub fn changes_when_read<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> bool {
    let read = |bytes: &[u8]| {
        let mut reader = Reader::auditing(bytes);
        T::deserialize(&mut reader).ok().map(|value| (value, reader.guessed()))
    };
    let Some((value, Some(before))) = read(bytes) else { return false };
    let Ok(again) = write(Vec::new(), &value) else { return false };
    drop(value);
    again != bytes && read(&again).is_none_or(|(_, after)| after != Some(before))
}
