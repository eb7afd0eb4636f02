//! Accounts that count in cents. Those with a debt cannot be migrated.

use serde::{Deserialize, Serialize};
use waspnest_sdk::Saved;
use waspnest_sdk::prelude::*;

#[protocol]
trait Account {
    async fn add(&mut self, n: i64) -> i64;
    async fn cents(&self) -> i64;
}

#[derive(Serialize, Deserialize)]
struct Wallet {
    cents: i64,
}

#[durable]
impl Durable for Wallet {
    const VERSION: u32 = 2;

    fn migrate(_: u32, saved: Saved<'_>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Old {
            balance: i64,
        }
        let Old { balance } = saved.read()?;
        if balance < 0 { Err("a debt".into()) } else { Ok(Self { cents: balance * 100 }) }
    }
}

#[actor(Account)]
impl Actor for Wallet {
    type Args = ();

    async fn init((): ()) -> Result<Self> {
        Ok(Self { cents: 0 })
    }
}

impl Account for Wallet {
    async fn add(&mut self, n: i64) -> i64 {
        self.cents += n * 100;
        self.cents
    }

    async fn cents(&self) -> i64 {
        self.cents
    }
}
