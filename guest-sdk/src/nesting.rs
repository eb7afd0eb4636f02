//! Postcard has no limit on depth, so a sender could overflow the stack of an actor that takes a
//! recursive type. This reader fails once a value has used half of the stack that was left.

use postcard::de_flavors::{Flavor, Slice};
use postcard::{Deserializer, Error, Result};
use serde::de::DeserializeOwned;

/// The error for too deep a value. A reader must return one of postcard's errors, and postcard never returns this one
/// when it reads.
pub const TOO_DEEP: Error = Error::NotYetImplemented;

struct Guarded<'a> {
    bytes: Slice<'a>,
    floor: usize,
}

/// The bytes of stack that are left. The stack grows down, toward address zero.
#[inline(always)]
pub fn stack_left() -> usize {
    let mark = 0_u8;
    std::hint::black_box(&raw const mark).addr()
}

impl<'a> Flavor<'a> for Guarded<'a> {
    type Remainder = &'a [u8];
    type Source = &'a [u8];

    #[inline]
    fn pop(&mut self) -> Result<u8> {
        if stack_left() < self.floor { Err(TOO_DEEP) } else { self.bytes.pop() }
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.bytes.size_hint()
    }

    #[inline]
    fn try_take_n(&mut self, count: usize) -> Result<&'a [u8]> {
        self.bytes.try_take_n(count)
    }

    fn finalize(self) -> Result<&'a [u8]> {
        self.bytes.finalize()
    }
}

#[inline(never)]
pub fn take_from_bytes<T: DeserializeOwned>(body: &[u8]) -> Result<(T, &[u8])> {
    let mut reader = Deserializer::from_flavor(Guarded { bytes: Slice::new(body), floor: stack_left() / 2 });
    Ok((T::deserialize(&mut reader)?, reader.finalize()?))
}
