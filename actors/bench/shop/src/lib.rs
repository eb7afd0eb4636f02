//! Takes messages of the sizes that applications send.

use bench_protocol::{Order, Shop};
use waspnest_sdk::prelude::*;

struct Clerk;

#[actor(Shop)]
impl Actor for Clerk {
    type Args = ();

    async fn init((): ()) -> Result<Self> {
        Ok(Self)
    }
}

impl Shop for Clerk {
    async fn order(&self, order: Order) -> u32 {
        order.items.iter().map(|(_, count, _)| count).sum()
    }

    async fn swap(&self, blob: Vec<u8>) -> Vec<u8> {
        blob
    }
}
