//! A node's terms in the cluster: joining, renewing the lease, ending the leases of the dead, and joining again.
//!
//! No two clocks are compared. A node counts its lease from before it sent a renewal, and keeps three quarters
//! of it. Another node counts from when it saw that renewal, waits for the whole lease, and then writes over that very
//! revision. So the holder has given up before anyone can act on its end.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use tokio::sync::oneshot;
use tokio::time::{sleep, sleep_until, timeout};

use super::buckets::within;
use super::revisions::Revisions;
use super::settings::MAX_LEASE;
use super::store::{Change, Incarnation, Lease, Store, name_key, node_key};
use super::view::{MAX_NODES, Member};
use super::{ClusterTask, Peer, View, feed};
use crate::actor::address::Address;
use crate::actor::failure::Status;
use crate::log::Level;

/// Wakes the caller of `join`, which waits for the first term to begin.
type Joiner = Option<oneshot::Sender<Result<()>>>;

/// During an election, NATS drops requests without an answer. A renewal is given up after this long, and sent again.
const RENEWAL_PATIENCE: Duration = Duration::from_secs(2);

/// The longest wait before a failed renewal is tried again, or a silent watch is replaced.
const RETRY: Duration = Duration::from_millis(250);

/// What a node remembers of the store from one term to the next.
#[derive(Default)]
struct Memory {
    /// When the server made the bucket. If that changes, all records have been lost.
    created: Option<i128>,
    revisions: Arc<Revisions>,
    /// Whether records have been lost, so that other nodes may have names that the store does not show.
    must_outwait_leases: bool,
}

/// The lease's length, capped so that a record cannot make this node wait longer than a manifest could.
fn length(lease: &Lease) -> Duration {
    lease.length.min(Duration::from_nanos(MAX_LEASE.0))
}

fn still_lives(node: Address) -> anyhow::Error {
    anyhow!("the node {node} still runs, and has the same actors: a checkpoint and its original cannot both be members")
}

/// Waits until no node answers for `origin`, and fails if that node renews its lease meanwhile.
pub async fn outlast(store: &Store, origin: Address) -> Result<()> {
    let (Some(Incarnation { node, term }), _) = store.read(&name_key(&origin.to_string())).await? else {
        return Ok(());
    };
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

impl ClusterTask {
    pub(super) async fn join(self: Arc<Self>) -> Result<()> {
        let packets = self.cluster.client.subscribe(self.cluster.settings.subject(self.cluster.id)).await?;
        let (joiner, joined) = oneshot::channel();
        tokio::spawn(self.clone().read_packets(packets));
        tokio::spawn(self.clone().log_server_errors());
        tokio::spawn(self.stay(Some(joiner)));
        joined.await?
    }

    async fn log_server_errors(self: Arc<Self>) {
        let mut errors = self.cluster.events.server_error.subscribe();
        loop {
            if let Some(error) = errors.borrow_and_update().clone() {
                self.node.log(Level::Error, format_args!("NATS says: {error}"));
            }
            sleep(Duration::from_secs(1)).await;
            _ = errors.changed().await;
        }
    }

    async fn stay(self: Arc<Self>, mut joiner: Joiner) {
        let (cluster, mut memory, mut told) = (&self.cluster, Memory::default(), String::new());
        for term in 1.. {
            let own = Incarnation { node: cluster.id, term };
            cluster.view.write().own = own;
            let Err(error) = tokio::select! {
                ended = self.serve(own, &mut memory, &mut joiner) => ended,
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
            self.isolate(false);
            if let Some(joiner) = joiner.take() {
                self.resign(own).await;
                _ = joiner.send(Err(error));
                return;
            }
            sleep(cluster.settings.beat()).await;
        }
        let own = cluster.view().own;
        self.isolate(true);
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

    /// Marks this node's lease as over. If the write fails, the other nodes wait for the lease to run out.
    async fn resign(&self, own: Incarnation) {
        let (cluster, key) = (&self.cluster, node_key(own.node));
        let resign = async {
            let store = Store::open(&cluster.client, &cluster.settings).await?;
            store.write(&key, &Lease::over(own.term), store.read::<Lease>(&key).await?.1).await
        };
        _ = timeout(cluster.settings.lease() / 4, resign).await;
    }

    fn isolate(&self, has_left: bool) {
        let mut outside = View::default();
        outside.has_left = has_left;
        let cause = outside.check_standing().expect_err("an empty view has no standing");
        let view = std::mem::replace(&mut *self.cluster.view.write(), outside);
        self.cluster.seen.send_replace(0);
        self.cluster.changed.store(0, Relaxed);
        self.cluster.catching_up.lock().clear();
        self.node.isolate(&if has_left { Status::STOPPING.because("the node is stopping") } else { cause.clone() });
        self.node.regroup();
        for peer in view.members.into_values().filter_map(|member| member.peer) {
            self.node.lose(&peer, peer.close(), &cause);
        }
    }

    /// Runs one term of membership, and returns the error that ended it.
    async fn serve(self: &Arc<Self>, own: Incarnation, memory: &mut Memory, joiner: &mut Joiner) -> Result<Infallible> {
        let (cluster, settings) = (&self.cluster, &self.cluster.settings);
        ensure!(cluster.is_connected(), "there is no connection to NATS");
        let mut store = Store::open(&cluster.client, settings).await?;
        let is_wiped = memory.created.replace(store.created).is_some_and(|created| created != store.created);
        if is_wiped || memory.revisions.have_gone_back() {
            (memory.revisions, memory.must_outwait_leases) = (Arc::default(), true);
        }
        store.revisions = memory.revisions.clone();
        let watch = store.watch_after(0).await?;
        let follow = feed::run(&store, watch, RETRY.min(settings.beat() / 2), |revision, change| {
            self.apply(own, revision, change)
        });
        let live = async {
            store.mark_id(own.node).await?;
            cluster.seen.subscribe().wait_for(|_| cluster.view().until.is_some()).await?;
            if joiner.is_some() {
                self.node.durable().1.map_or(Ok(()), |store| cluster.view().check_same_store(&store))?;
            }
            for origin in &cluster.origins {
                self.claim(&store, own, &origin.to_string().into()).await?.map_err(still_lives)?;
            }
            cluster.view.write().is_member = true;
            self.node.regroup();
            cluster.seen.send_modify(|_| ());
            self.node.log(Level::Info, format_args!("joined `{}` as {}", settings.name, own.node));
            if memory.must_outwait_leases {
                self.node.log(Level::Warn, format_args!("NATS has lost its records: names wait for old leases to end"));
                sleep(settings.lease()).await;
            }
            memory.must_outwait_leases = false;
            self.settle(&store, own, self.node.wanted()).await;
            _ = joiner.take().map(|joiner| joiner.send(Ok(())));
            Ok(self.keep_names(&store, own).await)
        };
        tokio::select! {
            biased;
            ended = self.expire() => ended,
            loss = store.revisions.await_loss() => Err(loss),
            never = follow => Ok(never),
            ended = self.renew(&store, own) => ended,
            ended = live => ended,
            never = self.evict(&store) => Ok(never),
        }
    }

    async fn expire(&self) -> Result<Infallible> {
        // The first read of a large store takes a while.
        let first = Instant::now() + 4 * self.cluster.settings.lease();
        loop {
            let (until, now) = (self.cluster.view().until.unwrap_or(first), Instant::now());
            ensure!(until > now, "its lease has run out");
            sleep_until(until.min(now + self.cluster.settings.beat()).into()).await;
        }
    }

    /// A renewal counts once it has come back through the view, so a member's view is never far behind.
    async fn renew(&self, store: &Store, own: Incarnation) -> Result<Infallible> {
        let (cluster, key, length) = (&self.cluster, node_key(own.node), self.cluster.settings.lease());
        let (host, version) =
            (rustix::system::uname().nodename().to_string_lossy().into(), env!("CARGO_PKG_VERSION").into());
        let mut lease = Lease { term: own.term, length, host, pid: std::process::id(), version, ..Lease::default() };
        lease.knows_tenants = true;
        let mut revision = store.read::<Lease>(&key).await?.1;
        // The revision of the last renewal that the store has acknowledged.
        let mut acknowledged = None;
        loop {
            let (began, waiters) = (Instant::now(), std::mem::take(&mut *cluster.catching_up.lock()));
            (lease.durable, lease.store) = self.node.durable();
            lease.singletons = self.node.singletons();
            (lease.refuses_mail, lease.declines_keys) =
                (cluster.refuses_mail.load(Relaxed), cluster.declines_keys.load(Relaxed));
            let patience = if acknowledged.is_some() { RENEWAL_PATIENCE } else { length };
            let mut pause = RETRY.min(cluster.settings.beat());
            match within(patience, store.write_renewal(&key, &lease, revision)).await {
                // Only a write proves that what was read is the latest, and that the later renewals are gone.
                Ok(Some(_)) if Some(revision) < acknowledged => return Err(store.revisions.report_loss()),
                Ok(Some(written)) => {
                    (revision, acknowledged, pause) = (written, Some(written), cluster.settings.beat());
                    let mut seen = cluster.seen.subscribe();
                    if timeout(2 * cluster.settings.beat(), seen.wait_for(|&seen| seen >= written)).await.is_ok() {
                        cluster.view.write().until = Some(began + length * 3 / 4);
                        cluster.seen.send_modify(|_| ());
                    }
                }
                failed if acknowledged.is_none() => {
                    return Err(failed.err().unwrap_or_else(|| anyhow!("its record has changed")));
                }
                // A renewal whose answer was lost may have been written all the same.
                Ok(None) => match within(patience, store.read::<Lease>(&key)).await {
                    Ok((Some(found), _)) if found.has_ended(own.term) => bail!("its lease has been ended"),
                    Ok((_, latest)) if latest != revision => (revision, pause) = (latest, Duration::ZERO),
                    _ => {}
                },
                Err(_) => {}
            }
            drop(waiters);
            _ = tokio::time::timeout_at((began + pause).into(), cluster.events.renew_now.notified()).await;
        }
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

    /// Brings one change of the store into the view.
    fn apply(self: &Arc<Self>, own: Incarnation, revision: u64, change: Option<Change>) {
        let is_about_a_member = match &change {
            Some(Change::Name(name, _)) => name.starts_with(':'),
            other => other.is_some(),
        };
        let is_news = match change {
            Some(Change::Node(id, lease)) => self.note_lease(own, id, lease, revision),
            Some(Change::Name(name, holder)) => {
                self.cluster.view.write().set_name(name, holder, Instant::now());
                true
            }
            None => false,
        };
        if is_news {
            self.cluster.changed.fetch_max(revision, Relaxed);
        }
        if is_news && is_about_a_member {
            self.node.regroup();
        }
        self.cluster.seen.send_replace(revision);
    }

    /// Applies a node's lease to the view. Returns whether the change is more than a renewal.
    fn note_lease(self: &Arc<Self>, own: Incarnation, node: Address, lease: Lease, revision: u64) -> bool {
        let (mut view, renewed, incarnation) =
            (self.cluster.view.write(), Instant::now(), Incarnation { node, term: lease.term });
        if let Some(member) = view.members.get_mut(&node).filter(|member| !lease.has_ended(member.lease.term)) {
            (member.revision, member.renewed) = (revision, renewed);
            member.peer.iter().filter(|_| lease.refuses_mail).for_each(|peer| peer.stop_mail());
            let old = std::mem::replace(&mut member.lease, lease);
            return (&old.durable, old.declines_keys) != (&member.lease.durable, member.lease.declines_keys);
        }
        let lost = view.members.remove(&node).and_then(|member| member.peer);
        if lost.is_some() {
            self.node.log(Level::Info, format_args!("the node {node} is down"));
        }
        view.end_terms(node, &lease);
        if !lease.is_over && view.members.len() < MAX_NODES {
            let peer = (node != own.node).then(|| Peer::new(incarnation, own, lease.knows_tenants, &self.memory));
            if let Some(peer) = &peer {
                if lease.refuses_mail {
                    peer.stop_mail();
                }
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
