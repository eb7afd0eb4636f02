//! The steps of all players, in a sorted set in Redis.

use waspnest_sdk::names;
use waspnest_sdk::prelude::*;
use waspnest_sdk::redis::{Pipeline, Pool};

const KEY: &str = "lobby:steps";

/// Without a URL, the pool ends as the node starts.
async fn redis() -> Option<Pool> {
    names::lookup("redis").await.ok().map(|pool| Pool::at(pool).timeout(Duration::from_secs(2)))
}

/// The game does not wait for this. Steps are not sent again after an error, since they may have counted.
pub fn add(steps: &[(&str, u32)]) {
    let pipeline = steps.iter().fold(Pipeline::new(), |all, (name, count)| all.then(("ZINCRBY", KEY, count, name)));
    task::spawn(async move {
        if let Some(redis) = redis().await
            && let Err(error) = redis.pipeline::<()>(&pipeline).await
        {
            warn!("steps may not have counted: {error}");
        }
    });
}

pub async fn top() -> Result<Vec<(String, u64)>> {
    let redis = redis().await.ok_or("there is no leaderboard without REDIS_URL")?;
    redis.call(("ZRANGE", KEY, 0, 9, "REV", "WITHSCORES")).await
}
