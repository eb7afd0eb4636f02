//! The node's figures in Prometheus's text format. They are added up by module when they are asked for,
//! so a message touches no counter that is shared.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Node;
use super::slot::{Meters, State};
use crate::clock::SECOND;

/// The sums over some actors of one module.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    messages: u64,
    busy_time: u64,
    deaths: u64,
    failures: u64,
    actors: u64,
    hibernated: u64,
    mail: u64,
    memory: u64,
}

impl Totals {
    fn add_work(&mut self, meters: &Meters) {
        self.messages += meters.messages.get();
        self.busy_time += meters.busy_time.get();
    }

    /// For an actor that has lost its ties.
    pub fn add_dead(&mut self, meters: &Meters, has_failed: bool) {
        self.add_work(meters);
        self.deaths += 1;
        self.failures += u64::from(has_failed);
    }
}

#[derive(Default)]
pub struct Ledger {
    /// For each module's name, its actors that have ended.
    departed: Mutex<BTreeMap<String, Arc<Mutex<Totals>>>>,
    /// An actor that ends during a count is missed, and a counter must not go down for that.
    reported: Mutex<BTreeMap<String, Totals>>,
}

impl Ledger {
    pub fn knows(&self, module: &str) -> bool {
        self.departed.lock().contains_key(module)
    }

    pub fn of(&self, module: &str) -> Arc<Mutex<Totals>> {
        self.departed.lock().entry(module.into()).or_default().clone()
    }
}

type Reading = fn(&Totals) -> f64;

const BY_MODULE: [(&str, &str, Reading); 8] = [
    ("actors", "Living actors.", |sum| sum.actors as f64),
    ("hibernated_actors", "Actors in the state hibernated.", |sum| sum.hibernated as f64),
    ("mailbox_messages", "Messages and requests that wait.", |sum| sum.mail as f64),
    ("actor_memory_bytes", "Linear memories, and what is kept of hibernated ones.", |sum| sum.memory as f64),
    ("messages_total", "Envelopes handed to guests.", |sum| sum.messages as f64),
    ("cpu_seconds_total", "Time on a worker.", |sum| sum.busy_time as f64 / SECOND as f64),
    ("deaths_total", "Actors that have ended.", |sum| sum.deaths as f64),
    ("failures_total", "Actors that have failed, crashed or been killed.", |sum| sum.failures as f64),
];

impl Node {
    pub fn metrics(&self) -> String {
        let (modules, stats, mut text) = (self.totals_by_module(), self.stats(), String::new());
        let mut write = |name: &str, help, samples: &mut dyn Iterator<Item = (String, f64)>| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            _ = writeln!(text, "# HELP waspnest_{name} {help}\n# TYPE waspnest_{name} {kind}");
            samples.for_each(|(labels, value)| _ = writeln!(text, "waspnest_{name}{labels} {value}"));
        };
        for (name, help, read) in BY_MODULE {
            write(name, help, &mut modules.iter().map(|(module, sum)| (label("module", module), read(sum))));
        }
        let busy = self.tallies.iter().map(|worker| worker.busy_time.get() as f64 / SECOND as f64);
        let mut workers = busy.enumerate().map(|(place, time)| (label("worker", &place.to_string()), time));
        write("worker_busy_seconds_total", "Time in turns.", &mut workers);
        for (name, help, value) in [
            ("sockets", "Open sockets.", stats.sockets as f64),
            ("timers", "Timers that guests have set.", stats.timers as f64),
            ("charged_memory_bytes", "What counts toward the node's limit on memory.", stats.memory_bytes as f64),
            ("dead_letters_total", "Mail that no actor handled.", stats.dead_letters as f64),
            ("discarded_replies_total", "Answers that came late, twice or unasked.", stats.discarded_replies as f64),
        ] {
            write(name, help, &mut [(String::new(), value)].into_iter());
        }
        text
    }

    fn totals_by_module(&self) -> BTreeMap<String, Totals> {
        let mut reported = self.ledger.reported.lock();
        let mut sums: BTreeMap<_, _> =
            self.ledger.departed.lock().iter().map(|(module, dead)| (module.clone(), *dead.lock())).collect();
        for slot in self.directory.slots() {
            let ties = slot.ties.lock();
            let Some(sum) = ties.as_ref().and_then(|ties| sums.get_mut(&ties.role.blueprint.name)) else { continue };
            sum.add_work(&slot.meters);
            sum.actors += 1;
            sum.hibernated += u64::from(slot.meters.state() == State::Hibernated);
            sum.mail += slot.mailbox.inspect().map_or(0, |(mail, _)| mail.into());
            sum.memory += slot.meters.memory.get();
        }
        for (module, sum) in &mut sums {
            let before = reported.get(module).copied().unwrap_or_default();
            (sum.messages, sum.busy_time) = (sum.messages.max(before.messages), sum.busy_time.max(before.busy_time));
        }
        reported.clone_from(&sums);
        sums
    }
}

fn label(name: &str, value: &str) -> String {
    format!(r#"{{{name}="{}"}}"#, value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n"))
}
