//! Statements and their results, whether on a connection or through a pool.

use std::fmt;
use std::rc::Rc;

use serde::{Deserialize, Deserializer, Serialize, de};

use super::{FromRow, Row, ToValue, Value};
use crate::database::for_tuples;
use crate::{Error, ErrorKind, Result};

/// The values of `$1`, `$2` and so on: `()`, a tuple such as `(name,)`, or a slice of [`Value`].
pub trait Parameters {
    /// Returns the parameters in order.
    fn to_values(&self) -> Vec<Value>;
}

impl Parameters for () {
    fn to_values(&self) -> Vec<Value> {
        Vec::new()
    }
}

impl Parameters for &[Value] {
    fn to_values(&self) -> Vec<Value> {
        self.to_vec()
    }
}

macro_rules! tuple {
    ($($part:ident)*) => {
        impl<$($part: ToValue),*> Parameters for ($($part,)*) {
            #[allow(non_snake_case)]
            fn to_values(&self) -> Vec<Value> {
                let ($($part,)*) = self;
                vec![$($part.to_value()),*]
            }
        }
    };
}

for_tuples!(tuple);

/// SQL to run.
#[derive(Serialize, Deserialize)]
pub struct Statement {
    pub(super) sql: String,
    /// `None` for a script, which may have several statements and whose rows are dropped.
    pub(super) parameters: Option<Values>,
}

/// The protocol counts parameters in 16 bits.
const MAX_PARAMETERS: usize = u16::MAX as usize;

/// A statement's parameters. They are counted as they are deserialized, since a `NULL` takes far more memory in a pool
/// than in the call's body.
#[derive(Serialize)]
#[serde(transparent)]
pub(super) struct Values(pub Vec<Value>);

impl Values {
    fn new(values: Vec<Value>) -> Result<Self> {
        let too_many = || Error::new(ErrorKind::Limit, format!("a statement has at most {MAX_PARAMETERS} parameters"));
        (values.len() <= MAX_PARAMETERS).then_some(Self(values)).ok_or_else(too_many)
    }
}

impl<'de> Deserialize<'de> for Values {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> de::Visitor<'de> for Values {
    type Value = Self;

    fn expecting(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        to.write_str("a list of parameters")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        let values = std::iter::from_fn(|| list.next_element().transpose()).take(MAX_PARAMETERS + 1);
        Self::new(values.collect::<Result<_, _>>()?).map_err(de::Error::custom)
    }
}

impl Statement {
    pub(super) fn new(sql: &str, parameters: impl Parameters) -> Result<Self> {
        Ok(Self { sql: sql.into(), parameters: Some(Values::new(parameters.to_values())?) })
    }

    pub(super) fn script(sql: &str) -> Self {
        Self { sql: sql.into(), parameters: None }
    }

    /// About how much memory the statement takes.
    pub fn weight(&self) -> usize {
        let len = |value: &Value| match value {
            Value::Text(text) => text.len(),
            Value::Bytes(bytes) => bytes.len(),
            _ => 0,
        };
        let values = self.parameters.iter().flat_map(|values| &values.0);
        self.sql.len() + values.map(|value| size_of::<Value>() + len(value)).sum::<usize>()
    }
}

/// The result of a statement.
#[derive(Default, Serialize, Deserialize)]
pub struct Rows {
    pub(super) columns: Vec<String>,
    pub(super) rows: Vec<Vec<Value>>,
    /// What the server says that it has done, such as `UPDATE 3`.
    pub(super) tag: String,
}

impl Rows {
    pub(super) fn all<T: FromRow>(self) -> Result<Vec<T>> {
        let columns: Rc<[String]> = self.columns.into();
        self.rows.into_iter().map(|values| T::from_row(Row { columns: columns.clone(), values })).collect()
    }

    pub(super) fn only<T: FromRow>(self) -> Result<T> {
        let miscounted =
            |rows: Vec<T>| Error::new(ErrorKind::Invalid, format!("expected one row, found {}", rows.len()));
        <[T; 1]>::try_from(self.all()?).map(|[only]| only).map_err(miscounted)
    }

    pub(super) fn count(&self) -> u64 {
        self.tag.rsplit(' ').next().and_then(|count| count.parse().ok()).unwrap_or(0)
    }
}

/// Defines the query methods for a type that has a `run` method.
macro_rules! statements {
    ($self:ident: $receiver:ty) => {
        /// Runs one statement, and returns its rows.
        pub async fn query<T: FromRow>($self: $receiver, sql: &str, parameters: impl Parameters) -> Result<Vec<T>> {
            $self.run(Statement::new(sql, parameters)?).await?.all()
        }

        /// Runs a statement that returns exactly one row, and returns that row.
        pub async fn query_one<T: FromRow>($self: $receiver, sql: &str, parameters: impl Parameters) -> Result<T> {
            $self.run(Statement::new(sql, parameters)?).await?.only()
        }

        /// Runs one statement, and returns how many rows it has touched.
        pub async fn execute($self: $receiver, sql: &str, parameters: impl Parameters) -> Result<u64> {
            Ok($self.run(Statement::new(sql, parameters)?).await?.count())
        }

        /// Runs several statements that have no parameters, such as those of a schema.
        pub async fn script($self: $receiver, sql: &str) -> Result<()> {
            $self.run(Statement::script(sql)).await.map(drop)
        }
    };
}

pub(super) use statements;
