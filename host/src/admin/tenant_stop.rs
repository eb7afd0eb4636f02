//! Runs the tenants' `stop` callbacks, for the node's stop.

use std::collections::BTreeMap;
use std::time::Duration;

use super::shutdown::wait_until;
use crate::actor::address::Address;
use crate::log::Level;
use crate::registry::Metadata;
use crate::runtime::{self, Runtime};

/// All tenants stop side by side. For half of `time`, each one's actors stop in turn, the last to be spawned first. The rest
/// are then asked together. A suspended tenant's callbacks do not run.
pub(super) fn stop_actors(runtime: &'static Runtime, time: Duration) {
    let registry = runtime.registry();
    let read = |actor: &Metadata| {
        let (tenant, has_stop) = (actor.role.tenant(), actor.role.code().has_stop() && !actor.is_durable());
        (has_stop && !tenant.is_operator() && !tenant.share.is_frozen())
            .then(|| (&*tenant.name, actor.serial, actor.address))
    };
    let mut actors: Vec<_> = registry.slots().filter_map(|slot| slot.read(read)?).collect();
    actors.sort_by_key(|&(_, serial, _)| serial);
    let mut by_tenant = BTreeMap::<_, Vec<_>>::new();
    actors.into_iter().for_each(|(tenant, _, address)| by_tenant.entry(tenant).or_default().push(address));
    // Asking an actor again does nothing.
    let ask = |&address: &Address| {
        runtime::review_restart(runtime, address);
        runtime.local().ask_to_stop(address, false);
    };
    let have_ended = |by_tenant: &mut BTreeMap<_, Vec<Address>>| {
        by_tenant.retain(|_, actors| {
            while actors.pop_if(|&mut last| !registry.is_alive(last)).is_some() {}
            actors.last().inspect(|&last| ask(last)).is_some()
        });
        by_tenant.is_empty()
    };
    wait_until(time / 2, || have_ended(&mut by_tenant));
    by_tenant.values().flatten().rev().for_each(ask);
    wait_until(time / 2, || have_ended(&mut by_tenant));
    for (tenant, actors) in by_tenant {
        let count = actors.into_iter().filter(|&address| registry.is_alive(address)).count();
        let speaker = runtime.tenants.get_or_add(tenant).speaker();
        runtime.log().line(Level::Warn, speaker, format_args!("the node's stop cuts off {count} `stop` callbacks"));
    }
}
