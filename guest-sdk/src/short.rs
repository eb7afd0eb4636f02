//! Postcard for short bodies, which most are. A writer here cannot grow, and a longer value is
//! written again from its start.
//!
//! Each reader and writer is marked with the type that it is for. Every function that serde makes for
//! it then has one caller and is inlined, so the position stays in a register. In memory it would cost
//! two bounds checks for each byte.

use std::marker::PhantomData;

use postcard::{Deserializer, Error, Result, de_flavors, ser_flavors, serialize_with_flavor};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub const SHORT_BYTES: usize = 64;

struct For<T, F>(F, PhantomData<fn() -> T>);

impl<T, F: ser_flavors::Flavor> ser_flavors::Flavor for For<T, F> {
    type Output = F::Output;

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> Result<()> {
        self.0.try_push(byte)
    }

    /// Numbers are written through this too, and a copy whose length is not constant calls the host.
    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> Result<()> {
        match *bytes {
            [only] => self.0.try_push(only),
            [a, b] => self.0.try_extend(&[a, b]),
            [a, b, c] => self.0.try_extend(&[a, b, c]),
            _ => self.0.try_extend(bytes),
        }
    }

    #[inline(always)]
    fn finalize(self) -> Result<F::Output> {
        self.0.finalize()
    }
}

#[inline]
pub fn write<'a, T: Serialize>(value: &T, buf: &'a mut [u8]) -> Option<&'a mut [u8]> {
    serialize_with_flavor(value, For::<T, _>(ser_flavors::Slice::new(buf), PhantomData)).ok()
}

struct Capped(Vec<u8>);

impl ser_flavors::Flavor for Capped {
    type Output = Vec<u8>;

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> Result<()> {
        self.try_extend(&[byte])
    }

    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> Result<()> {
        if bytes.len() > self.0.capacity() - self.0.len() {
            return Err(Error::SerializeBufferFull);
        }
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    #[inline(always)]
    fn finalize(self) -> Result<Vec<u8>> {
        Ok(self.0)
    }
}

#[inline]
pub fn request<T: Serialize>(method: u64, args: &T) -> Option<Vec<u8>> {
    let mut body = Vec::with_capacity(SHORT_BYTES);
    body.extend_from_slice(&method.to_le_bytes());
    serialize_with_flavor(args, For::<T, _>(Capped(body), PhantomData)).ok()
}

impl<'a, T: 'a> de_flavors::Flavor<'a> for For<T, de_flavors::Slice<'a>> {
    type Remainder = &'a [u8];
    type Source = &'a [u8];

    #[inline(always)]
    fn pop(&mut self) -> Result<u8> {
        self.0.pop()
    }

    #[inline(always)]
    fn size_hint(&self) -> Option<usize> {
        self.0.size_hint()
    }

    #[inline(always)]
    fn try_take_n(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.try_take_n(count)
    }

    #[inline(always)]
    fn finalize(self) -> Result<&'a [u8]> {
        self.0.finalize()
    }
}

/// Each level of a value takes at least a byte, so a short body cannot be nested too deeply.
#[inline]
pub fn take_from_bytes<'a, T: DeserializeOwned + 'a>(body: &'a [u8]) -> Result<(T, &'a [u8])> {
    let mut reader = Deserializer::from_flavor(For::<T, _>(de_flavors::Slice::new(body), PhantomData));
    Ok((T::deserialize(&mut reader)?, reader.finalize()?))
}
