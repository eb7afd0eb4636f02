//! Brings the store's changes to the node, each once and in order.
//!
//! The changes come from a watch, which lives on one of the NATS servers. If that server stops, the watch goes silent,
//! and making a new one may have to wait for an election. So whenever the watch is behind, the changes are fetched one
//! by one from the bucket's leader, and the lease depends on no other server.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_nats::jetstream::kv::Watch;
use futures_util::StreamExt;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::store::{Change, Store};

struct Feed<'a, F> {
    store: &'a Store,
    apply: F,
    /// The revision of the last change that was applied.
    applied: AtomicU64,
    is_stalled: Notify,
    /// How long the watch may lag and deliver nothing before it counts as stalled.
    patience: Duration,
}

/// Hands `apply` every record and then every change, each with its revision. `watch` starts at the first revision.
pub async fn run(store: &Store, watch: Watch, patience: Duration, apply: impl Fn(u64, Option<Change>)) -> Infallible {
    let feed = Feed { store, apply, applied: AtomicU64::new(0), is_stalled: Notify::new(), patience };
    tokio::select! {
        biased;
        never = feed.watch(watch) => never,
        never = feed.fetch_while_stalled() => never,
    }
}

impl<F: Fn(u64, Option<Change>)> Feed<'_, F> {
    fn take(&self, revision: u64, change: Option<Change>) {
        if self.applied.fetch_max(revision, Relaxed) < revision {
            self.store.revisions.note(revision);
            (self.apply)(revision, change);
        }
    }

    async fn watch(&self, mut watch: Watch) -> Infallible {
        loop {
            let read = async {
                while let Some(Ok(entry)) = watch.next().await {
                    self.take(entry.revision, Change::read(&entry.key, &entry.value));
                }
            };
            tokio::select! {
                () = read => sleep(self.patience).await,
                () = self.is_stalled.notified() => {}
            }
            watch = loop {
                match self.store.watch_after(self.applied.load(Relaxed)).await {
                    Ok(watch) => break watch,
                    Err(_) => sleep(self.patience).await,
                }
            };
        }
    }

    /// The node's own renewals keep raising the highest revision, so a silent watch is noticed within a heartbeat.
    async fn fetch_while_stalled(&self) -> Infallible {
        loop {
            let (applied, highest) = (self.applied.load(Relaxed), self.store.revisions.highest());
            sleep(self.patience).await;
            if applied < highest && self.applied.load(Relaxed) == applied {
                self.is_stalled.notify_waiters();
                while let Ok(Some((revision, change))) = self.store.change_after(self.applied.load(Relaxed)).await {
                    self.take(revision, change);
                }
            }
        }
    }
}
