//! The form in which an actor's state is saved: CBOR, with the names of fields and variants.
//!
//! The usual mappings from serde to CBOR lose values, so this one keeps three things apart. `None` is null, `()` is
//! undefined, and a `Some` of either has a tag. Types write their human-readable forms, because serde reads those and no
//! others inside `flatten`, `untagged` and `tag`.

mod audit;
mod cbor;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::fmt::{self, Display};

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::audit::{Audit, Stray};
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
    T::deserialize(&mut Reader::new(bytes, form, None))
}

/// Splits bytes that hold several values after the first of them.
pub fn split_first_value(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut tokens = cbor::Tokens(bytes);
    tokens.skip().ok()?;
    Some(bytes.split_at(bytes.len() - tokens.0.len()))
}

/// Whether reading `bytes` as a `T` gives another value than the one that wrote them. Bytes that cannot be read at all have
/// not changed: the reader reports that.
pub fn changes_when_read<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> bool {
    let read = |bytes: &[u8], rename| {
        let mut reader = Reader::new(bytes, Form::Current, Some(Audit::new(rename)));
        T::deserialize(&mut reader).ok().zip(reader.audit)
    };
    let rewrite =
        |rename| read(bytes, rename).and_then(|(value, audit)| Some((write(Vec::new(), &value).ok()?, audit)));
    let Some((again, before)) = rewrite(None).filter(|(again, _)| again != bytes) else { return false };
    let Some((_, after)) = read(&again, None) else { return true };
    drop(again);
    // If a stray's values survive once it is read as one of its struct's fields, then it is that field, and was lost.
    let is_lost_field = |stray: &Stray| {
        let reads_as = |&field: &&'static str| rewrite(Some((stray.name.clone(), field)));
        let mut experiments = stray.fields.iter().filter_map(reads_as);
        experiments.any(|(again, _)| read(&again, None).is_some_and(|(_, audit)| audit.has(stray)))
    };
    after.guesses != before.guesses || before.strays.iter().filter(|stray| !after.has(stray)).any(is_lost_field)
}
