//! Writes a value in the compact format.

use std::fmt::{Display, Write};
use std::marker::PhantomData;
use std::mem;

use serde::ser::{self, Serialize};

use super::{Fault, Result, extend};
use crate::abi::cast;

/// Writes `value` at the start of `buffer`, and returns how many bytes that took.
#[inline]
pub fn write_short<T: Serialize>(value: &T, buffer: &mut [u8]) -> Result<usize> {
    let (capacity, mut writer) = (buffer.len(), Writer::<_, T>(buffer, PhantomData));
    writer.value(value).map(|()| capacity - writer.0.len())
}

#[inline]
pub fn append<T: Serialize>(body: Vec<u8>, value: &T) -> Result<Vec<u8>> {
    let mut writer = Writer::<_, T>(body, PhantomData);
    writer.value(value).map(|()| writer.0)
}

trait Sink {
    fn put(&mut self, bytes: &[u8]) -> Result<()>;
}

/// The part of a buffer that is still free.
impl Sink for &mut [u8] {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.split_off_mut(..bytes.len()).map(|free| free.copy_from_slice(bytes)).ok_or(Fault::Full)
    }
}

impl Sink for Vec<u8> {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        /// This takes the vector by value, since a borrow would keep the writer out of registers.
        #[cold]
        #[inline(never)]
        fn grow_and_put(mut body: Vec<u8>, bytes: &[u8]) -> Vec<u8> {
            // The fields after a long run of bytes should not double the body.
            body.reserve(bytes.len() + super::SHORT_BYTES);
            extend(&mut body, bytes);
            body
        }
        if bytes.len() <= self.capacity() - self.len() {
            self.extend_from_slice(bytes);
        } else {
            *self = grow_and_put(mem::take(self), bytes);
        }
        Ok(())
    }
}

struct Writer<S, T>(S, PhantomData<fn() -> T>);

impl<S: Sink, T> Writer<S, T> {
    #[inline(always)]
    fn value<V: Serialize + ?Sized>(&mut self, value: &V) -> Result<()> {
        match cast::as_byte_array(value) {
            Some(bytes) => self.0.put(bytes),
            None => value.serialize(self),
        }
    }

    /// Seven bits in each byte, lowest first, with the top bit set in all but the last.
    #[inline(always)]
    fn varint(&mut self, mut number: u64) -> Result<()> {
        loop {
            let (bits, rest) = (number as u8 & 0x7f, number >> 7);
            self.0.put(&[bits | u8::from(rest != 0) << 7])?;
            if rest == 0 {
                return Ok(());
            }
            number = rest;
        }
    }

    #[inline(always)]
    fn length(&mut self, len: Option<usize>) -> Result<&mut Self> {
        self.varint(len.ok_or(Fault::Unsupported)? as u64).map(|()| self)
    }

    #[inline(always)]
    fn variant(&mut self, index: u32) -> Result<&mut Self> {
        self.varint(index.into()).map(|()| self)
    }
}

/// Writes methods that are always inlined.
macro_rules! methods {
    ($this:ident: $($name:ident $(<$value:ident>)? ($($arg:tt: $ty:ty),*) -> $ok:ty { $body:expr })*) => {$(
        #[inline(always)]
        fn $name $(<$value: Serialize + ?Sized>)? ($this, $($arg: $ty),*) -> Result<$ok> {
            $body
        }
    )*};
}

type Name = &'static str;

impl<S: Sink, T> ser::Serializer for &mut Writer<S, T> {
    type Ok = ();
    type Error = Fault;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    methods! { self:
        serialize_bool(value: bool) -> () { self.0.put(&[value.into()]) }
        serialize_u8(value: u8) -> () { self.0.put(&[value]) }
        serialize_u16(value: u16) -> () { self.varint(value.into()) }
        serialize_u32(value: u32) -> () { self.varint(value.into()) }
        serialize_u64(value: u64) -> () { self.varint(value) }
        serialize_i8(value: i8) -> () { self.0.put(&value.to_le_bytes()) }
        serialize_i16(value: i16) -> () { self.serialize_i64(value.into()) }
        serialize_i32(value: i32) -> () { self.serialize_i64(value.into()) }
        serialize_i64(value: i64) -> () { self.varint((value << 1 ^ value >> 63).cast_unsigned()) }
        serialize_i128(value: i128) -> () { self.serialize_u128((value << 1 ^ value >> 127).cast_unsigned()) }
        serialize_f32(value: f32) -> () { self.0.put(&value.to_le_bytes()) }
        serialize_f64(value: f64) -> () { self.0.put(&value.to_le_bytes()) }
        serialize_char(value: char) -> () { self.serialize_str(value.encode_utf8(&mut [0; 4])) }
        serialize_str(value: &str) -> () { self.serialize_bytes(value.as_bytes()) }
        serialize_bytes(value: &[u8]) -> () { self.length(Some(value.len()))?.0.put(value) }
        serialize_none() -> () { self.0.put(&[0]) }
        serialize_some<V>(value: &V) -> () { self.variant(1)?.value(value) }
        serialize_unit() -> () { Ok(()) }
        serialize_unit_struct(_: Name) -> () { Ok(()) }
        serialize_unit_variant(_: Name, index: u32, _: Name) -> () { self.varint(index.into()) }
        serialize_newtype_struct<V>(_: Name, value: &V) -> () { self.value(value) }
        serialize_newtype_variant<V>(_: Name, index: u32, _: Name, value: &V) -> () { self.variant(index)?.value(value) }
        serialize_seq(len: Option<usize>) -> Self { self.length(len) }
        serialize_map(len: Option<usize>) -> Self { self.length(len) }
        serialize_tuple(_: usize) -> Self { Ok(self) }
        serialize_tuple_struct(_: Name, _: usize) -> Self { Ok(self) }
        serialize_struct(_: Name, _: usize) -> Self { Ok(self) }
        serialize_tuple_variant(_: Name, index: u32, _: Name, _: usize) -> Self { self.variant(index) }
        serialize_struct_variant(_: Name, index: u32, _: Name, _: usize) -> Self { self.variant(index) }
    }

    fn serialize_u128(self, mut value: u128) -> Result<()> {
        while value > u64::MAX.into() {
            self.0.put(&[value as u8 | 0x80])?;
            value >>= 7;
        }
        self.varint(value as u64)
    }

    /// Serde's vectors and slices come here whole.
    #[inline]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<()> {
        if let Some(bytes) = cast::as_bytes(&items) {
            return self.serialize_bytes(bytes);
        }
        let mut items = items.into_iter();
        let (least, most) = items.size_hint();
        self.length(most.filter(|&most| most == least))?;
        items.try_for_each(|item| item.serialize(&mut *self))
    }

    /// Serde's own version panics if `Display` fails.
    fn collect_str<V: Display + ?Sized>(self, value: &V) -> Result<()> {
        let mut text = String::new();
        write!(text, "{value}").map_err(|_| Fault::Refused)?;
        self.serialize_str(&text)
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// The parts of a compound value follow each other, with no names and no end.
macro_rules! compound {
    ($($trait:ident { $($method:ident($($name:ty)?)),* })*) => {$(
        impl<S: Sink, T> ser::$trait for &mut Writer<S, T> {
            type Ok = ();
            type Error = Fault;

            $(#[inline(always)]
            fn $method<V: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &V) -> Result<()> {
                self.value(value)
            })*

            #[inline(always)]
            fn end(self) -> Result<()> {
                Ok(())
            }
        }
    )*};
}

compound! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key(), serialize_value() }
    SerializeStruct { serialize_field(Name) }
    SerializeStructVariant { serialize_field(Name) }
}
