//! Copies the envelopes that an actor is handed to whoever traces it. A tracer that is behind misses
//! some, and holds nobody up.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::SystemTime;

use super::Node;
use crate::actor::address::{Address, Target};
use crate::actor::envelope::Envelope;
use crate::actor::failure::Failure;

const QUEUED: usize = 4096;

/// So much of each body is kept.
const BODY_BYTES: usize = 256;

pub struct Sighting {
    pub time: SystemTime,
    /// With the start of its body.
    pub envelope: Envelope,
    pub len: usize,
}

/// The actor's end of a trace, which goes with its ties.
pub struct Tap {
    sightings: SyncSender<Sighting>,
    missed: Arc<AtomicU64>,
}

/// The tracer's end. It is cut off when the actor ends.
pub struct Trace<'a> {
    node: &'a Node,
    address: Address,
    pub sightings: Receiver<Sighting>,
    missed: Arc<AtomicU64>,
}

impl Trace<'_> {
    /// How many were missed since this was last asked.
    pub fn missed(&self) -> u64 {
        self.missed.swap(0, Relaxed)
    }
}

impl Drop for Trace<'_> {
    fn drop(&mut self) {
        self.node.with_ties(self.address, |ties| {
            let taps = &mut ties.more().taps;
            taps.retain(|tap| !Arc::ptr_eq(&tap.missed, &self.missed));
            self.node.slot(self.address).meters.is_traced.store(!taps.is_empty(), Relaxed);
        });
    }
}

impl Node {
    pub fn trace(&self, whom: Target<'_>) -> Result<Trace<'_>, Failure> {
        let ((sender, sightings), missed) = (sync_channel(QUEUED), Arc::<AtomicU64>::default());
        let address = self.with_target(whom, |ties| {
            ties.more().taps.push(Tap { sightings: sender.clone(), missed: missed.clone() });
            self.slot(ties.address).meters.is_traced.store(true, Relaxed);
            ties.address
        })?;
        Ok(Trace { node: self, address, sightings, missed })
    }

    #[cold]
    #[inline(never)]
    pub(super) fn show_tracers(&self, receiver: Address, envelope: &Envelope) {
        let (time, len) = (SystemTime::now(), envelope.body.len());
        let envelope = Envelope { body: envelope.body[..len.min(BODY_BYTES)].into(), ..*envelope };
        self.with_ties(receiver, |ties| {
            for tap in &ties.more().taps {
                let is_missed = tap.sightings.try_send(Sighting { time, envelope: envelope.clone(), len }).is_err();
                tap.missed.fetch_add(is_missed.into(), Relaxed);
            }
        });
    }
}
