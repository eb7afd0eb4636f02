//! What the dead actors of each module have done, so that the module's counters in the metrics never go down.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

/// Sums over some actors of one module.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub messages: u64,
    pub busy_time: u64,
    pub deaths: u64,
    pub failures: u64,
}

impl Totals {
    pub fn add_dead(&mut self, messages: u64, busy_time: u64, has_failed: bool) {
        self.messages += messages;
        self.busy_time += busy_time;
        self.deaths += 1;
        self.failures += u64::from(has_failed);
    }
}

/// It has an entry for each name that a module of this node has ever had.
#[derive(Default)]
pub struct Ledger(Mutex<BTreeMap<String, Arc<Mutex<Totals>>>>);

impl Ledger {
    /// Takes a name for a module. Returns false if another has had it.
    pub(super) fn claim(&self, module: &str) -> bool {
        let mut entries = self.0.lock();
        !entries.contains_key(module) && entries.insert(module.into(), Arc::default()).is_none()
    }

    pub(super) fn dead_of(&self, module: &str) -> Arc<Mutex<Totals>> {
        self.0.lock().entry(module.into()).or_default().clone()
    }

    pub fn read(&self) -> Vec<(String, Totals)> {
        let entries = self.0.lock().clone();
        entries.into_iter().map(|(module, dead)| (module, *dead.lock())).collect()
    }
}
