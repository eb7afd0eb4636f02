//! A node's terms in the cluster: joining, renewing the lease, ending the leases of the dead, and joining again.
//!
//! No two clocks are compared. A node counts its lease from before it sent a renewal, and keeps three quarters
//! of it. Another counts from when it saw that renewal, waits for all of it, and then writes over that very
//! revision. So the holder has given up before anyone can act on its end.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use async_nats::jetstream::kv::Watch;
use futures_util::StreamExt;
use tokio::sync::oneshot;
use tokio::time::{sleep, sleep_until, timeout};

use super::settings::LONGEST_LEASE;
use super::store::{Change, Lease, Store, Tenure, name_key, node_key};
use super::view::{MOST_NODES, Member};
use super::{Envoy, Peer, View};
use crate::actor::address::Address;
use crate::actor::failure::Status;
use crate::log::Level;

/// Whoever waits for the first term to begin.
type Joiner = Option<oneshot::Sender<Result<()>>>;

/// A record cannot have this node wait for longer than a manifest could.
fn length(lease: &Lease) -> Duration {
    lease.length.min(Duration::from_nanos(LONGEST_LEASE.0))
}

fn still_lives(node: Address) -> anyhow::Error {
    anyhow!("the node {node} still runs, and has the same actors: a checkpoint and its original cannot both be members")
}

/// Waits until no node answers for `origin`, and fails if one shows that it lives.
pub async fn outlast(store: &Store, origin: Address) -> Result<()> {
    let (Some(Tenure { node, term }), _) = store.read(&name_key(&origin.to_string())).await? else { return Ok(()) };
    let (key, began, mut first) = (node_key(node), Instant::now(), None);
    loop {
        let (Some::<Lease>(lease), revision) = store.read(&key).await? else { return Ok(()) };
        if lease.has_ended(term) {
            return Ok(());
        }
        let (first_revision, seen) = *first.get_or_insert((revision, began.elapsed()));
        ensure!(revision == first_revision, still_lives(node));
        if began.elapsed() >= seen + length(&lease) {
            store.write(&key, &Lease::over(term), revision).await?;
        }
        sleep(Duration::from_millis(50)).await;
    }
}

impl Envoy {
    pub(super) async fn join(self: Arc<Self>) -> Result<()> {
        let packets = self.cluster.client.subscribe(self.cluster.settings.subject(self.cluster.id)).await?;
        let (joiner, joined) = oneshot::channel();
        tokio::spawn(self.clone().read_packets(packets));
        tokio::spawn(self.stay(Some(joiner)));
        joined.await?
    }

    async fn stay(self: Arc<Self>, mut joiner: Joiner) {
        let (cluster, mut created, mut told) = (&self.cluster, None, String::new());
        for term in 1.. {
            let own = Tenure { node: cluster.id, term };
            cluster.view.write().own = own;
            let Err(error) = tokio::select! {
                ended = self.serve(own, &mut created, &mut joiner) => ended,
                () = self.flush_to_leave() => break,
            };
            let (cause, was_member) = (format!("{error:#}"), cluster.view().is_member);
            if joiner.is_none() && (was_member || cause != told) {
                self.node.log(
                    Level::Warn,
                    format_args!("{}cut off from the cluster: {cause}", if was_member { "" } else { "still " }),
                );
            }
            told = cause;
            self.isolate();
            if let Some(joiner) = joiner.take() {
                self.resign(own).await;
                _ = joiner.send(Err(error));
                return;
            }
            sleep(cluster.settings.beat()).await;
        }
        let own = cluster.view().own;
        self.isolate();
        self.resign(own).await;
        cluster.has_left.send_replace(true);
    }

    async fn flush_to_leave(&self) {
        self.cluster.leave_now.notified().await;
        let is_flushed = || self.cluster.view().peers().all(|peer| peer.is_flushed());
        let began = Instant::now();
        while !is_flushed() && began.elapsed() < self.cluster.settings.beat() {
            sleep(Duration::from_millis(1)).await;
        }
    }

    /// If this fails, the others wait for the lease to run out.
    async fn resign(&self, own: Tenure) {
        let (cluster, key) = (&self.cluster, node_key(own.node));
        let resign = async {
            let store = Store::open(&cluster.client, &cluster.settings).await?;
            store.write(&key, &Lease::over(own.term), store.read::<Lease>(&key).await?.1).await
        };
        _ = timeout(cluster.settings.lease() / 4, resign).await;
    }

    fn isolate(&self) {
        let view = std::mem::take(&mut *self.cluster.view.write());
        self.cluster.seen.send_replace(0);
        self.cluster.changed.store(0, Relaxed);
        self.cluster.catching_up.lock().clear();
        let cause = View::default().check_standing().expect_err("an empty view has no standing");
        self.node.isolate(&cause);
        for peer in view.members.into_values().filter_map(|member| member.peer) {
            self.node.lose(&peer, peer.close(), &cause);
        }
    }

    /// One term.
    async fn serve(
        self: &Arc<Self>,
        own: Tenure,
        created: &mut Option<i128>,
        joiner: &mut Joiner,
    ) -> Result<Infallible> {
        let (cluster, settings) = (&self.cluster, &self.cluster.settings);
        let is_connected = cluster.client.connection_state() == async_nats::connection::State::Connected;
        ensure!(is_connected, "there is no connection to NATS");
        let store = Store::open(&cluster.client, settings).await?;
        let is_wiped = created.is_some_and(|created| created != store.created);
        let changes = store.follow().await?;
        let live = async {
            store.mark_id(own.node).await?;
            cluster.seen.subscribe().wait_for(|_| cluster.view().until.is_some()).await?;
            for origin in &cluster.origins {
                self.claim(&store, own, &origin.to_string().into()).await?.map_err(still_lives)?;
            }
            cluster.view.write().is_member = true;
            cluster.seen.send_modify(|_| ());
            self.node.log(Level::Info, format_args!("joined `{}` as {}", settings.name, own.node));
            if is_wiped {
                self.node.log(Level::Warn, format_args!("NATS has lost its records: names wait for old leases to end"));
                sleep(settings.lease()).await;
            }
            *created = Some(store.created);
            self.settle(&store, own, self.node.wanted()).await;
            _ = joiner.take().map(|joiner| joiner.send(Ok(())));
            Ok(self.keep_names(&store, own).await)
        };
        tokio::select! {
            biased;
            ended = self.expire() => ended,
            ended = self.follow(changes, own) => ended,
            ended = self.renew(&store, own) => ended,
            ended = live => ended,
            never = self.evict(&store) => Ok(never),
        }
    }

    async fn expire(&self) -> Result<Infallible> {
        // The first look at a large store takes a while.
        let first = Instant::now() + 4 * self.cluster.settings.lease();
        loop {
            let (until, now) = (self.cluster.view().until.unwrap_or(first), Instant::now());
            ensure!(until > now, "its lease has run out");
            sleep_until(until.min(now + self.cluster.settings.beat()).into()).await;
        }
    }

    /// A renewal counts once it has come back through the view, so a member's view is never far behind.
    async fn renew(&self, store: &Store, own: Tenure) -> Result<Infallible> {
        let (cluster, key, length) = (&self.cluster, node_key(own.node), self.cluster.settings.lease());
        let (host, version) =
            (rustix::system::uname().nodename().to_string_lossy().into(), env!("CARGO_PKG_VERSION").into());
        let lease = Lease { term: own.term, is_over: false, length, host, pid: std::process::id(), version };
        let mut revision = store.read::<Lease>(&key).await?.1;
        for is_first in std::iter::once(true).chain(std::iter::repeat(false)) {
            let (began, waiters) = (Instant::now(), std::mem::take(&mut *cluster.catching_up.lock()));
            match store.write(&key, &lease, revision).await {
                Ok(Some(written)) => {
                    revision = written;
                    if timeout(2 * cluster.settings.beat(), cluster.seen.subscribe().wait_for(|&seen| seen >= written))
                        .await
                        .is_ok()
                    {
                        cluster.view.write().until = Some(began + length * 3 / 4);
                        cluster.seen.send_modify(|_| ());
                    }
                }
                failed if is_first => return Err(failed.err().unwrap_or_else(|| anyhow!("its record has changed"))),
                // A renewal whose answer was lost may have been written all the same.
                Ok(None) => match store.read::<Lease>(&key).await {
                    Ok((Some(found), latest)) if !found.has_ended(own.term) => revision = latest,
                    Ok(_) => break,
                    Err(_) => {}
                },
                Err(_) => {}
            }
            drop(waiters);
            _ = tokio::time::timeout_at((began + cluster.settings.beat()).into(), cluster.renew_now.notified()).await;
        }
        bail!("its lease has been ended")
    }

    async fn evict(&self, store: &Store) -> Infallible {
        loop {
            sleep(self.cluster.settings.beat() / 2).await;
            let is_overdue = |&(&id, member): &(&Address, &Member)| {
                id != self.cluster.id && member.renewed.elapsed() >= length(&member.lease)
            };
            let overdue: Vec<_> = self
                .cluster
                .view()
                .members
                .iter()
                .filter(is_overdue)
                .map(|(&id, member)| (id, member.lease.term, member.revision))
                .collect();
            for (id, term, revision) in overdue {
                _ = store.write(&node_key(id), &Lease::over(term), revision).await;
            }
        }
    }

    async fn follow(self: &Arc<Self>, mut changes: Watch, own: Tenure) -> Result<Infallible> {
        loop {
            // After an error the library goes on from where it was. If it cannot, the lease runs out.
            let Ok(entry) = changes.next().await.context("the store's changes have ended")? else {
                sleep(self.cluster.settings.beat() / 4).await;
                continue;
            };
            let is_news = match Change::read(&entry) {
                Some(Change::Node(id, lease)) => self.note_lease(own, id, lease, entry.revision),
                Some(Change::Name(name, holder)) => {
                    self.cluster.view.write().set_name(name, holder, Instant::now());
                    true
                }
                None => false,
            };
            if is_news {
                self.cluster.changed.fetch_max(entry.revision, Relaxed);
            }
            self.cluster.seen.send_replace(entry.revision);
        }
    }

    /// Returns whether it is more than a renewal.
    fn note_lease(self: &Arc<Self>, own: Tenure, node: Address, lease: Lease, revision: u64) -> bool {
        let (mut view, renewed, tenure) =
            (self.cluster.view.write(), Instant::now(), Tenure { node, term: lease.term });
        if let Some(member) = view.members.get_mut(&node).filter(|member| !lease.has_ended(member.lease.term)) {
            (member.revision, member.renewed) = (revision, renewed);
            return false;
        }
        let lost = view.members.remove(&node).and_then(|member| member.peer);
        if lost.is_some() {
            self.node.log(Level::Info, format_args!("the node {node} is down"));
        }
        view.end_terms(node, &lease);
        if !lease.is_over && view.members.len() < MOST_NODES {
            let peer = (node != own.node).then(|| Peer::new(tenure, own, &self.memory));
            if let Some(peer) = &peer {
                tokio::spawn(self.clone().write_packets(own, peer.clone(), length(&lease)));
                self.node.log(Level::Info, format_args!("the node {node} is up, on {:.255}", lease.host));
            }
            view.members.insert(node, Member { lease, revision, renewed, peer });
        }
        drop(view);
        if let Some(peer) = lost {
            self.node.lose(&peer, peer.close(), &Status::NODE_DOWN.because(format!("node down: {node} is gone")));
        }
        true
    }
}
