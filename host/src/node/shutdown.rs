//! The graceful stop. Each step gets a part of the time that is left, and each family a part of that, so
//! actors that never finish cannot take the `stop` of others from them.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::Node;
use super::family::Role;
use super::outside::Entrance;
use super::pause::Urgency;
use super::turn::Actor;
use crate::actor::address::Address;
use crate::actor::failure::{Exit, Reason};
use crate::log::{Level, Speaker};

const POLL: Duration = Duration::from_millis(1);

/// Set by the first request. It has the fault, if that is why the node stops.
pub type StopRequest = OnceLock<Option<String>>;

/// How a stop went.
pub struct Stopped {
    /// Whether the last checkpoint was written, if one was asked for.
    pub saved: anyhow::Result<()>,
    /// Says how many `stop` callbacks failed or were cut off, if any did.
    pub unfinished: Option<String>,
}

/// Keeps count of the `stop` callbacks during the node's stop.
#[derive(Default)]
pub struct StopTally {
    total: usize,
    /// The actors that have yet to end.
    pending: FxHashSet<Address>,
    cut_off: usize,
    failed: usize,
    first_failure: Option<String>,
}

impl StopTally {
    pub fn note_death(&mut self, address: Address, label: impl FnOnce() -> String, exit: &Exit) {
        if !self.pending.remove(&address) {
            return;
        }
        match exit.reason {
            Reason::Exited => {}
            Reason::Stopped if exit.text.is_empty() => {}
            reason if reason.is_failure() => {
                self.failed += 1;
                self.first_failure
                    .get_or_insert_with(|| format!(" (the first: {} {:.300})", label(), exit.to_string()));
            }
            _ => self.cut_off += 1,
        }
    }

    fn summary(&self) -> Option<String> {
        let (cut_off, first) = (self.cut_off + self.pending.len(), self.first_failure.as_deref().unwrap_or_default());
        (self.failed + cut_off > 0).then(|| {
            format!("of {} `stop` callbacks, {} failed{first} and {cut_off} were cut off", self.total, self.failed)
        })
    }
}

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
    pub fn shut_down(&self, checkpoint: Option<&Path>) -> Stopped {
        let (began, timeout) = (Instant::now(), Duration::from_nanos(self.settings.stop_timeout.0));
        let rest = || timeout.saturating_sub(began.elapsed());
        self.net.stop_listening(self);
        // A checkpoint keeps the mail that is left, and needs the time for callbacks that run.
        let draining = timeout / if checkpoint.is_some() { 4 } else { 2 };
        wait_until(draining, || self.is_drained());
        let saved = checkpoint.map(|file| self.take_last_checkpoint(file, timeout / 2));
        let mut unfinished = None;
        if !matches!(saved, Some(Ok(()))) {
            self.set_entrance(Entrance::CallsOnly);
            wait_until(draining.saturating_sub(began.elapsed()), || self.is_drained());
            unfinished = self.stop_actors(&rest);
            self.log_unhandled_mail();
        }
        self.remote.iter().for_each(|remote| remote.cluster.leave());
        self.net.close_all(self);
        wait_until(rest(), || self.net.count() == 0);
        self.log.flush();
        Stopped { saved: saved.unwrap_or(Ok(())), unfinished }
    }

    /// Closes every way in first, so that all mail that the node has accepted is in the file.
    fn take_last_checkpoint(&self, file: &Path, timeout: Duration) -> anyhow::Result<()> {
        self.set_entrance(Entrance::Closed);
        self.remote.iter().for_each(|remote| remote.cluster.refuse_new_mail());
        // The pause lasts for as long as the process.
        self.checkpoint_and(file, timeout, Urgency::Immediate, |paused| paused).map(std::mem::forget)
    }

    /// After the stop, in a process that goes on: ends the actors that are left.
    pub fn end_all(&self) {
        self.addresses().for_each(|address| self.doom(address, Reason::Stopped.because("")));
        wait_until(Duration::from_nanos(self.settings.stop_timeout.0), || self.directory.living() == 0);
    }

    /// Returns how many `stop` callbacks did not finish, in words.
    fn stop_actors(&self, rest: &impl Fn() -> Duration) -> Option<String> {
        // No checkpoint may have actors that the stop has ended.
        let checkpoints = self.checkpoints.lock();
        self.stopping.store(true, Relaxed);
        drop(checkpoints);
        self.stop_in_order(rest() / 2);
        wait_until(rest() * 3 / 4, || self.stop_tally.lock().pending.is_empty());
        let tally = std::mem::take(&mut *self.stop_tally.lock());
        for &address in &tally.pending {
            self.doom(address, Reason::Stopped.because("cut off at the node's `stop_timeout`"));
        }
        tally.summary().inspect(|summary| self.log.line(Level::Error, Speaker::Node, summary))
    }

    fn log_unhandled_mail(&self) {
        let waiting = self.directory.slots().filter_map(|slot| slot.mailbox.inspect());
        if let count @ 1.. = waiting.map(|(count, _)| u64::from(count)).sum::<u64>() {
            self.log.line(
                Level::Warn,
                Speaker::Node,
                format_args!("{count} messages were not handled before the stop"),
            );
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
    /// that for any one family.
    fn stop_in_order(&self, time: Duration) {
        let (began, mut waited) = (Instant::now(), FxHashMap::default());
        for (_, address, role) in self.actors_with_stop() {
            let (asked, waited) = (Instant::now(), waited.entry(Arc::as_ptr(&role.family)).or_default());
            let patience = (time / 2).saturating_sub(*waited).min(time.saturating_sub(began.elapsed()));
            self.review_restart(address);
            _ = self.await_death(address, patience, || self.ask_to_stop(address));
            *waited += asked.elapsed();
        }
    }

    /// Lists them in the tally. The last to be spawned comes first, so children come before their parents.
    fn actors_with_stop(&self) -> Vec<(u64, Address, Arc<Role>)> {
        // A death is noted after the actor has left its slot, so under this lock none is missed.
        let mut tally = self.stop_tally.lock();
        let all = self
            .directory
            .slots()
            .filter_map(|slot| slot.ties.lock().as_ref().map(|ties| (ties.serial, ties.address, ties.role.clone())));
        let mut actors: Vec<_> = all.filter(|(.., role)| role.blueprint.module.has_stop()).collect();
        actors.sort_unstable_by_key(|&(serial, ..)| Reverse(serial));
        (tally.total, tally.pending) = (actors.len(), actors.iter().map(|&(_, address, _)| address).collect());
        actors
    }
}

fn wait_until(timeout: Duration, mut done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !done() && began.elapsed() < timeout {
        std::thread::sleep(POLL);
    }
}
