//! The node's figures in Prometheus's text format. They are added up by module when they are asked for,
//! so a message touches no counter that is shared.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::checkpointer::Checkpointer;
use super::exposition::{Exposition, seconds};
use super::inspect::{Stats, stats};
use super::usage::{self, Usage};
use crate::actor::address::Address;
use crate::actor::scope;
use crate::application::{Standing, Tenant, Totals};
use crate::registry::State;
use crate::runtime::Runtime;

/// Sums over the actors of one module.
#[derive(Clone, Copy, Default)]
struct Sums {
    /// Over the living and the dead.
    totals: Totals,
    actors: u64,
    hibernated: u64,
    mail: u64,
    memory: u64,
}

pub struct Metrics {
    runtime: &'static Runtime,
    checkpointer: &'static Checkpointer,
    /// The last figures. An actor that ends during a count is missed, and a counter must not go down for that.
    reported: Mutex<BTreeMap<String, Sums>>,
}

type Reading<T> = fn(&T) -> f64;

const BY_MODULE: [(&str, &str, Reading<Sums>); 8] = [
    ("actors", "Living actors.", |sum| sum.actors as f64),
    ("hibernated_actors", "Actors in the state hibernated.", |sum| sum.hibernated as f64),
    ("mailbox_messages", "Messages and requests that wait.", |sum| sum.mail as f64),
    ("actor_memory_bytes", "Linear memories, and what is kept of hibernated ones.", |sum| sum.memory as f64),
    ("messages_total", "Envelopes handed to guests.", |sum| sum.totals.messages as f64),
    ("cpu_seconds_total", "Time on a worker.", |sum| seconds(sum.totals.busy_time)),
    ("deaths_total", "Actors that have ended.", |sum| sum.totals.deaths as f64),
    ("failures_total", "Actors that have failed, crashed or been killed.", |sum| sum.totals.failures as f64),
];

const BY_TENANT: [(&str, &str, Reading<Usage>); 8] = [
    ("tenant_actors", "Living actors.", |usage| usage.actors as f64),
    ("tenant_cpu_seconds_total", "Time on a worker.", |usage| usage.cpu_seconds),
    ("tenant_memory_bytes", "What counts toward the tenant's budget of memory.", |usage| usage.memory_bytes as f64),
    ("tenant_messages_total", "Envelopes handed to guests.", |usage| usage.messages as f64),
    ("tenant_sockets", "Open sockets.", |usage| usage.sockets as f64),
    ("tenant_stored_bytes", "The tenant's part of the whole store.", |usage| usage.stored_bytes as f64),
    ("tenant_stored_rows", "The rows of that part.", |usage| usage.stored_rows as f64),
    ("tenant_suspended", "Whether the tenant is suspended.", |usage| (usage.state == Standing::Suspended).into()),
];

impl Metrics {
    pub fn new(runtime: &'static Runtime, checkpointer: &'static Checkpointer) -> Self {
        Self { runtime, checkpointer, reported: Mutex::default() }
    }

    /// `release` is the number of the node's release. The node `is_behind` if it cannot take its cluster's.
    pub fn text(&self, release: u64, is_behind: bool) -> String {
        let (mut out, stats) = (Exposition::default(), stats(self.runtime));
        let sums = self.sums_by_module();
        self.write_modules(&mut out, &sums);
        self.write_tenants(&mut out, &sums);
        self.write_node(&mut out, &stats);
        out.plain([
            ("release", "The number of the release that the node runs.", release as f64),
            ("release_behind", "Whether the node cannot take its cluster's release.", is_behind.into()),
        ]);
        self.write_store(&mut out, &stats);
        self.write_checkpoints(&mut out);
        self.write_cluster(&mut out);
        self.write_guests(&mut out);
        out.0
    }

    fn write_modules(&self, out: &mut Exposition, sums: &BTreeMap<String, Sums>) {
        let ledger = self.runtime.catalog.ledger.read();
        for (name, help, read) in BY_MODULE {
            out.metric(name, help, sums.iter().map(|(module, sum)| (vec![("module", &**module)], read(sum))));
        }
        let modules = || ledger.iter().map(|(module, meters)| (vec![("module", &**module)], meters));
        let waits = modules().map(|(labels, meters)| (labels, &meters.mailbox_wait));
        out.histogram("mailbox_wait_seconds", "From the post of mail until its handler begins. Sampled.", waits);
        let times = modules().map(|(labels, meters)| (labels, &meters.handler_time));
        out.histogram("handler_seconds", "From the start of a handler until it returns or awaits. Sampled.", times);
    }

    fn write_tenants(&self, out: &mut Exposition, sums: &BTreeMap<String, Sums>) {
        let mut messages = BTreeMap::<_, u64>::new();
        sums.iter()
            .for_each(|(module, sum)| *messages.entry(scope::tenant(module)).or_default() += sum.totals.messages);
        let read = |tenant: &'static Tenant| {
            (&*tenant.name, Usage::of(tenant, messages.get(&*tenant.name).copied().unwrap_or_default()))
        };
        let all: Vec<_> = usage::present(self.runtime).into_iter().map(read).collect();
        for (name, help, read) in BY_TENANT.into_iter().filter(|_| !all.is_empty()) {
            out.metric(name, help, all.iter().map(|(tenant, usage)| (vec![("tenant", *tenant)], read(usage))));
        }
    }

    fn write_node(&self, out: &mut Exposition, stats: &Stats) {
        let runtime = self.runtime;
        let indexes: Vec<_> = (0..runtime.workers.len()).map(|index| index.to_string()).collect();
        let workers = indexes.iter().zip(&runtime.workers);
        let busy = workers.map(|(index, worker)| (vec![("worker", &**index)], seconds(worker.busy_time.get())));
        out.metric("worker_busy_seconds_total", "Time in turns.", busy);
        let refused = runtime.local().refused().map(|(cause, count)| (vec![("cause", cause)], count as f64));
        out.metric("refused_mail_total", "Mail that did not get into a mailbox or onto a link.", refused);
        out.plain([
            ("sockets", "Open sockets.", stats.sockets as f64),
            ("timers", "Timers that guests have set.", stats.timers as f64),
            ("charged_memory_bytes", "What counts toward the node's limit on memory.", stats.memory_bytes as f64),
            ("dead_letters_total", "Mail that no actor handled.", stats.dead_letters as f64),
            ("discarded_replies_total", "Answers that came late, twice or unasked.", stats.discarded_replies as f64),
            ("crashes_total", "Actors that have failed without being killed.", runtime.crashes.total() as f64),
            ("draining", "Whether the node has been told to drain.", runtime.stop.is_draining().into()),
        ]);
    }

    fn write_store(&self, out: &mut Exposition, stats: &Stats) {
        let queue = &self.runtime.keys.queue;
        let [done, failed] = [&queue.commits.done, &queue.commits.failed].map(|count| count.load(Relaxed) as f64);
        out.plain([
            ("active_durable_actors", "Durable actors that are in memory.", stats.active as f64),
            ("store_syncs_total", "Transactions that have written to the store.", stats.syncs as f64),
            ("store_failing", "Whether the store fails, or does not answer.", queue.is_failing().into()),
            ("commits_total", "Commits of one or more turns of a durable actor.", done),
            ("commit_failures_total", "Commits that have failed, or whose outcome is unknown.", failed),
        ]);
        let time = [(Vec::new(), &queue.commits.transaction_time)];
        out.histogram("commit_seconds", "Time for a transaction, which many commits can share.", time);
    }

    fn write_checkpoints(&self, out: &mut Exposition) {
        let tally = self.checkpointer.tally();
        out.plain([
            ("checkpoints_total", "Checkpoints that have been written.", tally.written as f64),
            ("checkpoint_failures_total", "Checkpoints that have failed.", tally.failed as f64),
            ("last_checkpoint_timestamp_seconds", "When the last checkpoint was complete.", seconds(tally.last_time)),
            (
                "last_checkpoint_pause_seconds",
                "How long the last checkpoint paused the node.",
                tally.last.pause_seconds,
            ),
            ("last_checkpoint_bytes", "The size of the last checkpoint.", tally.last.bytes as f64),
        ]);
    }

    fn write_cluster(&self, out: &mut Exposition) {
        let Some(cluster) = self.runtime.delivery().router.cluster() else { return };
        let is_connected = cluster.is_connected();
        let view = cluster.view();
        let is_member = view.check_standing().is_ok();
        // A node that is cut off has a stale view.
        let members = if is_member { view.members(Address::NOBODY).count() } else { 0 };
        out.plain([
            ("cluster_connected", "Whether the node has a connection to NATS.", is_connected.into()),
            ("cluster_joined", "Whether the node is a member with a valid lease.", is_member.into()),
            ("cluster_members", "The members that the node can reach, with itself.", members as f64),
            ("cluster_names", "The global names that the node knows of.", view.name_count() as f64),
        ]);
    }

    /// No metric of the host's starts with `guest_`. The series of one name must come together, whichever modules have them.
    fn write_guests(&self, out: &mut Exposition) {
        let ledger = self.runtime.catalog.ledger.read();
        let modules: Vec<_> = ledger.iter().map(|(module, meters)| (module, meters.series.read())).collect();
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for (module, series) in &modules {
            for (key, &value) in series {
                let own = key.labels.iter().map(|(name, value)| (name.as_str(), value.as_str()));
                let labels = [("module", module.as_str())].into_iter().chain(own).collect();
                by_name.entry(&key.name).or_default().push((labels, value));
            }
        }
        by_name.into_iter().for_each(|(name, series)| out.metric(&format!("guest_{name}"), "Kept by guests.", series));
    }

    fn sums_by_module(&self) -> BTreeMap<String, Sums> {
        let mut reported = self.reported.lock();
        let ledger = self.runtime.catalog.ledger.read().into_iter();
        let mut sums: BTreeMap<_, _> =
            ledger.map(|(module, meters)| (module, Sums { totals: *meters.dead.lock(), ..Sums::default() })).collect();
        for slot in self.runtime.registry().slots() {
            let mail = slot.mailbox.inspect().map_or(0, |(mail, _)| mail.into());
            slot.read(|actor| {
                let Some(sum) = sums.get_mut(&*actor.role.tenant().qualify(&actor.role.module.name)) else { return };
                sum.totals.messages += slot.meters.messages.get();
                sum.totals.busy_time += slot.meters.busy_time.get();
                sum.actors += 1;
                sum.hibernated += u64::from(slot.meters.state() == State::Hibernated);
                sum.mail += mail;
                sum.memory += slot.meters.memory.get();
            });
        }
        for (module, Sums { totals, .. }) in &mut sums {
            let before = reported.get(module).copied().unwrap_or_default().totals;
            totals.messages = totals.messages.max(before.messages);
            totals.busy_time = totals.busy_time.max(before.busy_time);
        }
        reported.clone_from(&sums);
        sums
    }
}
