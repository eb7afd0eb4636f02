//! An actor that greets people, and counts them.

use serde::{Deserialize, Serialize};
use waspnest_sdk::prelude::*;

#[protocol]
pub trait Greeter {
    async fn greet(&mut self, name: String) -> String;
    /// How many have been greeted.
    async fn count(&self) -> u64;
    /// Starts the count again after this long.
    async fn forget_after(&self, seconds: u64);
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

    async fn forget_after(&self, seconds: u64) {
        task::spawn(async move {
            sleep(Duration::from_secs(seconds)).await;
            Self::this().with(|doorman| doorman.greeted = 0).await;
        });
    }
}

#[test]
fn it_forgets_after_an_hour() -> Result<()> {
    let mut node = waspnest_sdk::testing::Simulation::start(".", 1);
    let doorman = GreeterRef::at("NAME");
    assert_eq!(node.call(doorman.greet("world".into()))?, "hello, world");
    node.send(doorman.forget_after(3600))?;
    node.advance(Duration::from_secs(3599));
    assert_eq!(node.call(doorman.count())?, 1);
    node.advance(Duration::from_secs(2));
    assert_eq!(node.call(doorman.count())?, 0);
    Ok(())
}
