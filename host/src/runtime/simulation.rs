//! The synchronous dispatcher: all turns are taken on the thread that waits for an answer, under a
//! virtual clock. Each turn is one envelope, of an actor that a seeded generator picks.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::Runtime;
use super::token::RunToken;
use crate::actor::limits::{Count, Delay};
use crate::clock::{self, MICROSECOND};
use crate::manifest::Settings;
use crate::scheduler::Weights;

/// The virtual time that a turn takes, so that actors that never rest still reach a deadline.
const TURN: u64 = MICROSECOND;

pub struct Simulation {
    state: AtomicU64,
    ready: Mutex<Vec<RunToken>>,
}

impl Simulation {
    /// Stops the process's clock, and changes the settings that would make runs differ.
    pub fn begin(seed: u64, settings: &mut Settings) -> Self {
        clock::advance_to(MICROSECOND);
        (settings.workers, settings.spare_threads) = (Some(Count(1)), Count(0));
        (settings.weights, settings.hibernate_after) = (Weights::Listed(vec![-1]), Delay(u64::MAX));
        Self { state: AtomicU64::new(seed), ready: Mutex::default() }
    }

    /// SplitMix64.
    pub fn random(&self) -> u64 {
        const STEP: u64 = 0x9e37_79b9_7f4a_7c15;
        let bits = self.state.fetch_add(STEP, Relaxed).wrapping_add(STEP);
        let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    }

    /// Runs actors and timers until there is an answer, or `time` has passed and all that is due has run.
    pub fn run<T>(
        &self,
        runtime: &'static Runtime,
        time: Duration,
        mut answer: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let end = clock::now().saturating_add(time.as_nanos().try_into().unwrap_or(u64::MAX));
        // Actors that never rest get only so much longer.
        while clock::now() < end.saturating_add(clock::SECOND / 10) {
            if let Some(answer) = answer() {
                return Some(answer);
            }
            std::iter::from_fn(|| runtime.local().timers.pop(clock::now())).for_each(|due| runtime.fire(due));
            match self.pick(runtime) {
                Some(actor) => {
                    runtime.local().scheduler.run_here(runtime, actor);
                    clock::advance_to(clock::now().saturating_add(TURN));
                }
                None if clock::now() >= end => break,
                None => clock::advance_to(runtime.local().timers.next_time().map_or(end, |next| next.min(end))),
            }
        }
        answer()
    }

    fn pick(&self, runtime: &Runtime) -> Option<RunToken> {
        let mut ready = self.ready.lock();
        // A tick of the watchdog can change the order in which they were queued.
        let mut woken: Vec<_> =
            runtime.local().scheduler.take_all().map(|mut actor| (actor.address(), actor)).collect();
        woken.sort_by_key(|&(address, _)| address);
        ready.extend(woken.into_iter().map(|(_, actor)| actor));
        let count = std::num::NonZero::new(ready.len() as u64)?;
        Some(ready.swap_remove((self.random() % count) as usize))
    }
}
