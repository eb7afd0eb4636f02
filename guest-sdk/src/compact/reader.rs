//! Reads a value in the compact format. Any bytes are safe to read: a sender cannot overflow the stack of an actor that takes
//! a recursive type, since the reader fails once a value has used half of the stack that was left.

use std::any::TypeId;
use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, Deserialize, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};

use super::{Fault, extend};
use crate::abi::cast;

/// An error without a cause, which the reader keeps. In a `Result`, a cause would overlap the value, and the value would then
/// be moved in odd pieces that stall the processor.
#[derive(Debug)]
struct Failed;

type Result<T, E = Failed> = std::result::Result<T, E>;

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the body cannot be read")
    }
}

impl std::error::Error for Failed {}

impl de::Error for Failed {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self
    }
}

/// Reads one value, and returns the bytes after it too.
#[inline(never)]
pub fn read<T: DeserializeOwned>(body: &[u8]) -> Result<(T, &[u8]), Fault> {
    let mut reader = Reader::<T, true>::new(body, stack_left() / 2);
    Ok((reader.value().map_err(|Failed| reader.fault.get())?, reader.rest))
}

/// Reads a value that is the whole body. [`read`] can say why that has failed.
///
/// Each level of a value takes at least a byte, so a short body cannot be nested too deeply.
#[inline(always)]
pub fn read_short<T: DeserializeOwned>(body: &[u8]) -> Option<T> {
    let mut reader = Reader::<T, false>::new(body, 0);
    reader.value().ok().filter(|_| reader.rest.is_empty())
}

/// The bytes of stack that are left. The stack grows down, toward address zero.
#[inline(always)]
pub fn stack_left() -> usize {
    let mark = 0_u8;
    std::hint::black_box(&raw const mark).addr()
}

struct Reader<'de, T, const IS_LONG: bool> {
    rest: &'de [u8],
    floor: usize,
    fault: Cell<Fault>,
    target: PhantomData<fn() -> T>,
}

impl<'de, T, const IS_LONG: bool> Reader<'de, T, IS_LONG> {
    #[inline(always)]
    fn new(rest: &'de [u8], floor: usize) -> Self {
        Self { rest, floor, fault: Cell::new(Fault::Refused), target: PhantomData }
    }

    #[inline(always)]
    fn fail(&self, fault: Fault) -> Failed {
        self.fault.set(fault);
        Failed
    }

    #[inline(always)]
    fn value<V: Deserialize<'de>>(&mut self) -> Result<V> {
        match cast::byte_array_from::<V>() {
            Some(take) => take(&mut self.rest).ok_or_else(|| self.fail(Fault::TooShort)),
            None => V::deserialize(self),
        }
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or_else(|| self.fail(Fault::TooShort))?;
        self.rest = rest;
        Ok(*bytes)
    }

    #[inline(always)]
    fn byte(&mut self) -> Result<u8> {
        self.array().map(|[byte]| byte)
    }

    #[inline(always)]
    fn flag(&mut self) -> Result<bool> {
        self.byte().and_then(|byte| if byte <= 1 { Ok(byte == 1) } else { Err(self.fail(Fault::Malformed)) })
    }

    /// A number of at most `bits` bits.
    #[inline(always)]
    fn varint(&mut self, bits: u32) -> Result<u64> {
        let mut byte = self.byte()?;
        let (mut number, mut shift) = (u64::from(byte & 0x7f), 7);
        while byte >= 0x80 {
            byte = self.byte()?;
            if shift + 7 > bits && byte >> (bits - shift) != 0 {
                return Err(self.fail(Fault::Malformed));
            }
            number |= u64::from(byte & 0x7f) << shift;
            shift += 7;
        }
        Ok(number)
    }

    fn wide_varint(&mut self) -> Result<u128> {
        let mut number = 0;
        for shift in (0..u128::BITS).step_by(7) {
            let byte = self.byte()?;
            let bits = u128::from(byte & 0x7f);
            number |= Some(bits << shift)
                .filter(|shifted| shifted >> shift == bits)
                .ok_or_else(|| self.fail(Fault::Malformed))?;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(self.fail(Fault::Malformed))
    }

    #[inline(always)]
    fn signed(&mut self, bits: u32) -> Result<i64> {
        self.varint(bits).map(|number| (number >> 1).cast_signed() ^ -(number & 1).cast_signed())
    }

    #[inline(always)]
    fn length(&mut self) -> Result<usize> {
        self.varint(usize::BITS).map(|len| len as usize)
    }

    #[inline(always)]
    fn bytes(&mut self) -> Result<&'de [u8]> {
        let len = self.length()?;
        self.rest.split_off(..len).ok_or_else(|| self.fail(Fault::TooShort))
    }

    #[inline(always)]
    fn text(&mut self) -> Result<&'de str> {
        cast::to_text(self.bytes()?).ok_or_else(|| self.fail(Fault::Malformed))
    }

    /// Every value that has parts comes here.
    #[inline(always)]
    fn descend(&mut self) -> Result<&mut Self> {
        if IS_LONG && stack_left() < self.floor { Err(self.fail(Fault::TooDeep)) } else { Ok(self) }
    }

    #[inline(always)]
    fn counted(&mut self) -> Result<Items<&mut Self>> {
        Ok(Items { left: self.length()?, reader: self.descend()? })
    }
}

/// Whether `V` is the visitor of serde's own `Vec<u8>`, which does nothing but collect. A user's visitor may check or change
/// the bytes. That type is private, so this asks `Vec<u8>` for it.
#[inline(always)]
fn collects_bytes<V>() -> bool {
    struct Probe<'a>(&'a mut Option<TypeId>);

    impl<'de> de::Deserializer<'de> for Probe<'_> {
        type Error = Failed;

        #[inline(always)]
        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
            *self.0 = Some(typeid::of::<V>());
            Err(Failed)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct newtype_struct
            seq tuple tuple_struct map struct enum identifier ignored_any
        }
    }

    let mut visitor = None;
    Vec::<u8>::deserialize(Probe(&mut visitor)).is_err() && visitor == Some(typeid::of::<V>())
}

/// Writes methods that take a visitor, and are always inlined.
macro_rules! methods {
    ($this:ident, $visitor:ident: $($name:ident($($arg:tt: $ty:ty),*) { $body:expr })*) => {$(
        #[inline(always)]
        fn $name<V: Visitor<'de>>($this, $($arg: $ty,)* #[allow(unused_variables)] $visitor: V) -> Result<V::Value> {
            $body
        }
    )*};
}

type Name = &'static str;

impl<'de, T, const IS_LONG: bool> de::Deserializer<'de> for &mut Reader<'de, T, IS_LONG> {
    type Error = Failed;

    methods! { self, visitor:
        deserialize_bool() { visitor.visit_bool(self.flag()?) }
        deserialize_u8() { visitor.visit_u8(self.byte()?) }
        deserialize_u16() { visitor.visit_u16(self.varint(16)? as u16) }
        deserialize_u32() { visitor.visit_u32(self.varint(32)? as u32) }
        deserialize_u64() { visitor.visit_u64(self.varint(64)?) }
        deserialize_u128() { visitor.visit_u128(self.wide_varint()?) }
        deserialize_i8() { visitor.visit_i8(self.byte()?.cast_signed()) }
        deserialize_i16() { visitor.visit_i16(self.signed(16)? as i16) }
        deserialize_i32() { visitor.visit_i32(self.signed(32)? as i32) }
        deserialize_i64() { visitor.visit_i64(self.signed(64)?) }
        deserialize_i128() { visitor.visit_i128(self.wide_varint().map(|n| (n >> 1).cast_signed() ^ -(n & 1).cast_signed())?) }
        deserialize_f32() { visitor.visit_f32(f32::from_le_bytes(self.array()?)) }
        deserialize_f64() { visitor.visit_f64(f64::from_le_bytes(self.array()?)) }
        deserialize_char() { visitor.visit_char(self.text()?.parse().map_err(|_| self.fail(Fault::Malformed))?) }
        deserialize_str() { visitor.visit_borrowed_str(self.text()?) }
        deserialize_string() { visitor.visit_str(self.text()?) }
        deserialize_bytes() { visitor.visit_borrowed_bytes(self.bytes()?) }
        deserialize_byte_buf() { visitor.visit_bytes(self.bytes()?) }
        deserialize_option() { if self.flag()? { visitor.visit_some(self.descend()?) } else { visitor.visit_none() } }
        deserialize_unit() { visitor.visit_unit() }
        deserialize_unit_struct(_: Name) { visitor.visit_unit() }
        deserialize_newtype_struct(_: Name) { visitor.visit_newtype_struct(self) }
        deserialize_tuple(left: usize) { visitor.visit_seq(Items { reader: self.descend()?, left }) }
        deserialize_tuple_struct(_: Name, len: usize) { self.deserialize_tuple(len, visitor) }
        deserialize_struct(_: Name, fields: &'static [Name]) { self.deserialize_tuple(fields.len(), visitor) }
        deserialize_map() { visitor.visit_map(self.counted()?) }
        deserialize_enum(_: Name, _: &'static [Name]) { visitor.visit_enum(self.descend()?) }
        deserialize_any() { Err(self.fail(Fault::Unsupported)) }
        deserialize_identifier() { Err(self.fail(Fault::Unsupported)) }
        deserialize_ignored_any() { Err(self.fail(Fault::Unsupported)) }
    }

    #[inline(always)]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match cast::from_bytes::<V::Value>() {
            Some(cast) if collects_bytes::<V>() => {
                let bytes = self.bytes()?;
                let mut vector = Vec::with_capacity(bytes.len());
                extend(&mut vector, bytes);
                Ok(cast(vector))
            }
            _ => visitor.visit_seq(self.counted()?),
        }
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// The items of a list, the fields of a tuple, or the entries of a map.
struct Items<R> {
    reader: R,
    left: usize,
}

impl<'de, T, const IS_LONG: bool> de::SeqAccess<'de> for Items<&mut Reader<'de, T, IS_LONG>> {
    type Error = Failed;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.reader).map(Some)
    }

    #[inline(always)]
    fn next_element<E: Deserialize<'de>>(&mut self) -> Result<Option<E>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        self.reader.value().map(Some)
    }

    /// A count that the body cannot hold must not be allocated for.
    #[inline(always)]
    fn size_hint(&self) -> Option<usize> {
        Some(self.left).filter(|&left| left <= self.reader.rest.len())
    }
}

impl<'de, T, const IS_LONG: bool> de::MapAccess<'de> for Items<&mut Reader<'de, T, IS_LONG>> {
    type Error = Failed;

    #[inline(always)]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    #[inline(always)]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(&mut *self.reader)
    }

    #[inline(always)]
    fn size_hint(&self) -> Option<usize> {
        de::SeqAccess::size_hint(self)
    }
}

impl<'de, T, const IS_LONG: bool> de::EnumAccess<'de> for &mut Reader<'de, T, IS_LONG> {
    type Error = Failed;
    type Variant = Self;

    #[inline(always)]
    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((seed.deserialize((self.varint(32)? as u32).into_deserializer())?, self))
    }
}

impl<'de, T, const IS_LONG: bool> de::VariantAccess<'de> for &mut Reader<'de, T, IS_LONG> {
    type Error = Failed;

    #[inline(always)]
    fn unit_variant(self) -> Result<()> {
        Ok(())
    }

    #[inline(always)]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self)
    }

    methods! { self, visitor:
        tuple_variant(left: usize) { visitor.visit_seq(Items { reader: self, left }) }
        struct_variant(fields: &'static [Name]) { visitor.visit_seq(Items { reader: self, left: fields.len() }) }
    }
}
