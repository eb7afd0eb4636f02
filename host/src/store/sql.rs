//! Statements and rows, as both databases take and give them.
//!
//! Parameters are written `?1`. Text within `/*pg … */` is for PostgreSQL alone, since SQLite reads it as a comment.

use std::borrow::Cow;

use anyhow::{Result, anyhow};

/// A paged statement gives no further row once it has given this many bytes.
const PAGE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Sqlite,
    Postgres,
}

pub trait Connection: Send {
    fn dialect(&self) -> Dialect;

    /// Runs statements in their order, and returns the rows of each. After an error, no transaction is open.
    fn run(&mut self, statements: &[Statement<'_>]) -> Result<Vec<Rows>>;

    /// Whether an error has left the connection useless.
    fn is_broken(&self) -> bool;
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value<'a> {
    #[default]
    Null,
    Int(i64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
}

impl From<i64> for Value<'_> {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<u32> for Value<'_> {
    fn from(number: u32) -> Self {
        Self::Int(number.into())
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl<'a> From<&'a [u8]> for Value<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Bytes(bytes.into())
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

#[derive(PartialEq)]
pub struct Statement<'a> {
    pub sql: Cow<'static, str>,
    pub params: Vec<Value<'a>>,
    is_paged: bool,
}

impl<'a> Statement<'a> {
    pub fn new(sql: impl Into<Cow<'static, str>>, params: Vec<Value<'a>>) -> Self {
        Self { sql: sql.into(), params, is_paged: false }
    }

    pub fn paged(self) -> Self {
        Self { is_paged: true, ..self }
    }

    /// Whether a row that comes after `rows` is wanted.
    pub fn takes_more(&self, rows: &Rows) -> bool {
        !(self.is_paged && rows.bytes >= PAGE_BYTES)
    }
}

/// Makes a [`Statement`] of SQL and its parameters.
macro_rules! sql {
    ($sql:expr $(, $param:expr)* $(,)?) => {
        $crate::store::sql::Statement::new($sql, vec![$($param.into()),*])
    };
}

pub(super) use sql;

/// Takes the write lock at once in SQLite, where a transaction that has begun by reading might not get it later.
pub fn begin_writing(dialect: Dialect) -> Statement<'static> {
    sql!(if dialect == Dialect::Sqlite { "BEGIN IMMEDIATE" } else { "BEGIN ISOLATION LEVEL READ COMMITTED" })
}

#[derive(Default)]
pub struct Rows {
    pub rows: Vec<Row>,
    bytes: usize,
}

impl Rows {
    pub fn push(&mut self, values: Vec<Value<'static>>) {
        let len = |value: &Value<'_>| if let Value::Bytes(bytes) = value { bytes.len() } else { 0 };
        self.bytes += values.iter().map(len).sum::<usize>();
        self.rows.push(Row(values.into_iter()));
    }

    /// Whether a paged statement with this `LIMIT` may have had more.
    pub fn is_full(&self, limit: usize) -> bool {
        self.rows.len() == limit || self.bytes >= PAGE_BYTES
    }

    pub fn read<T>(self, read: impl Fn(&mut Row) -> Result<T>) -> Result<Vec<T>> {
        self.rows.into_iter().map(|mut row| read(&mut row)).collect()
    }

    pub fn read_first<T>(self, read: impl Fn(&mut Row) -> Result<T>) -> Result<Option<T>> {
        self.rows.into_iter().next().map(|mut row| read(&mut row)).transpose()
    }
}

/// Gives its columns in their order.
pub struct Row(pub std::vec::IntoIter<Value<'static>>);

impl Row {
    pub fn take<T: Column>(&mut self) -> Result<T> {
        self.0.next().and_then(T::read).ok_or_else(|| anyhow!("it is damaged: a column has a value of the wrong type"))
    }
}

pub trait Column: Sized {
    fn read(value: Value<'static>) -> Option<Self>;
}

impl Column for i64 {
    fn read(value: Value<'static>) -> Option<Self> {
        if let Value::Int(number) = value { Some(number) } else { None }
    }
}

impl Column for u32 {
    fn read(value: Value<'static>) -> Option<Self> {
        i64::read(value)?.try_into().ok()
    }
}

impl Column for Vec<u8> {
    fn read(value: Value<'static>) -> Option<Self> {
        if let Value::Bytes(bytes) = value { Some(bytes.into()) } else { None }
    }
}

/// A guest's text is stored as bytes, since PostgreSQL's text cannot hold U+0000.
impl Column for String {
    fn read(value: Value<'static>) -> Option<Self> {
        if let Value::Text(text) = value { Some(text.into()) } else { String::from_utf8(Vec::read(value)?).ok() }
    }
}

impl<T: Column> Column for Option<T> {
    fn read(value: Value<'static>) -> Option<Self> {
        if value == Value::Null { Some(None) } else { T::read(value).map(Some) }
    }
}
