//! Redis.

use std::collections::BTreeMap;

use waspnest_sdk::prelude::*;
use waspnest_sdk::redis::{Connection, Pipeline, Pool, Value};

use crate::{Told, User, ms, told};

#[protocol]
pub trait Keys {
    async fn open_redis(&mut self, url: String) -> Told<()>;
    /// On its own connection. The call is dropped after that long.
    async fn command(&mut self, time_ms: u64, words: Vec<String>) -> Told<Value>;
    /// Through the pool, with its secret.
    async fn commands(this: This<Self>, time_ms: u64, secret: String, commands: Vec<Vec<String>>) -> Told<Vec<Value>>;
    /// Through the pool, pushes that many empty words on `list`.
    async fn push_empty(&self, count: usize) -> Told<usize>;
    /// Through the pool. Returns the length of the last reply.
    async fn weigh(this: This<Self>, commands: Vec<Vec<String>>) -> Told<usize>;
    /// Panics unless values come back as they went.
    async fn redis_types(&mut self) -> Result<()>;
    /// Turns its connection into a subscription, and logs what comes.
    async fn listen(&mut self, pattern: String) -> Result<()>;
}

impl Keys for User {
    async fn open_redis(&mut self, url: String) -> Told<()> {
        told(Connection::open(&url).await).map(|connection| self.redis = Some(connection))
    }

    async fn command(&mut self, time_ms: u64, words: Vec<String>) -> Told<Value> {
        told(timeout(ms(time_ms), self.redis.as_mut().unwrap().call(words)).await.flatten())
    }

    async fn commands(_: This<Self>, time_ms: u64, secret: String, commands: Vec<Vec<String>>) -> Told<Vec<Value>> {
        let pipeline = commands.iter().fold(Pipeline::new(), Pipeline::then);
        told(Pool::at("redis").timeout(ms(time_ms)).secret(secret).pipeline(&pipeline).await)
    }

    async fn push_empty(&self, count: usize) -> Told<usize> {
        told(Pool::at("redis").timeout(ms(600_000)).call(("RPUSH", "list", vec![""; count])).await)
    }

    async fn weigh(this: This<Self>, commands: Vec<Vec<String>>) -> Told<usize> {
        match Self::commands(this, 600_000, String::new(), commands).await?.last() {
            Some(Value::Array(items)) => Ok(items.len()),
            Some(Value::Bytes(bytes)) => Ok(bytes.len()),
            other => Err(format!("{other:?}")),
        }
    }

    async fn redis_types(&mut self) -> Result<()> {
        let (redis, bytes) = (self.redis.as_mut().unwrap(), b"\r\n\0\xff".repeat(100_000));
        let pipeline = Pipeline::new().then(("SET", b"\xfe", &bytes)).then(("GET", b"\xfe")).then(("GET", "absent"));
        assert_eq!(redis.pipeline::<(bool, Vec<u8>, Option<String>)>(&pipeline).await?, (true, bytes, None));
        assert_eq!(redis.call::<u32>(("HSET", "hash", [("a b", 1.5), ("é", -2.0)])).await?, 2);
        assert_eq!(
            redis.call::<BTreeMap<String, f64>>(("HGETALL", "hash")).await?,
            [("a b".into(), 1.5), ("é".into(), -2.0)].into()
        );
        assert_eq!(redis.call::<i64>(("INCR", "hash")).await.unwrap_err().code(), Some("WRONGTYPE"));
        let many = (0..20_000).fold(Pipeline::new(), |many, _| many.then(("INCR", "count")));
        assert!(redis.pipeline::<Vec<u32>>(&many).await?.into_iter().eq(1..=20_000));
        Ok(())
    }

    async fn listen(&mut self, pattern: String) -> Result<()> {
        let mut subscription = self.redis.take().unwrap().subscribe_to_patterns(pattern).await?;
        subscription.subscribe("more").await?;
        task::spawn(async move {
            loop {
                // A wait that is dropped must lose nothing.
                match timeout(ms(1), subscription.receive()).await.map(told) {
                    Ok(Ok(message)) => info!("heard {} bytes on {}", message.payload.len(), message.channel),
                    Ok(Err(error)) => return info!("{error}"),
                    Err(_) => {}
                }
            }
        });
        Ok(())
    }
}
