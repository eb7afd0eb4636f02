//! The node's figures in Prometheus's text format. They are added up by module when they are asked for,
//! so a message touches no counter that is shared.

use std::collections::BTreeMap;
use std::fmt::Write;

use parking_lot::Mutex;

use super::inspect::stats;
use crate::application::Totals;
use crate::clock::SECOND;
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
    /// The last figures. An actor that ends during a count is missed, and a counter must not go down for that.
    reported: Mutex<BTreeMap<String, Sums>>,
}

type Reading = fn(&Sums) -> f64;

const BY_MODULE: [(&str, &str, Reading); 8] = [
    ("actors", "Living actors.", |sum| sum.actors as f64),
    ("hibernated_actors", "Actors in the state hibernated.", |sum| sum.hibernated as f64),
    ("mailbox_messages", "Messages and requests that wait.", |sum| sum.mail as f64),
    ("actor_memory_bytes", "Linear memories, and what is kept of hibernated ones.", |sum| sum.memory as f64),
    ("messages_total", "Envelopes handed to guests.", |sum| sum.totals.messages as f64),
    ("cpu_seconds_total", "Time on a worker.", |sum| sum.totals.busy_time as f64 / SECOND as f64),
    ("deaths_total", "Actors that have ended.", |sum| sum.totals.deaths as f64),
    ("failures_total", "Actors that have failed, crashed or been killed.", |sum| sum.totals.failures as f64),
];

impl Metrics {
    pub fn new(runtime: &'static Runtime) -> Self {
        Self { runtime, reported: Mutex::default() }
    }

    pub fn text(&self) -> String {
        let (modules, stats) = (self.sums_by_module(), stats(self.runtime));
        let mut text = String::new();
        let mut write = |name: &str, help, samples: &mut dyn Iterator<Item = (String, f64)>| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            _ = writeln!(text, "# HELP waspnest_{name} {help}\n# TYPE waspnest_{name} {kind}");
            samples.for_each(|(labels, value)| _ = writeln!(text, "waspnest_{name}{labels} {value}"));
        };
        for (name, help, read) in BY_MODULE {
            write(name, help, &mut modules.iter().map(|(module, sum)| (label("module", module), read(sum))));
        }
        let busy = self.runtime.workers.iter().map(|worker| worker.busy_time.get() as f64 / SECOND as f64);
        let mut workers = busy.enumerate().map(|(index, time)| (label("worker", &index.to_string()), time));
        write("worker_busy_seconds_total", "Time in turns.", &mut workers);
        for (name, help, value) in [
            ("sockets", "Open sockets.", stats.sockets as f64),
            ("timers", "Timers that guests have set.", stats.timers as f64),
            ("charged_memory_bytes", "What counts toward the node's limit on memory.", stats.memory_bytes as f64),
            ("active_durable_actors", "Durable actors that are in memory.", stats.active as f64),
            ("store_syncs_total", "Transactions that have written to the store.", stats.syncs as f64),
            ("dead_letters_total", "Mail that no actor handled.", stats.dead_letters as f64),
            ("discarded_replies_total", "Answers that came late, twice or unasked.", stats.discarded_replies as f64),
        ] {
            write(name, help, &mut [(String::new(), value)].into_iter());
        }
        text
    }

    fn sums_by_module(&self) -> BTreeMap<String, Sums> {
        let mut reported = self.reported.lock();
        let dead = self.runtime.catalog.ledger.read().into_iter();
        let mut sums: BTreeMap<_, _> =
            dead.map(|(module, totals)| (module, Sums { totals, ..Sums::default() })).collect();
        for slot in self.runtime.registry().slots() {
            let mail = slot.mailbox.inspect().map_or(0, |(mail, _)| mail.into());
            slot.read(|actor| {
                let Some(sum) = sums.get_mut(&actor.role.module.name) else { return };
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

fn label(name: &str, value: &str) -> String {
    format!(r#"{{{name}="{}"}}"#, value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n"))
}
