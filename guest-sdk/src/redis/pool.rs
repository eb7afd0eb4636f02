//! The caller's side of the pool in `pools/redis`.

use super::connection::only_reply;
use super::{FromValue, Pipeline, Value, Words};
use crate::database::{Terms, pool_handle};
use crate::{Error, Result, This, protocol};

/// What the pool serves.
#[protocol]
pub trait RedisPool {
    /// Runs commands on one connection.
    async fn run(this: This<Self>, terms: Terms, pipeline: Pipeline) -> Result<Vec<Value>, Error>;
}

pool_handle!(RedisPoolRef);

impl Pool {
    /// Like [`Connection::call`](super::Connection::call). What would change the connection for the next caller, such
    /// as `SELECT` or `WATCH`, is refused.
    pub async fn call<T: FromValue>(&self, command: impl Words) -> Result<T> {
        self.pipeline(&Pipeline::new().then(command)).await.and_then(only_reply)
    }

    /// Like [`Connection::pipeline`](super::Connection::pipeline). A `MULTI` needs its `EXEC` in the same pipeline.
    pub async fn pipeline<T: FromValue>(&self, pipeline: &Pipeline) -> Result<T> {
        let replies = self.actor.run(self.terms.clone(), pipeline.clone()).timeout(self.terms.patience()).await??;
        T::from_value(Value::Array(replies))
    }
}
