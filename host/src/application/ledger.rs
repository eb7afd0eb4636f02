//! The meters of each module. They outlast its actors and its versions, so that its counters in the metrics never go down.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::histogram::Histogram;
use crate::series::Series;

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

#[derive(Default)]
pub struct ModuleMeters {
    /// CPU time and message counts of the module's dead actors.
    pub dead: Mutex<Totals>,
    pub mailbox_wait: Histogram,
    pub handler_time: Histogram,
    /// What the module's actors count and gauge themselves.
    pub series: Series,
}

/// It has an entry for each qualified name that a module of this node has ever had.
#[derive(Default)]
pub struct Ledger(Mutex<BTreeMap<String, Arc<ModuleMeters>>>);

impl Ledger {
    /// Takes a name for a module. Returns false if another has had it.
    pub(super) fn claim(&self, module: &str) -> bool {
        let mut entries = self.0.lock();
        !entries.contains_key(module) && entries.insert(module.into(), Arc::default()).is_none()
    }

    pub(super) fn meters_of(&self, module: &str) -> Arc<ModuleMeters> {
        self.0.lock().entry(module.into()).or_default().clone()
    }

    pub fn read(&self) -> BTreeMap<String, Arc<ModuleMeters>> {
        self.0.lock().clone()
    }
}
