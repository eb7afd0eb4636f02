//! Replies, and the types that they can be read as.

use std::any::type_name;
use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use serde::{Deserialize, Serialize};

use crate::database::for_tuples;
use crate::{Error, ErrorKind, Result};

/// A reply as the server gave it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Value {
    /// Nothing, as for a key that is not there.
    Nil,
    /// A whole number.
    Integer(i64),
    /// A word such as `OK`.
    Status(String),
    /// A string.
    Bytes(Vec<u8>),
    /// A list.
    Array(Vec<Value>),
    /// The error of one command among several.
    Error(String),
}

/// A type that a reply can be read as. An error in the reply fails the conversion, unless it is read into a `Result` or
/// a [`Value`].
///
/// A list of pairs also reads from the flat list that `HGETALL` and `WITHSCORES` give.
pub trait FromValue: Sized {
    /// How many items of a flat list make one value of this type.
    #[doc(hidden)]
    const WIDTH: usize = 1;

    /// Converts a reply to this type.
    fn from_value(value: Value) -> Result<Self>;
}

impl Value {
    pub(super) fn checked(self) -> Result<Self> {
        if let Self::Error(text) = self { Err(Error::new(ErrorKind::Database, text)) } else { Ok(self) }
    }

    fn mismatch<T>(self) -> Result<T> {
        let found = match self.checked()? {
            Self::Nil => "nil".into(),
            Self::Integer(number) => format!("the number {number}"),
            Self::Array(items) => format!("a list of {}", items.len()),
            _ => "a string".into(),
        };
        Err(Error::new(
            ErrorKind::Invalid,
            format!("the reply is {found}, which does not read as {}", type_name::<T>()),
        ))
    }
}

impl FromValue for Value {
    fn from_value(value: Value) -> Result<Self> {
        Ok(value)
    }
}

/// Any reply that has no error in it.
impl FromValue for () {
    fn from_value(value: Value) -> Result<Self> {
        match value.checked()? {
            Value::Array(items) => items.into_iter().try_for_each(Self::from_value),
            _ => Ok(()),
        }
    }
}

/// `1` and `OK` are true, and `0` and nil are false.
impl FromValue for bool {
    fn from_value(value: Value) -> Result<Self> {
        match value {
            Value::Integer(0) | Value::Nil => Ok(false),
            Value::Integer(1) => Ok(true),
            Value::Status(word) if word == "OK" => Ok(true),
            Value::Bytes(digit) if digit == b"0" || digit == b"1" => Ok(digit == b"1"),
            other => other.mismatch(),
        }
    }
}

impl FromValue for Vec<u8> {
    fn from_value(value: Value) -> Result<Self> {
        match value {
            Value::Bytes(bytes) => Ok(bytes),
            Value::Status(word) => Ok(word.into()),
            other => other.mismatch(),
        }
    }
}

macro_rules! parsed {
    ($($ty:ty),*) => {$(
        impl FromValue for $ty {
            fn from_value(value: Value) -> Result<Self> {
                let parsed = match &value {
                    Value::Integer(number) => number.to_string().parse().ok(),
                    Value::Status(word) => word.parse().ok(),
                    Value::Bytes(bytes) => str::from_utf8(bytes).ok().and_then(|text| text.parse().ok()),
                    _ => None,
                };
                parsed.map_or_else(|| value.mismatch(), Ok)
            }
        }
    )*};
}

parsed!(String, i16, i32, i64, isize, u16, u32, u64, usize, f32, f64);

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: Value) -> Result<Self> {
        if value == Value::Nil { Ok(None) } else { T::from_value(value).map(Some) }
    }
}

impl<T: FromValue> FromValue for Result<T> {
    fn from_value(value: Value) -> Result<Self> {
        Ok(value.checked().and_then(T::from_value))
    }
}

impl<T: FromValue> FromValue for Vec<T> {
    fn from_value(value: Value) -> Result<Self> {
        let Value::Array(items) = value else { return value.mismatch() };
        if T::WIDTH == 1 || matches!(items.first(), Some(Value::Array(_))) {
            return items.into_iter().map(T::from_value).collect();
        }
        let (count, mut items) = (items.len().div_ceil(T::WIDTH), items.into_iter());
        (0..count).map(|_| T::from_value(Value::Array(items.by_ref().take(T::WIDTH).collect()))).collect()
    }
}

impl<K: FromValue + Ord, V: FromValue> FromValue for BTreeMap<K, V> {
    fn from_value(value: Value) -> Result<Self> {
        Vec::<(K, V)>::from_value(value).map(Self::from_iter)
    }
}

impl<K: FromValue + Eq + Hash, V: FromValue> FromValue for HashMap<K, V> {
    fn from_value(value: Value) -> Result<Self> {
        Vec::<(K, V)>::from_value(value).map(Self::from_iter)
    }
}

macro_rules! tuple {
    ($($part:ident)*) => {
        impl<$($part: FromValue),*> FromValue for ($($part,)*) {
            const WIDTH: usize = [$(stringify!($part)),*].len();

            #[allow(non_snake_case)]
            fn from_value(value: Value) -> Result<Self> {
                let Value::Array(items) = value else { return value.mismatch() };
                match <[Value; [$(stringify!($part)),*].len()]>::try_from(items) {
                    Ok([$($part),*]) => Ok(($($part::from_value($part)?,)*)),
                    Err(items) => Value::Array(items).mismatch(),
                }
            }
        }
    };
}

for_tuples!(tuple);

#[test]
fn a_reply_reads_as_the_type_that_is_asked_for_or_says_why_not() {
    let list = |words: &[&str]| Value::Array(words.iter().map(|&word| Value::Bytes(word.into())).collect());
    let scores = Vec::<(String, f64)>::from_value(list(&["a", "1.5", "b", "-inf"]));
    assert_eq!(scores.unwrap(), [("a".into(), 1.5), ("b".into(), f64::NEG_INFINITY)]);
    assert!(
        BTreeMap::<String, u32>::from_value(list(&["a", "1", "b"])).unwrap_err().to_string().contains("a list of 1")
    );
    assert!(u32::from_value(Value::Integer(-1)).unwrap_err().to_string().contains("the number -1"));
    let mixed = Value::Array(vec![Value::Nil, Value::Error("WRONGTYPE no".into())]);
    assert_eq!(<()>::from_value(mixed.clone()).unwrap_err().code(), Some("WRONGTYPE"));
    assert!(matches!(<(Option<i64>, Result<i64>)>::from_value(mixed), Ok((None, Err(_)))));
}
