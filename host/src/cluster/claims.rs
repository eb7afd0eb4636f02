//! Brings the store into line with the global names that the node wants. A name's record has the incarnation of its
//! holder, so all of a node's names are free from the moment that its term ends.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::StreamExt;
use tokio::time::{sleep, timeout_at};

use super::ClusterTask;
use super::buckets::RECORD_LIFE;
use super::store::{Incarnation, Store, name_key};
use super::view::MAX_NAMES;
use crate::actor::address::{Address, Target};
use crate::actor::failure::{Failure, Status};

const AT_ONCE: usize = 32;

/// The most changes that are settled together, and the most records that are written again beside them.
const ROUND: usize = 256;

/// A rate limit: the time that each change costs, and how far a node may run ahead. It bounds the records that its
/// guests can leave.
const PACE: Duration = Duration::from_millis(1);
const BURST: Duration = Duration::from_secs(60);

/// News of an owner's death can outrun the release of its name, so a refusal is checked again after each of these
/// delays.
const RECHECK_DELAYS: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(100)];

/// A record is trusted for this long, and written again when half of that is gone.
const TRUST: Duration = Duration::from_secs(RECORD_LIFE.as_secs() * 4 / 5);

impl ClusterTask {
    pub(super) async fn keep_names(&self, store: &Store, own: Incarnation) -> Infallible {
        let (cluster, mut aging) = (&self.cluster, Vec::new());
        let (mut review, mut paid_until) = (Instant::now(), Instant::now());
        loop {
            if Instant::now() >= review {
                review = Instant::now() + TRUST / 16;
                cluster.view.write().forget_expired(Instant::now());
                let view = cluster.view();
                aging =
                    view.written.iter().filter(|&(_, &until)| is_aging(until)).map(|(name, _)| name.clone()).collect();
            }
            let mut round = self.next_changes();
            paid_until = paid_until.max(Instant::now()) + PACE * round.len() as u32;
            round.extend(aging.drain(aging.len().saturating_sub(ROUND)..));
            if round.is_empty() {
                _ = timeout_at(review.into(), cluster.has_unsettled.notified()).await;
            }
            self.settle(store, own, round).await;
            if let Some(debt) = paid_until.checked_duration_since(Instant::now() + BURST) {
                sleep(debt).await;
            }
        }
    }

    /// Takes the next batch of names to settle. Singletons are always included, so guests' names cannot delay them.
    fn next_changes(&self) -> HashSet<Arc<str>> {
        let mut unsettled = self.cluster.unsettled.lock();
        let mut round: HashSet<_> =
            self.node.singletons().into_iter().filter_map(|name| unsettled.take(&*name)).collect();
        round.extend(unsettled.extract_if(|_| true).take(ROUND));
        round
    }

    pub(super) async fn settle(&self, store: &Store, own: Incarnation, names: impl IntoIterator<Item = Arc<str>>) {
        let settle = |name: Arc<str>| async move {
            if self.settle_one(store, own, &name).await.is_err() {
                sleep(self.cluster.settings.beat() / 4).await;
                self.cluster.review(&name, || self.node.wants(&name));
            }
        };
        futures_util::stream::iter(names).for_each_concurrent(AT_ONCE, settle).await;
    }

    async fn settle_one(&self, store: &Store, own: Incarnation, name: &Arc<str>) -> Result<()> {
        if let Target::Address(_) = Target::parse(name) {
            return self.claim(store, own, name).await.map(drop);
        }
        if !self.node.wants(name) {
            return self.release(store, own, name).await;
        }
        let (until, count) = {
            let view = self.cluster.view();
            (view.written.get(name).copied(), view.name_count())
        };
        let outcome = match until {
            Some(until) if !is_aging(until) => Ok(()),
            None if count >= MAX_NAMES && !self.node.singletons().iter().any(|singleton| **singleton == **name) => {
                Err(Failure::limit("global names", MAX_NAMES))
            }
            _ => {
                let mut claimed = self.claim(store, own, name).await?;
                for pause in RECHECK_DELAYS {
                    if claimed.is_err() {
                        sleep(pause).await;
                        claimed = self.claim(store, own, name).await?;
                    }
                }
                let name = Target::Name(name);
                claimed
                    .map_err(|node| Status::NAME_TAKEN.because(format!("the name {name} is taken, on the node {node}")))
            }
        };
        self.node.settle(name, outcome);
        // The name's owner may have ended before the name counted as written.
        if self.node.wants(name) { Ok(()) } else { self.release(store, own, name).await }
    }

    /// Claims a name for this node. The inner error is the other node that holds the name.
    pub(super) async fn claim(&self, store: &Store, own: Incarnation, name: &Arc<str>) -> Result<Result<(), Address>> {
        let key = name_key(name);
        loop {
            let (holder, revision) = store.read::<Incarnation>(&key).await?;
            if let Some(holder) = holder.filter(|&holder| holder != own)
                && !store.has_ended(holder).await?
            {
                self.cluster.view.write().written.remove(name);
                return Ok(Err(holder.node));
            }
            let began = Instant::now();
            self.cluster.view.write().written.entry(name.clone()).or_insert(began);
            if let Some(revision) = store.write_claim(&key, own, revision).await? {
                self.cluster.changed.fetch_max(revision, Relaxed);
                self.cluster.view.write().written.insert(name.clone(), began + TRUST);
                return Ok(Ok(()));
            }
        }
    }

    async fn release(&self, store: &Store, own: Incarnation, name: &Arc<str>) -> Result<()> {
        if self.cluster.view.write().written.get_mut(name).map(|until| *until = Instant::now()).is_none() {
            return Ok(());
        }
        // A write that changes nothing still proves that what was read is the latest.
        let key = name_key(name);
        loop {
            let (holder, revision) = store.read::<Incarnation>(&key).await?;
            if let Some(revision) = store.write(&key, &holder.filter(|&holder| holder != own), revision).await? {
                self.cluster.changed.fetch_max(revision, Relaxed);
                self.cluster.view.write().written.remove(name);
                return Ok(());
            }
        }
    }
}

fn is_aging(until: Instant) -> bool {
    until < Instant::now() + TRUST / 2
}
