//! Timers, tasks and clocks.

use std::cell::RefCell;
use std::time::SystemTime;

use futures_util::future::join_all;
use waspnest_sdk::prelude::*;
use waspnest_sdk::time::{Instant, wall_clock};

use crate::Probe;
use crate::calls::CallsRef;

#[protocol]
pub trait Time {
    /// Sleeps for each at once. Returns each with the microseconds that it took, in order of waking.
    async fn sleeps(this: This<Self>, ms: Vec<u64>) -> Vec<(u64, u64)>;
    /// Whether a sleep of `inner` ends within `outer`.
    async fn ends_within(this: This<Self>, inner: u64, outer: u64) -> bool;
    /// The microseconds that this many ticks take.
    async fn intervals(this: This<Self>, ms: u64, count: u32) -> u64;
    /// Starts a task that counts, and yields, for ever.
    async fn tick_for_ever(&self);
    async fn ticks(&self) -> u64;
    /// Starts a task that would sleep for an hour, and cancels it. Returns what another computed.
    async fn tasks(&self) -> u64;
    /// Makes calls that each have a deadline and a timer of their own.
    async fn deadlines(&self, other: CallsRef, count: u32) -> Result<()>;
    async fn hoard_timers(&self, count: u32);
    /// Computes for `ms`, `rounds` times, and yields in between.
    async fn compute(&self, ms: u64, rounds: u32);
    /// Starts a task that computes for `busy_ms` of each `period_ms`, from `offset_ms` into each on the wall clock.
    async fn pulse(&self, busy_ms: u64, period_ms: u64, offset_ms: u64);
    async fn wall_seconds(&self) -> u64;
}

const HOUR: Duration = Duration::from_secs(3600);

impl Time for Probe {
    async fn sleeps(_: This<Self>, ms: Vec<u64>) -> Vec<(u64, u64)> {
        let (began, woken) = (Instant::now(), &RefCell::new(Vec::new()));
        join_all(ms.into_iter().map(|ms| async move {
            sleep(Duration::from_millis(ms)).await;
            woken.borrow_mut().push((ms, began.elapsed().as_micros() as u64));
        }))
        .await;
        woken.take()
    }

    async fn ends_within(_: This<Self>, inner: u64, outer: u64) -> bool {
        timeout(Duration::from_millis(outer), sleep(Duration::from_millis(inner))).await.is_ok()
    }

    async fn intervals(_: This<Self>, ms: u64, count: u32) -> u64 {
        let (began, mut ticks) = (Instant::now(), interval(Duration::from_millis(ms)));
        for _ in 0..count {
            ticks.tick().await;
        }
        began.elapsed().as_micros() as u64
    }

    async fn tick_for_ever(&self) {
        task::spawn(async {
            loop {
                sleep(Duration::ZERO).await;
                Self::this().with(|probe| probe.ticks += 1).await;
            }
        });
    }

    async fn ticks(&self) -> u64 {
        self.ticks
    }

    async fn tasks(&self) -> u64 {
        let sleeper = task::spawn(async { sleep(HOUR).await });
        let value = task::spawn(async { 6 * 7 }).await;
        sleeper.cancel();
        value
    }

    async fn deadlines(&self, other: CallsRef, count: u32) -> Result<()> {
        for _ in 0..count {
            timeout(HOUR, other.deferred().timeout(HOUR)).await??;
        }
        Ok(())
    }

    async fn hoard_timers(&self, count: u32) {
        (0..count).for_each(|_| std::mem::forget(sleep(HOUR)));
    }

    async fn compute(&self, ms: u64, rounds: u32) {
        for _ in 0..rounds {
            let began = Instant::now();
            while began.elapsed() < Duration::from_millis(ms) {}
            task::yield_now().await;
        }
    }

    async fn pulse(&self, busy_ms: u64, period_ms: u64, offset_ms: u64) {
        let into_period = move || {
            let now = wall_clock().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
            (now - offset_ms) % period_ms
        };
        task::spawn(async move {
            loop {
                sleep(Duration::from_millis(period_ms - into_period())).await;
                let began = Instant::now();
                while began.elapsed() < Duration::from_millis(busy_ms) {}
            }
        });
    }

    async fn wall_seconds(&self) -> u64 {
        wall_clock().duration_since(SystemTime::UNIX_EPOCH).map_or(0, |time| time.as_secs())
    }
}
