//! The node as the cluster sees it: what other nodes ask of it, and what follows when a link breaks or a name is decided.
//!
//! A broken link ends all that was under way on it, as the death of the other node would. What this node sends to others is
//! in `delivery`.

mod backlog;
mod inbound;
mod spawns;

use std::sync::Arc;

use self::backlog::Backlog;
use self::spawns::SpawnQueue;
use crate::actor::envelope::Envelope;
use crate::actor::failure::{Failure, Outcome, Reason};
use crate::actor::scope;
use crate::application::Tenant;
use crate::cluster::{Frame, Handler, InFlight, Peer};
use crate::delivery::Due;
use crate::log::{Level, Speaker};
use crate::runtime::Runtime;

/// The cluster's tasks call this, and must not be held up, or the lease would run out. So what can take long is queued for
/// a thread of its own.
pub struct Remote {
    runtime: &'static Runtime,
    /// Stands for each tenant that this node does not know. It has no actors, and so reaches none.
    stranger: &'static Tenant,
    pub spawns: SpawnQueue,
    pub published: Backlog,
}

impl Remote {
    pub fn new(runtime: &'static Runtime) -> &'static Self {
        Box::leak(Box::new(Self {
            runtime,
            stranger: runtime.tenants.stranger(),
            spawns: SpawnQueue::default(),
            published: Backlog::default(),
        }))
    }

    fn deny(&self, name: &str, cause: &Failure) {
        self.runtime.services.naming.deny(self.runtime.delivery(), name, cause, self.is_singleton(name));
    }

    fn is_singleton(&self, name: &str) -> bool {
        let (tenant, name) = scope::split(name);
        self.runtime.tenants.get(tenant).is_some_and(|tenant| tenant.application().is_singleton(name))
    }
}

impl Handler for Remote {
    fn receive(&self, peer: &Arc<Peer>, tenant: &str, frame: Frame<'_>, body: &[u8]) -> Outcome {
        let tenant = self.runtime.tenants.get(tenant).unwrap_or(self.stranger);
        inbound::Link { runtime: self.runtime, peer, tenant }.receive(frame, body, &self.spawns, &self.published)
    }

    fn lose(&self, peer: &Peer, in_flight: InFlight, cause: &Failure) {
        let InFlight { calls, lanes, watches, watchers, children, dependents, .. } = in_flight;
        let (delivery, registry) = (self.runtime.delivery(), self.runtime.registry());
        for (watcher, (whom, _charge)) in watchers {
            registry.remove_watcher(whom, watcher);
        }
        for (address, child) in children {
            registry.unlink(child.parent, address);
        }
        for child in dependents {
            delivery.local.kill(child, Reason::ParentEnded.because(cause.text()));
        }
        calls.into_keys().chain(lanes.waiting()).for_each(|ticket| delivery.fail(ticket, peer.id(), cause));
        let exit = Reason::NodeDown.because(cause.text());
        for (watcher, whom) in watches {
            inbound::post_notice(self.runtime, peer, watcher.caller, Envelope::notice(whom, watcher.call, &exit));
        }
        self.published.add_gaps(self.runtime);
    }

    fn resume(&self) {
        self.published.add_gaps(self.runtime);
    }

    fn wanted(&self) -> Vec<Arc<str>> {
        self.runtime.registry().names.globals()
    }

    fn wants(&self, name: &str) -> bool {
        self.runtime.registry().names.lookup(name).is_some()
    }

    fn singletons(&self) -> Vec<String> {
        self.runtime.application().singletons().map(|(name, _)| name.into()).collect()
    }

    fn settle(&self, name: &str, outcome: Outcome) {
        match outcome {
            Ok(()) => self.runtime.services.naming.confirm(self.runtime.delivery(), name),
            Err(cause) => self.deny(name, &cause),
        }
    }

    fn isolate(&self, cause: &Failure) {
        let naming = &self.runtime.services.naming;
        for name in self.wanted() {
            if self.is_singleton(&name) || naming.is_urgent(self.runtime.delivery(), &name) {
                self.deny(&name, cause);
            }
        }
    }

    fn durable(&self) -> (Vec<String>, Option<String>) {
        (self.runtime.keys.modules(), self.runtime.keys.store_id())
    }

    fn regroup(&self) {
        if self.runtime.keys.store_id().is_some() {
            self.runtime.keys.queue.regroup();
            self.runtime.local().timers.add(0, Due::Rebalance);
        }
    }

    fn log(&self, level: Level, text: std::fmt::Arguments<'_>) {
        self.runtime.log().line(level, Speaker::Cluster, text);
    }
}
