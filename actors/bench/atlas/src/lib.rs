//! Answers as the counter example does, from a module with 4 MiB of constants.

use std::hint::black_box;

use bench_protocol::Counter;
use waspnest_sdk::prelude::*;

static TABLE: [u8; 4 << 20] = [1; _];

struct Atlas(i64);

#[actor(Counter)]
impl Actor for Atlas {
    type Args = Option<i64>;

    async fn init(number: Option<i64>) -> Result<Self> {
        Ok(Self(number.unwrap_or(0)))
    }
}

impl Counter for Atlas {
    async fn total(&self) -> i64 {
        // Without `black_box`, the compiler would see that all entries are alike, and drop the table.
        self.0 * i64::from(black_box(&TABLE)[self.0 as usize * 4099 % TABLE.len()])
    }
}
