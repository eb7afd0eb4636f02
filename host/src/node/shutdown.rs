//! The graceful stop. Each step gets a part of the time that is left, and each family a part of that, so
//! actors that never finish cannot take the `stop` of others from them.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::Node;
use super::family::Role;
use super::turn::Actor;
use crate::actor::address::Address;
use crate::actor::failure::Reason;

const POLL: Duration = Duration::from_millis(1);

/// Set by the first request. It has the fault, if that is why the node stops.
pub type StopRequest = OnceLock<Option<String>>;

impl Node {
    pub fn request_stop(&self, fault: Option<String>) {
        _ = self.stop_request.set(fault);
    }

    pub fn is_stop_requested(&self) -> bool {
        self.stop_request.get().is_some()
    }

    pub fn await_stop_request(&self) -> anyhow::Result<()> {
        self.stop_request.wait().clone().map_or(Ok(()), |fault| Err(anyhow::Error::msg(fault)))
    }

    /// Returns once the process may end. If it writes a checkpoint, the actors do not stop: they go on from there.
    pub fn shut_down(&self, checkpoint: Option<&Path>) -> anyhow::Result<()> {
        let (began, timeout) = (Instant::now(), Duration::from_nanos(self.settings.stop_timeout.0));
        let rest = || timeout.saturating_sub(began.elapsed());
        self.net.stop_listening(self);
        wait_until(rest() / 2, || self.is_drained());
        let saved = checkpoint.map(|file| self.checkpoint_and(file, rest() / 2, |paused| paused));
        // The pause lasts for as long as the process.
        let saved = saved.map(|saved| saved.map(std::mem::forget));
        if !matches!(saved, Some(Ok(()))) {
            self.stop_actors(&rest);
        }
        self.remote.iter().for_each(|remote| remote.cluster.leave());
        self.net.close_all(self);
        wait_until(rest(), || self.net.count() == 0);
        self.log.flush();
        saved.unwrap_or(Ok(()))
    }

    /// After the stop, in a process that goes on: ends the actors that are left.
    pub fn end_all(&self) {
        self.addresses().for_each(|address| self.doom(address, Reason::Stopped.because("")));
        wait_until(Duration::from_nanos(self.settings.stop_timeout.0), || self.directory.living() == 0);
    }

    fn stop_actors(&self, rest: &impl Fn() -> Duration) {
        // No checkpoint may have actors that the stop has ended.
        let checkpoints = self.checkpoints.lock();
        self.stopping.store(true, Relaxed);
        drop(checkpoints);
        let mut slow = self.stop_in_order(rest() / 2);
        wait_until(rest() * 3 / 4, || {
            slow.retain(|&address| self.with_ties(address, |_| ()).is_some());
            slow.is_empty()
        });
        for address in slow {
            self.doom(address, Reason::Stopped.because("cut off at the node's `stop_timeout`"));
        }
    }

    /// Whether no actor has mail, runs or owes an answer. A message that moves during the look shows in
    /// the count.
    fn is_drained(&self) -> bool {
        let is_done = |actor: &mut Actor| actor.context().owed.len() == 0 && !actor.context().holding;
        let before = self.delivered();
        self.directory.slots().all(|slot| slot.mailbox.rests(is_done)) && self.delivered() == before
    }

    /// Asks each actor to stop, and waits for it before the next: for `time` in all, and for half of
    /// that for any one family. Returns those that it did not wait out.
    fn stop_in_order(&self, time: Duration) -> Vec<Address> {
        let (began, mut waited) = (Instant::now(), FxHashMap::default());
        let is_slow = |(_, address, role): &(_, Address, Arc<Role>)| {
            let (asked, waited) = (Instant::now(), waited.entry(Arc::as_ptr(&role.family)).or_default());
            let patience = (time / 2).saturating_sub(*waited).min(time.saturating_sub(began.elapsed()));
            self.review_restart(*address);
            let ended = self.await_death(*address, patience, || self.ask_to_stop(*address));
            *waited += asked.elapsed();
            ended.is_err()
        };
        self.actors_with_stop().into_iter().filter(is_slow).map(|(_, address, _)| address).collect()
    }

    /// The last to be spawned comes first, so children come before their parents.
    fn actors_with_stop(&self) -> Vec<(u64, Address, Arc<Role>)> {
        let all = self
            .directory
            .slots()
            .filter_map(|slot| slot.ties.lock().as_ref().map(|ties| (ties.serial, ties.address, ties.role.clone())));
        let mut actors: Vec<_> = all.filter(|(.., role)| role.blueprint.module.has_stop()).collect();
        actors.sort_unstable_by_key(|&(serial, ..)| Reverse(serial));
        actors
    }
}

fn wait_until(timeout: Duration, mut done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !done() && began.elapsed() < timeout {
        std::thread::sleep(POLL);
    }
}
