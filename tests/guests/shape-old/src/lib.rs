//! The first version of the types.
//!
//! `released.wasm` has `Pay`, `Receipt` and `till.rs`, compiled with the SDK of commit b3fbe5d.

mod diary;
mod till;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Pay {
    gems: u64,
    gold: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Receipt {
    paid: u64,
    owed: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    day: u8,
    text: String,
}

fn entry() -> Entry {
    Entry { day: 3, text: "rain".into() }
}
