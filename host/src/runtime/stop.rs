//! How far the node's stop has come, and how its actors' `stop` callbacks have ended. `admin/shutdown.rs` has the steps.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use crate::actor::address::Address;
use crate::actor::failure::{Exit, Reason};
use crate::registry::Metadata;

#[derive(Default)]
pub struct Stop {
    /// Set by the first request. It has the fault, if that is why the node stops.
    request: OnceLock<Option<String>>,
    is_draining: AtomicBool,
    is_stopping_actors: AtomicBool,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    total: usize,
    /// The actors with a `stop` callback that have yet to end.
    pending: FxHashSet<Address>,
    cut_off: usize,
    failed: usize,
    first_failure: Option<String>,
}

impl Stop {
    pub fn request(&self, fault: Option<String>) {
        _ = self.request.set(fault);
    }

    pub fn is_requested(&self) -> bool {
        self.request.get().is_some()
    }

    /// From now on, the node is not ready, and starts no singleton by itself.
    pub fn begin_draining(&self) {
        self.is_draining.store(true, Relaxed);
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.request.get(), Some(Some(_)))
    }

    /// Blocks until the stop is requested. The error is the fault that has caused it.
    pub fn await_request(&self) -> anyhow::Result<()> {
        self.request.wait().clone().map_or(Ok(()), |fault| Err(anyhow::Error::msg(fault)))
    }

    /// From now on, no actor is spawned or restarted.
    pub fn begin_stopping_actors(&self) {
        self.is_stopping_actors.store(true, Relaxed);
    }

    /// For a simulation, whose node starts again after a crash.
    pub(super) fn allow_spawns(&self) {
        self.is_stopping_actors.store(false, Relaxed);
    }

    pub fn is_stopping_actors(&self) -> bool {
        self.is_stopping_actors.load(Relaxed)
    }

    /// Starts to count the ends of these actors. A death is noted after the actor has left the registry, and the registry is
    /// read under the same lock, so none is missed.
    pub fn expect(&self, actors: impl Iterator<Item = Address>) {
        let mut tally = self.tally.lock();
        tally.pending = actors.collect();
        tally.total = tally.pending.len();
    }

    pub fn have_all_ended(&self) -> bool {
        self.tally.lock().pending.is_empty()
    }

    pub(super) fn note_death(&self, actor: &Metadata, exit: &Exit) {
        if !self.is_stopping_actors() {
            return;
        }
        let mut tally = self.tally.lock();
        match exit.reason {
            _ if !tally.pending.remove(&actor.address) => {}
            Reason::Exited | Reason::Stopped => {}
            reason if reason.is_failure() => {
                tally.failed += 1;
                tally
                    .first_failure
                    .get_or_insert_with(|| format!(" (the first: {} {:.300})", actor.label(), exit.to_string()));
            }
            _ => tally.cut_off += 1,
        }
    }

    /// Ends the count. Returns the actors that have not ended, and in words how many callbacks did not finish, if any.
    pub fn conclude(&self) -> (FxHashSet<Address>, Option<String>) {
        let Tally { total, pending, cut_off, failed, first_failure } = std::mem::take(&mut *self.tally.lock());
        let (cut_off, first) = (cut_off + pending.len(), first_failure.unwrap_or_default());
        let summary = format!("of {total} `stop` callbacks, {failed} failed{first} and {cut_off} were cut off");
        (pending, (failed + cut_off > 0).then_some(summary))
    }
}
