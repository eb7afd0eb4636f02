//! Copies the envelopes that an actor is handed to whoever traces it. A tracer that is behind misses some, and holds nobody
//! up.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::SystemTime;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Runtime;
use crate::actor::address::{Address, Target};
use crate::actor::envelope::Envelope;
use crate::actor::failure::Outcome;

const QUEUED: usize = 4096;

/// This much of each body is kept.
const BODY_BYTES: usize = 256;

pub struct Sighting {
    pub time: SystemTime,
    /// The envelope, with only the start of its body.
    pub envelope: Envelope,
    /// The length of the whole body.
    pub len: usize,
}

/// The actor's end of a trace.
struct Tap {
    sightings: SyncSender<Sighting>,
    missed: Arc<AtomicU64>,
}

/// An actor has `is_traced` set in its meters for as long as it has an entry here.
#[derive(Default)]
pub struct Tracers(Mutex<FxHashMap<Address, Vec<Tap>>>);

/// The tracer's end of a trace. It is cut off when the actor ends.
pub struct Trace<'a> {
    runtime: &'a Runtime,
    address: Address,
    pub sightings: Receiver<Sighting>,
    missed: Arc<AtomicU64>,
}

impl Tracers {
    pub fn start<'a>(&self, runtime: &'a Runtime, whom: Target<'_>) -> Outcome<Trace<'a>> {
        let (sender, sightings) = sync_channel(QUEUED);
        let missed = Arc::<AtomicU64>::default();
        let mut taps = self.0.lock();
        let address = runtime.delivery().read_here(whom, |actor| {
            runtime.registry().slot(actor.address).meters.is_traced.store(true, Relaxed);
            actor.address
        })?;
        taps.entry(address).or_default().push(Tap { sightings: sender, missed: missed.clone() });
        Ok(Trace { runtime, address, sightings, missed })
    }

    #[cold]
    #[inline(never)]
    pub(super) fn show(&self, receiver: Address, envelope: &Envelope) {
        let (time, len) = (SystemTime::now(), envelope.body.len());
        let envelope = Envelope { body: envelope.body[..len.min(BODY_BYTES)].into(), ..*envelope };
        for tap in self.0.lock().get(&receiver).into_iter().flatten() {
            let is_missed = tap.sightings.try_send(Sighting { time, envelope: envelope.clone(), len }).is_err();
            tap.missed.fetch_add(is_missed.into(), Relaxed);
        }
    }

    pub(super) fn cut_off(&self, dead: Address) {
        self.0.lock().remove(&dead);
    }
}

impl Trace<'_> {
    /// How many envelopes were missed since this was last asked.
    pub fn missed(&self) -> u64 {
        self.missed.swap(0, Relaxed)
    }
}

impl Drop for Trace<'_> {
    fn drop(&mut self) {
        let (mut all, registry) = (self.runtime.tracers.0.lock(), self.runtime.registry());
        let Some(taps) = all.get_mut(&self.address) else { return };
        taps.retain(|tap| !Arc::ptr_eq(&tap.missed, &self.missed));
        if taps.is_empty() {
            all.remove(&self.address);
            registry.read(self.address, |_| registry.slot(self.address).meters.is_traced.store(false, Relaxed));
        }
    }
}
