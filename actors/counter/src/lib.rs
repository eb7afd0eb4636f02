//! An actor that adds up numbers.

use serde::{Deserialize, Serialize};
use waspnest_sdk::prelude::*;

#[protocol]
pub trait Counter {
    /// Adds `n`, and returns the new total.
    async fn add(&mut self, n: i64) -> Result<i64>;
    async fn total(&self) -> i64;
    async fn reset(&mut self);
    /// Sleeps while the other methods go on, and then returns the total.
    async fn slow_total(this: This<Self>, ms: u64) -> i64;
}

#[derive(Serialize, Deserialize)]
struct Total(i64);

#[upgrade]
impl Upgrade for Total {}

#[actor(Counter)]
impl Actor for Total {
    /// The total to start from.
    type Args = Option<i64>;

    async fn init(start: Option<i64>) -> Result<Self> {
        Ok(Self(start.unwrap_or(0)))
    }
}

impl Counter for Total {
    async fn add(&mut self, n: i64) -> Result<i64> {
        self.0 = self.0.checked_add(n).ok_or("the total would overflow")?;
        Ok(self.0)
    }

    async fn total(&self) -> i64 {
        self.0
    }

    async fn reset(&mut self) {
        self.0 = 0;
    }

    async fn slow_total(this: This<Self>, ms: u64) -> i64 {
        sleep(Duration::from_millis(ms)).await;
        this.with(|total| total.0).await
    }
}
