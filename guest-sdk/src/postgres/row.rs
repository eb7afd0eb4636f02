//! The rows of a result.

use std::rc::Rc;

use super::{FromValue, Value};
use crate::database::for_tuples;
use crate::{Error, ErrorKind, Result};

/// A row whose columns are read by name.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub(super) columns: Rc<[String]>,
    pub(super) values: Vec<Value>,
}

impl Row {
    /// Reads the first column of this name.
    pub fn get<T: FromValue>(&self, column: &str) -> Result<T> {
        let absent = || format!("there is no column {column}; there are: {}", self.columns.join(", "));
        let (_, value) =
            self.iter().find(|&(name, _)| name == column).ok_or_else(|| Error::new(ErrorKind::Invalid, absent()))?;
        read(column, value.clone())
    }

    /// Each column's name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.columns.iter().map(String::as_str).zip(&self.values)
    }

    fn take<const N: usize>(self) -> Result<(Rc<[String]>, [Value; N])> {
        let miscounted = |_| format!("the row has {} columns, and is read as {N}", self.columns.len());
        let values = self.values.try_into().map_err(|values| Error::new(ErrorKind::Invalid, miscounted(values)))?;
        Ok((self.columns, values))
    }
}

fn read<T: FromValue>(column: &str, value: Value) -> Result<T> {
    T::from_value(value).map_err(|error| error.about(format_args!("the column {column}")))
}

/// A type that a row can be read as: a tuple of its columns, its only column, or a [`Row`].
pub trait FromRow: Sized {
    /// Converts a row to this type.
    fn from_row(row: Row) -> Result<Self>;
}

impl FromRow for Row {
    fn from_row(row: Row) -> Result<Self> {
        Ok(row)
    }
}

impl<T: FromValue> FromRow for T {
    fn from_row(row: Row) -> Result<Self> {
        <(T,)>::from_row(row).map(|(only,)| only)
    }
}

macro_rules! tuple {
    ($($part:ident)*) => {
        impl<$($part: FromValue),*> FromRow for ($($part,)*) {
            #[allow(non_snake_case)]
            fn from_row(row: Row) -> Result<Self> {
                let (columns, [$($part),*]) = row.take()?;
                let mut names = columns.iter().map(String::as_str);
                Ok(($(read(names.next().unwrap_or_default(), $part)?,)*))
            }
        }
    };
}

for_tuples!(tuple);
