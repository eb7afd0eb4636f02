//! Crashes supervised children again and again, beside steady traffic to a healthy one.

use std::cell::Cell;

use futures_util::future::{join, try_join, try_join_all};
use serde::{Deserialize, Serialize};
use waspnest_sdk::prelude::*;
use waspnest_sdk::{Restart, Supervisor};

const CRASHERS: u64 = 10;

#[protocol]
pub trait Soak {
    /// Fails if a call ends in a way that it should not.
    async fn round(&mut self, crashes: u64) -> Result<Round>;
}

#[protocol]
trait Faulty {
    async fn ping(&self) -> String;
    async fn panic(&self, text: String);
    async fn recurse(&self);
    async fn hog(&self);
}

#[protocol]
trait Counter {
    async fn add(&mut self, n: i64) -> Result<i64>;
    async fn reset(&mut self);
}

#[derive(Serialize, Deserialize)]
pub struct Round {
    crashes: u64,
    healthy_messages: i64,
}

struct Driver {
    faulty: Vec<FaultyRef>,
    counter: CounterRef,
}

#[actor(Soak)]
impl Actor for Driver {
    type Args = ();

    async fn init((): ()) -> Result<Self> {
        Supervisor::one_for_one().unlimited_restarts().backoff(Duration::ZERO, Duration::ZERO).install()?;
        let spawn = |n| FaultyRef::spawn("faulty", ()).name(format!("faulty-{n}")).restart(Restart::Always);
        let faulty = try_join_all((0..CRASHERS).map(spawn)).await?;
        Ok(Self { faulty, counter: CounterRef::spawn("counter", None::<i64>).await? })
    }
}

impl Soak for Driver {
    async fn round(&mut self, crashes: u64) -> Result<Round> {
        let is_over = Cell::new(false);
        let crashing = async {
            let counts = try_join_all(self.faulty.iter().map(|faulty| crash(faulty, crashes / CRASHERS))).await;
            is_over.set(true);
            counts.map(|counts| counts.iter().sum())
        };
        let (crashes, healthy_messages) = try_join(crashing, count(&self.counter, &is_over)).await?;
        Ok(Round { crashes, healthy_messages })
    }
}

/// Each crash has a call racing with it, which the dead actor or its successor must end.
async fn crash(faulty: &FaultyRef, times: u64) -> Result<u64> {
    for time in 0..times {
        let fault = match time % 100 {
            0 => faulty.hog(),
            1..10 => faulty.recurse(),
            _ => faulty.panic("on purpose".into()),
        };
        let (fault, racing) = join(fault, faulty.ping()).await;
        let died = |error: &Error| error.kind() == ErrorKind::Died;
        if !fault.as_ref().is_err_and(died) || racing.as_ref().is_err_and(|error| !died(error)) {
            return Err(format!("a fault gave {fault:?}, and the call after it {racing:?}").into());
        }
        faulty.ping().await?;
    }
    Ok(times)
}

async fn count(counter: &CounterRef, is_over: &Cell<bool>) -> Result<i64> {
    counter.reset().await?;
    let mut sent = 0;
    while !is_over.get() {
        for _ in 0..9 {
            counter.add(1).send().await?;
        }
        sent += 10;
        if counter.add(1).await? != sent {
            return Err(format!("some of {sent} messages were lost or doubled").into());
        }
    }
    Ok(sent)
}
