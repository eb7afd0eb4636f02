//! What a service knows of the tenants that send to it: whose each sender is, and how many requests each tenant has open.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use crate::actor::address::Address;

#[derive(Default)]
pub(super) struct Visitors {
    /// The sender of the latest stamped envelope, and its tenant.
    latest: Option<(Address, Arc<str>)>,
    /// The tenant of each caller that waits for an answer, and the number of its requests.
    callers: HashMap<Address, (Arc<str>, usize)>,
    open_by_tenant: HashMap<Arc<str>, usize>,
}

impl Visitors {
    pub fn note_sender(&mut self, sender: Address, tenant: &Arc<str>) {
        self.latest = Some((sender, tenant.clone()));
    }

    pub fn tenant_of(&self, sender: Address) -> Option<&Arc<str>> {
        let latest = self.latest.as_ref().filter(|(latest, _)| *latest == sender).map(|(_, tenant)| tenant);
        latest.or_else(|| self.callers.get(&sender).map(|(tenant, _)| tenant))
    }

    pub fn open_requests(&self, tenant: &str) -> usize {
        self.open_by_tenant.get(tenant).copied().unwrap_or_default()
    }

    pub fn add_request(&mut self, caller: Address, tenant: &Arc<str>) {
        self.callers.entry(caller).or_insert_with(|| (tenant.clone(), 0)).1 += 1;
        *self.open_by_tenant.entry(tenant.clone()).or_default() += 1;
    }

    /// The caller need not be a tenant's.
    #[cold]
    pub fn remove_request(&mut self, caller: Address) {
        let Entry::Occupied(mut entry) = self.callers.entry(caller) else { return };
        let (tenant, count) = entry.get_mut();
        self.open_by_tenant.entry(tenant.clone()).and_modify(|open| *open -= 1);
        *count -= 1;
        if *count == 0 {
            entry.remove();
        }
    }
}
