//! An actor that greets people, and counts them.

use serde::{Deserialize, Serialize};
use waspnest_sdk::prelude::*;

#[protocol]
pub trait Greeter {
    async fn greet(&mut self, name: String) -> String;
    /// How many have been greeted.
    async fn count(&self) -> u64;
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Doorman {
    greeted: u64,
}

#[actor(Greeter)]
impl Actor for Doorman {
    type Args = ();

    async fn init((): ()) -> Result<Self> {
        Ok(Self::default())
    }
}

// `waspnest run --watch` swaps the code on each save, and keeps the state.
#[upgrade]
impl Upgrade for Doorman {}

impl Greeter for Doorman {
    async fn greet(&mut self, name: String) -> String {
        self.greeted += 1;
        format!("hello, {name}")
    }

    async fn count(&self) -> u64 {
        self.greeted
    }
}
