//! An account for every key. A reply means that the change is on the disk.

use serde::{Deserialize, Serialize};
use waspnest_sdk::durable::Schedule;
use waspnest_sdk::prelude::*;

#[protocol]
pub trait Account {
    /// Adds `n`, and returns the new balance.
    async fn add(&mut self, n: i64) -> Result<i64>;
    async fn balance(&self) -> i64;
    /// Moves `n` to the account with the key `to`, and returns what is left here.
    async fn transfer(&mut self, to: String, n: i64) -> Result<i64>;
    /// Adds `n` after `ms` milliseconds, even if the node restarts meanwhile.
    async fn add_after(&mut self, ms: u64, n: i64) -> Result<()>;
    /// Shows that a panic undoes its turn.
    async fn add_then_panic(&mut self, n: i64);
}

#[derive(Default, Serialize, Deserialize)]
struct Wallet {
    balance: i64,
    /// How many reminders it has ever set, which gives each a name of its own.
    reminders: u64,
}

#[durable]
impl Durable for Wallet {}

#[actor(Account)]
impl Actor for Wallet {
    type Args = ();

    async fn init((): ()) -> Result<Self> {
        Ok(Self::default())
    }
}

impl Account for Wallet {
    async fn add(&mut self, n: i64) -> Result<i64> {
        self.balance = self.balance.checked_add(n).ok_or("the balance would overflow")?;
        Ok(self.balance)
    }

    async fn balance(&self) -> i64 {
        self.balance
    }

    async fn transfer(&mut self, to: String, n: i64) -> Result<i64> {
        if n < 0 {
            return Err("the amount is negative".into());
        } else if self.balance < n {
            return Err(format!("the balance of {} is below {n}", self.balance).into());
        }
        AccountRef::of("account", &to).durably().add(n).send()?;
        self.balance -= n;
        Ok(self.balance)
    }

    async fn add_after(&mut self, ms: u64, n: i64) -> Result<()> {
        let (name, schedule) = (format!("add {}", self.reminders), Schedule::after(Duration::from_millis(ms)));
        durable::myself::<AccountRef>().durably().add(n).remind(&name, schedule)?;
        self.reminders += 1;
        Ok(())
    }

    async fn add_then_panic(&mut self, n: i64) {
        self.balance = self.balance.saturating_add(n);
        panic!("as asked, with a balance of {}", self.balance);
    }
}
