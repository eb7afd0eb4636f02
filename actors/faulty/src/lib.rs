//! An actor that fails in every way. Each ends only this actor, which its supervisor then restarts.

use std::hint::black_box;

use waspnest_sdk::prelude::*;

#[protocol]
pub trait Faulty {
    async fn ping(&self) -> String;
    async fn panic(&self, text: String);
    /// Loops until the limit `time`.
    async fn spin(&self);
    /// Overflows its stack.
    async fn recurse(&self);
    /// Allocates until the limit `memory`.
    async fn hog(&self);
    /// Never replies, while the other methods go on.
    async fn hang(this: This<Self>);
}

struct Wreck;

#[actor(Faulty)]
impl Actor for Wreck {
    type Args = ();

    async fn init((): ()) -> Result<Self> {
        Ok(Self)
    }
}

impl Faulty for Wreck {
    async fn ping(&self) -> String {
        "pong".into()
    }

    async fn panic(&self, text: String) {
        panic!("{text}");
    }

    async fn spin(&self) {
        while black_box(true) {}
    }

    async fn recurse(&self) {
        descend(&[0; 64]);
    }

    async fn hog(&self) {
        loop {
            black_box(vec![1_u8; 1 << 20].leak());
        }
    }

    async fn hang(_: This<Self>) {
        std::future::pending().await
    }
}

fn descend(above: &[u8; 64]) {
    let frame = black_box(*above);
    if black_box(true) {
        descend(&frame);
    }
    black_box(&frame);
}
