//! An actor that greets people, and counts them.

use waspnest_sdk::prelude::*;

#[protocol]
pub trait Greeter {
    async fn greet(&mut self, name: String) -> String;
    /// How many have been greeted.
    async fn count(&self) -> u64;
}

#[derive(Default)]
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

impl Greeter for Doorman {
    async fn greet(&mut self, name: String) -> String {
        self.greeted += 1;
        format!("hello, {name}")
    }

    async fn count(&self) -> u64 {
        self.greeted
    }
}
