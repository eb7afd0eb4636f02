//! Accounts that pay each other without a pause. Money is in a balance, in a mailbox or in line for one.

use waspnest_sdk::prelude::*;
use waspnest_sdk::system::random;

#[protocol]
pub trait Account {
    async fn deposit(&mut self, amount: u64);
    /// Returns once no payment of its own is under way.
    async fn freeze(this: This<Self>, is_frozen: bool);
    /// The balance, and the number of payments made.
    async fn balance(&self) -> (u64, u64);
}

#[derive(Default)]
struct Balance {
    money: u64,
    payments: u64,
    is_frozen: bool,
    is_paying: bool,
}

#[actor(Account)]
impl Actor for Balance {
    /// The number of accounts.
    type Args = u64;

    async fn init(accounts: u64) -> Result<Self> {
        task::spawn(pay(accounts));
        Ok(Self { money: 1000, is_frozen: true, ..Self::default() })
    }
}

async fn pay(accounts: u64) {
    loop {
        let withdraw = |own: &mut Balance| {
            own.is_paying = !own.is_frozen;
            let amount = own.is_paying.then(|| random() % (own.money + 1))?;
            (own.money, own.payments) = (own.money - amount, own.payments + 1);
            Some(amount)
        };
        let Some(amount) = Balance::this().with(withdraw).await else {
            sleep(Duration::from_millis(1)).await;
            continue;
        };
        let other = AccountRef::at(format!("a{}", random() % accounts));
        // A call to a full mailbox fails at once, and a message waits in line.
        if amount % 2 == 0 || other.deposit(amount).await.is_err() {
            other.deposit(amount).send().await.unwrap();
        }
        if amount % 3 == 0 {
            task::yield_now().await;
        }
    }
}

impl Account for Balance {
    async fn deposit(&mut self, amount: u64) {
        self.money += amount;
    }

    async fn freeze(this: This<Self>, is_frozen: bool) {
        this.with(|own| own.is_frozen = is_frozen).await;
        while is_frozen && this.with(|own| own.is_paying).await {
            sleep(Duration::from_millis(1)).await;
        }
    }

    async fn balance(&self) -> (u64, u64) {
        (self.money, self.payments)
    }
}
