//! Addresses, and the choice between an address and a name.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::scope;

const SLOT_BITS: u32 = 24;
const GENERATION_BITS: u32 = 20;
const NODE_SHIFT: u32 = SLOT_BITS + GENERATION_BITS;

/// Identifies one actor, and is never reused. From the top: 20 bits for the node, 20 for the generation of a slot in
/// the directory, and 24 for that slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address(pub u64);

impl Address {
    pub const NOBODY: Self = Self(0);
    pub const SLOTS: usize = 1 << SLOT_BITS;

    /// The first address of a node, made from any random number. It is never zero.
    pub fn origin(random: u64) -> Self {
        Self((random >> NODE_SHIFT).max(1) << NODE_SHIFT)
    }

    /// The origin of the node incarnation that gave out this address.
    pub fn origin_of(self) -> Self {
        Self(self.0 >> NODE_SHIFT << NODE_SHIFT)
    }

    /// The first address in `slot`, on the node whose origin this is.
    pub fn with_slot(self, slot: usize) -> Self {
        Self(self.0 | slot as u64)
    }

    #[inline]
    pub fn slot(self) -> usize {
        self.0 as usize % Self::SLOTS
    }

    /// The next address in the same slot, unless the slot has used them all.
    pub fn successor(self) -> Option<Self> {
        let next = self.0.checked_add(1 << SLOT_BITS)?;
        (next >> NODE_SHIFT == self.0 >> NODE_SHIFT).then_some(Self(next))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, ":{:016x}", self.0)
    }
}

/// The receiver of an operation, by address or by qualified name.
#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub enum Target<'a> {
    Address(Address),
    Name(&'a str),
}

impl<'a> Target<'a> {
    /// No name starts with a colon, so text that is not quite an address reaches nobody.
    pub fn parse(text: &'a str) -> Self {
        let number = text.strip_prefix(':').and_then(|hex| u64::from_str_radix(hex, 16).ok());
        number.map_or(Self::Name(text), |number| Self::Address(Address(number)))
    }
}

/// A [`Target`] that can be kept.
pub enum OwnedTarget {
    Address(Address),
    Name(Box<str>),
}

impl From<Target<'_>> for OwnedTarget {
    fn from(target: Target<'_>) -> Self {
        match target {
            Target::Address(address) => Self::Address(address),
            Target::Name(name) => Self::Name(name.into()),
        }
    }
}

impl OwnedTarget {
    pub fn target(&self) -> Target<'_> {
        match self {
            Self::Address(address) => Target::Address(*address),
            Self::Name(name) => Target::Name(name),
        }
    }
}

/// A name shows as its tenant knows it.
impl fmt::Display for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Name(name) => write!(f, "{:.255}", scope::local(name)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_retires_before_its_addresses_repeat() {
        for random in [0, u64::MAX] {
            let first = Address::origin(random).with_slot(7);
            let all: Vec<_> = std::iter::successors(Some(first), |address| address.successor()).collect();
            assert_eq!(all.len(), 1 << GENERATION_BITS);
            assert!(all.is_sorted_by(|a, b| a < b) && all.iter().all(|address| address.slot() == 7));
        }
    }

    #[test]
    fn an_address_reads_back_from_its_text() {
        let address = Address::origin(u64::MAX).with_slot(3);
        assert_eq!(Target::parse(&address.to_string()), Target::Address(address));
        assert_eq!(Target::parse("beef"), Target::Name("beef"));
    }
}
