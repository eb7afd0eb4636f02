//! What the benchmark's actors say to each other. Protocols that two modules share live in a crate
//! that has no actor of its own.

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

/// The part of the counter example's protocol that is used here. A method is known by its name and
/// types, so the rest can be left out.
#[protocol]
pub trait Counter {
    async fn total(&self) -> i64;
}
