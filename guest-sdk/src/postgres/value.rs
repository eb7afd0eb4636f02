//! Parameters and columns. Values travel as text, which the server can read as any type. Byte strings travel as they
//! are.

use std::any::type_name;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

const BOOL: u32 = 16;
pub(super) const BYTEA: u32 = 17;
/// `int8`, `int2`, `int4` and `oid`.
const INTEGERS: [u32; 4] = [20, 21, 23, 26];
const FLOATS: [u32; 2] = [700, 701];

/// A parameter or a column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Value {
    /// `NULL`
    Null,
    /// `boolean`
    Bool(bool),
    /// `smallint`, `integer` or `bigint`
    Integer(i64),
    /// `real` or `double precision`
    Float(f64),
    /// Text, or any other type as PostgreSQL writes it: `numeric`, `timestamptz`, `uuid`, `jsonb`, an array.
    Text(String),
    /// `bytea`
    Bytes(Vec<u8>),
}

impl Value {
    /// Reads a column of the type with this OID.
    pub(super) fn parse(oid: u32, bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok()?;
        Some(match oid {
            BOOL => Self::Bool(text == "t"),
            BYTEA => Self::Bytes(data_encoding::HEXLOWER.decode(bytes.strip_prefix(b"\\x")?).ok()?),
            _ if INTEGERS.contains(&oid) => Self::Integer(text.parse().ok()?),
            _ if FLOATS.contains(&oid) => Self::Float(text.parse().ok()?),
            _ => Self::Text(text.into()),
        })
    }

    /// The value as text, or `None` for `NULL`.
    pub(super) fn text(&self) -> Option<String> {
        Some(match self {
            Self::Null => return None,
            Self::Bool(value) => value.to_string(),
            Self::Integer(number) => number.to_string(),
            Self::Float(number) => number.to_string(),
            Self::Text(text) => text.clone(),
            Self::Bytes(bytes) => format!("\\x{}", data_encoding::HEXLOWER.encode(bytes)),
        })
    }

    fn mismatch<T>(&self) -> Error {
        let found = match self {
            Self::Null => return Error::new(ErrorKind::Invalid, "it is NULL, which reads only as an Option"),
            Self::Bool(_) => "a boolean".into(),
            Self::Integer(number) => format!("the integer {number}"),
            Self::Float(_) => "a float".into(),
            Self::Text(_) => "text".into(),
            Self::Bytes(_) => "bytes".into(),
        };
        Error::new(ErrorKind::Invalid, format!("it is {found}, which does not read as {}", type_name::<T>()))
    }
}

/// A type that can be a parameter. `None` is `NULL`, and a list is an array, as `= ANY($1)` takes it.
pub trait ToValue {
    /// Converts this to a parameter.
    fn to_value(&self) -> Value;

    /// Formats this as an item of an array.
    #[doc(hidden)]
    fn to_item(&self) -> String {
        let quote = |text: String| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
        self.to_value().text().map_or("NULL".into(), quote)
    }
}

macro_rules! parameters {
    ($($($ty:ty),+ => |$value:ident| $made:expr;)*) => {$($(
        impl ToValue for $ty {
            fn to_value(&self) -> Value {
                let $value = self;
                $made
            }
        }
    )+)*};
}

parameters! {
    Value => |value| value.clone();
    bool => |value| Value::Bool(*value);
    i64 => |number| Value::Integer(*number);
    i16, i32, u16, u32 => |number| Value::Integer((*number).into());
    f64 => |number| Value::Float(*number);
    u64, usize, f32, str, String => |value| Value::Text(value.to_string());
    [u8], Vec<u8> => |bytes| Value::Bytes(bytes.to_vec());
}

impl<T: ToValue + ?Sized> ToValue for &T {
    fn to_value(&self) -> Value {
        T::to_value(self)
    }

    fn to_item(&self) -> String {
        T::to_item(self)
    }
}

impl<T: ToValue> ToValue for Option<T> {
    fn to_value(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::to_value)
    }
}

impl<T: ToValue> ToValue for [T] {
    fn to_value(&self) -> Value {
        Value::Text(self.to_item())
    }

    fn to_item(&self) -> String {
        format!("{{{}}}", self.iter().map(T::to_item).collect::<Vec<_>>().join(","))
    }
}

impl<T: ToValue> ToValue for Vec<T> {
    fn to_value(&self) -> Value {
        self[..].to_value()
    }

    fn to_item(&self) -> String {
        self[..].to_item()
    }
}

/// A type that a column can be read as. A number also reads from `numeric`, if it fits.
pub trait FromValue: Sized {
    /// Converts a column's value to this type.
    fn from_value(value: Value) -> Result<Self>;
}

macro_rules! columns {
    ($($($ty:ty),+ => $arms:tt)*) => {$($(columns!(@one $ty, $arms);)+)*};
    (@one $ty:ty, { $($pattern:pat => $read:expr),* }) => {
        impl FromValue for $ty {
            fn from_value(mut value: Value) -> Result<Self> {
                let read = match &mut value {
                    $($pattern => $read,)*
                    _ => None,
                };
                read.ok_or_else(|| value.mismatch::<Self>())
            }
        }
    };
}

columns! {
    bool => { Value::Bool(value) => Some(*value) }
    String => { Value::Text(text) => Some(std::mem::take(text)) }
    Vec<u8> => { Value::Bytes(bytes) => Some(std::mem::take(bytes)) }
    i16, i32, i64, u16, u32, u64, usize => {
        Value::Integer(number) => i128::from(*number).try_into().ok(),
        Value::Text(text) => text.parse().ok()
    }
    f32, f64 => {
        Value::Float(number) => Some(*number as Self),
        Value::Integer(number) => Some(*number as Self),
        Value::Text(text) => text.parse().ok()
    }
}

impl FromValue for Value {
    fn from_value(value: Value) -> Result<Self> {
        Ok(value)
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: Value) -> Result<Self> {
        if value == Value::Null { Ok(None) } else { T::from_value(value).map(Some) }
    }
}
