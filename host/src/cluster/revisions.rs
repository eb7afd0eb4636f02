//! Notices when NATS has lost writes that it had acknowledged, as it can at a power cut.
//!
//! Revisions only rise. Once one has gone back, a name that this node believes it has may be free in the store, and a
//! name that is free there may still have an owner. So the term must end, and the next must wait out the old leases.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::anyhow;
use tokio::sync::watch;

#[derive(Default)]
pub struct Revisions {
    highest: AtomicU64,
    have_gone_back: watch::Sender<bool>,
}

impl Revisions {
    /// The highest revision that the store is known to have reached.
    pub fn highest(&self) -> u64 {
        self.highest.load(Relaxed)
    }

    pub fn note(&self, revision: u64) {
        self.highest.fetch_max(revision, Relaxed);
    }

    /// Records that the store has gone back, and returns that as an error.
    pub fn report_loss(&self) -> anyhow::Error {
        self.have_gone_back.send_replace(true);
        anyhow!("NATS has lost its latest records")
    }

    pub async fn await_loss(&self) -> anyhow::Error {
        _ = self.have_gone_back.subscribe().wait_for(|&have| have).await;
        self.report_loss()
    }

    pub fn have_gone_back(&self) -> bool {
        *self.have_gone_back.borrow()
    }
}
