//! A manifest's actor with a global name runs on the node that gets the name. The others stand by.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::actor::address::Target;
use crate::actor::failure::{Failure, Status};
use crate::log::{Level, Speaker};
use crate::manifest::ActorEntry;
use crate::node::Node;

const LOOK: Duration = Duration::from_millis(100);

/// One that ends or fails at once is not started more often than this by one node.
const RETRY: Duration = Duration::from_secs(1);

impl Node {
    /// Starts an actor of the manifest, unless it is a singleton that another node has.
    pub fn start_entry(self: &Arc<Self>, entry: &ActorEntry) -> anyhow::Result<()> {
        let is_elsewhere = |error: &anyhow::Error| {
            let status = error.downcast_ref().map(Failure::status);
            entry.is_singleton()
                && self.remote.is_some()
                && [Some(Status::NAME_TAKEN), Some(Status::NODE_DOWN)].contains(&status)
        };
        self.launch(entry, None).map(drop).or_else(|error| if is_elsewhere(&error) { Ok(()) } else { Err(error) })
    }

    /// From now on, starts each singleton whenever no node has it.
    pub fn stand_by(self: &Arc<Self>) -> std::io::Result<()> {
        if self.singleton_entries().is_empty() { Ok(()) } else { self.thread("singletons", Self::keep_singletons) }
    }

    pub(super) fn singleton_entries(&self) -> &[ActorEntry] {
        self.remote.as_ref().map_or(&[], |remote| &remote.singletons)
    }

    pub(in crate::node) fn is_singleton(&self, name: &str) -> bool {
        self.singleton_entries().iter().any(|entry| entry.name.as_deref() == Some(name))
    }

    fn keep_singletons(self: &Arc<Self>) {
        let mut due = vec![Instant::now(); self.singleton_entries().len()];
        while !self.is_stop_requested() {
            for (entry, due) in self.singleton_entries().iter().zip(&mut due) {
                let name = entry.name.as_deref().unwrap_or_default();
                if Instant::now() >= *due
                    && self.names.lookup(name).is_none()
                    && matches!(self.route(Target::Name(name)), Ok(None))
                {
                    if let Err(error) = self.start_entry(entry) {
                        self.log.line(Level::Error, Speaker::Cluster, format_args!("{error:#}"));
                    }
                    *due = Instant::now() + RETRY;
                }
            }
            std::thread::sleep(LOOK);
        }
    }
}
