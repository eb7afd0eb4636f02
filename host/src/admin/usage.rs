//! What each tenant uses of the node.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::exposition::seconds;
use super::state::open_store;
use crate::actor::scope;
use crate::application::{Standing, Tenant};
use crate::clock::SECOND;
use crate::runtime::Runtime;
use crate::store::{self, Store};

const MEASURE_PAUSE: Duration = Duration::from_secs(1);

/// Measuring takes at most one part in this many of the time.
const MEASURE_PARTS: u32 = 10;

/// Other nodes write too, and records expire, so even a tenant that has not written here is measured this often.
const MAX_AGE: u64 = 30 * SECOND;

#[derive(Clone, Serialize, Deserialize)]
pub struct Usage {
    pub state: Standing,
    pub share: usize,
    pub actors: usize,
    pub cpu_seconds: f64,
    pub memory_bytes: usize,
    pub messages: u64,
    pub sockets: usize,
    /// These two are for the whole store, and the others for this node.
    pub stored_bytes: usize,
    pub stored_rows: usize,
}

impl Usage {
    pub(super) fn of(tenant: &Tenant, messages: u64) -> Self {
        let store::Usage { rows, bytes } = tenant.store.measured();
        Self {
            state: tenant.standing(),
            share: tenant.terms().share.0,
            actors: tenant.budgets.actors(),
            cpu_seconds: seconds(tenant.share.used()),
            memory_bytes: tenant.budgets.memory.used(),
            messages,
            sockets: tenant.budgets.sockets.used(),
            stored_bytes: bytes,
            stored_rows: rows,
        }
    }
}

/// The tenants that the operator's manifest has.
pub(super) fn present(runtime: &Runtime) -> Vec<&'static Tenant> {
    runtime.tenants.all().into_iter().filter(|tenant| tenant.standing() != Standing::Absent).collect()
}

pub fn usage(runtime: &Runtime) -> BTreeMap<String, Usage> {
    let mut all: BTreeMap<_, _> =
        present(runtime).into_iter().map(|tenant| (tenant.name.to_string(), Usage::of(tenant, 0))).collect();
    if all.is_empty() {
        return all;
    }
    let mut add = |tenant: &str, messages| all.get_mut(tenant).into_iter().for_each(|usage| usage.messages += messages);
    runtime
        .catalog
        .ledger
        .read()
        .iter()
        .for_each(|(module, meters)| add(scope::tenant(module), meters.dead.lock().messages));
    for slot in runtime.registry().slots() {
        slot.read(|actor| add(&actor.role.tenant().name, slot.meters.messages.get()));
    }
    all
}

/// The loop of the thread that measures the tenants' parts of the store. The writer reports a store that fails.
pub fn keep_measuring(runtime: &Runtime) {
    let mut store = None;
    while !runtime.stop.is_requested() {
        let began = Instant::now();
        store = store.or_else(|| open_store(runtime).ok());
        store.as_mut().map(|store| measure(runtime, store));
        std::thread::sleep(MEASURE_PAUSE.max(began.elapsed() * MEASURE_PARTS));
    }
}

fn measure(runtime: &Runtime, store: &mut Store) -> Result<()> {
    // A module that has left a tenant's manifest still has its rows.
    let mut modules = None;
    for tenant in present(runtime) {
        tenant.store.measure(MAX_AGE, || {
            let known = match &mut modules {
                Some(known) => known,
                None => modules.insert(BTreeSet::from_iter([store::modules(store)?, runtime.keys.modules()].concat())),
            };
            store::measure(store, known.iter().filter(|module| scope::tenant(module) == &*tenant.name))
        })?;
    }
    Ok(())
}
