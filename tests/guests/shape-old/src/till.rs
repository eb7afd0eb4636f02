//! Both sides of the compact protocol. The crate that includes this file declares `Pay` and `Receipt`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use waspnest_sdk::prelude::*;
use waspnest_sdk::{Call, Target, topics};

use crate::{Pay, Receipt};

/// All versions agree on this type.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Tea { cups: u8 },
    Both(Box<Order>, Box<Order>),
}

/// A key that refuses a made-up value, and so hides what follows it in a map.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Email(String);

impl TryFrom<String> for Email {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, &'static str> {
        if text.contains('@') { Ok(Self(text)) } else { Err("no email address") }
    }
}

#[protocol]
pub trait Till {
    async fn pay(&mut self, pay: Pay);
    async fn pay_each(&mut self, pays: BTreeMap<Email, Pay>);
    async fn receipt(&mut self) -> Receipt;
    async fn order(&mut self, order: Order) -> Order;
    async fn echo(&mut self, value: Value) -> Value;
    /// What the handlers above have seen.
    async fn seen(&self) -> Vec<String>;
    async fn subscribe(&self, topic: String) -> Result<()>;
    /// Uses a method of another till. `how` is `call`, `keyed`, `publish`, or a number of messages.
    async fn drive(this: This<Self>, to: String, method: String, how: String) -> Result<String>;
    async fn spawn(this: This<Self>, module: String, name: String) -> Result<()>;
}

#[derive(Serialize, Deserialize)]
pub struct Seen(pub Vec<String>);

#[upgrade]
impl Upgrade for Seen {}

#[durable]
impl Durable for Seen {}

impl Seen {
    pub fn start(pay: Option<Pay>) -> Self {
        Self(pay.iter().map(spell).collect())
    }
}

fn spell(pay: &Pay) -> String {
    format!("{} gems, {} gold", pay.gems, pay.gold)
}

const PAY: Pay = Pay { gems: 1, gold: 500 };

async fn run<T>(call: impl Fn() -> Call<T>, how: &str) -> Result<String>
where
    T: std::fmt::Debug + serde::de::DeserializeOwned + 'static,
{
    match how {
        "call" => return Ok(format!("{:?}", call().await?)),
        "keyed" => return Ok(format!("{:?}", call().idempotency_key("key").await?)),
        "publish" => call().publish()?,
        count => (0..count.parse().map_err(Error::failed)?).try_for_each(|_: u32| call().try_send())?,
    }
    Ok(String::new())
}

impl Till for Seen {
    async fn pay(&mut self, pay: Pay) {
        self.0.push(spell(&pay));
    }

    async fn pay_each(&mut self, pays: BTreeMap<Email, Pay>) {
        self.0.extend(pays.values().map(spell));
    }

    async fn receipt(&mut self) -> Receipt {
        self.0.push("receipt".into());
        Receipt { paid: 7, owed: 2 }
    }

    async fn order(&mut self, order: Order) -> Order {
        self.0.push("order".into());
        order
    }

    async fn echo(&mut self, value: Value) -> Value {
        value
    }

    async fn seen(&self) -> Vec<String> {
        self.0.clone()
    }

    async fn subscribe(&self, topic: String) -> Result<()> {
        topics::subscribe(&topic)
    }

    async fn drive(_: This<Self>, to: String, method: String, how: String) -> Result<String> {
        let (to, tea) = (TillRef::at(to), |cups| Box::new(Order::Tea { cups }));
        let long = || (0..40).fold(*tea(0), |rest, cups| Order::Both(tea(cups), Box::new(rest)));
        match &*method {
            "pay" => run(|| to.pay(PAY), &how).await,
            "pay_each" => run(|| to.pay_each([(Email("a@b".into()), PAY)].into()), &how).await,
            "receipt" => run(|| to.receipt(), &how).await,
            "order" => run(|| to.order(*tea(2)), &how).await,
            "long_order" => run(|| to.order(long()), &how).await,
            _ => run(|| to.echo(json!({"a": [1, null]})), &how).await,
        }
    }

    async fn spawn(_: This<Self>, module: String, name: String) -> Result<()> {
        Target::spawn(&module, Some(PAY)).name(name).await.map(drop)
    }
}
