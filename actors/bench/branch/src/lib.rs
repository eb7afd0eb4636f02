//! An actor that answers one call and exits.

use bench_protocol::{Branch, BranchRef};
use futures_util::future::try_join_all;
use waspnest_sdk::prelude::*;

const CHILDREN: u64 = 10;

struct Adder;

#[actor(Branch)]
impl Actor for Adder {
    type Args = ();

    async fn init((): ()) -> Result<Self> {
        Ok(Self)
    }
}

impl Branch for Adder {
    async fn sum(&self, first: u64, leaves: u64) -> Result<u64> {
        waspnest_sdk::exit();
        if leaves <= 1 {
            return Ok(first);
        }
        let part = leaves / CHILDREN;
        let ask = async |child| BranchRef::spawn("branch", ()).await?.sum(first + child * part, part).await;
        Ok(try_join_all((0..CHILDREN).map(ask)).await?.iter().sum())
    }
}
