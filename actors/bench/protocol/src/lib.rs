//! What the benchmark's actors say to each other. Protocols that two modules share live in a crate
//! that has no actor of its own.

use serde::{Deserialize, Serialize};
use waspnest_sdk::prelude::*;

#[protocol]
pub trait Peer {
    async fn echo(&self, bytes: [u8; 16]) -> [u8; 16];
    /// Calls `echo` on the other peer `n` times in sequence, and returns how many answers were right.
    async fn call(&self, other: PeerRef, n: u64) -> Result<u64>;
    /// The same, beside other such calls.
    async fn call_beside(this: This<Self>, other: PeerRef, n: u64) -> Result<u64>;
    /// Times `n` such calls, and returns the 50th, 99th and 99.9th percentile.
    async fn time(&self, other: PeerRef, n: u32) -> Result<[Duration; 3]>;
    /// Joins a ring.
    async fn link(&mut self, next: PeerRef, finish: FinishRef);
    /// Takes a token that has this many hops to go.
    async fn pass(&self, hops: u64) -> Result<()>;
}

#[protocol]
pub trait Finish {
    /// A token has made its last hop.
    async fn arrive(&mut self);
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub number: u64,
    pub customer: String,
    /// The name, count and price of each.
    pub items: Vec<(String, u32, f64)>,
}

#[protocol]
pub trait Shop {
    /// Returns the sum of the items' counts.
    async fn order(&self, order: Order) -> u32;
    /// Returns the same bytes.
    async fn swap(&self, blob: Vec<u8>) -> Vec<u8>;
}

#[protocol]
pub trait Branch {
    /// Sums the numbers from `first` on, with an actor for each of `leaves`, which is a power of ten.
    async fn sum(&self, first: u64, leaves: u64) -> Result<u64>;
}

/// The part of the counter example's protocol that is used here. A method is known by its name and
/// types, so the rest can be left out.
#[protocol]
pub trait Counter {
    async fn total(&self) -> i64;
}
