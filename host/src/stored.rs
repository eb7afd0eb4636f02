//! Declares the types that go into a checkpoint. Each part of the node keeps its own beside the code that they describe.
//!
//! Fields and variants are written under their names, and a field that has its default value is left out. So a new
//! feature adds a field and needs no new version: an older file lacks the field, which then reads as its default. An
//! older release refuses a field that it does not know, and so never drops state in silence.
//!
//! No stored name can ever change. Times are nanoseconds on the node's monotonic clock, and the numbers of kinds and
//! reasons are those of `wit/`.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::ByteBuf;

/// Refers to an earlier record of the checkpoint, by counting the records of that kind from zero.
pub type Index = usize;

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

macro_rules! stored {
    ($($(#[$doc:meta])* pub struct $name:ident { $($(#[$attribute:meta])* pub $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($(#[$attribute])* #[serde(skip_serializing_if = "crate::stored::is_default")] pub $field: $type,)*
        }
    )*};
}

pub(crate) use stored;

/// Bytes that an image shares with the running node, so that taking a checkpoint does not copy them.
#[derive(Default, PartialEq)]
pub struct SharedBytes(pub Arc<[u8]>);

impl Serialize for SharedBytes {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for SharedBytes {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        ByteBuf::deserialize(from).map(|bytes| Self(bytes.into_vec().into()))
    }
}
