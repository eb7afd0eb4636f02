//! An actor of the manifest with a global name runs on the node that gets the name. The other nodes stand by.

use std::time::{Duration, Instant};

use super::operator::Operator;
use crate::actor::address::Target;
use crate::actor::failure::{Failure, Status};
use crate::log::{Level, Speaker};
use crate::manifest::ActorEntry;
use crate::runtime::Runtime;

const POLL: Duration = Duration::from_millis(100);

/// A singleton that ends or fails at once is not started more often than this by one node.
const RETRY: Duration = Duration::from_secs(1);

/// Starts an actor of the manifest, unless it is a singleton that this node cannot have just now.
pub fn start_entry(runtime: &'static Runtime, entry: &ActorEntry) -> anyhow::Result<()> {
    let is_singleton = entry.name.as_ref().is_some_and(|name| runtime.application().is_singleton(name));
    let is_elsewhere = |error: &anyhow::Error| {
        is_singleton
            && matches!(error.downcast_ref().map(Failure::status), Some(Status::NAME_TAKEN | Status::NODE_DOWN))
    };
    Operator(runtime)
        .launch(entry, None)
        .map(drop)
        .or_else(|error| if is_elsewhere(&error) { Ok(()) } else { Err(error) })
}

/// Starts each singleton whenever no node has it, until the node is asked to stop.
pub fn keep_singletons(runtime: &'static Runtime) {
    let singletons = runtime.application().singletons().to_vec();
    let mut due = vec![Instant::now(); singletons.len()];
    while !runtime.stop.is_requested() {
        for (entry, due) in singletons.iter().zip(&mut due) {
            if Instant::now() >= *due && is_free(runtime, entry.name.as_deref().unwrap_or_default()) {
                if let Err(error) = start_entry(runtime, entry) {
                    runtime.log().line(Level::Error, Speaker::Cluster, format_args!("{error:#}"));
                }
                *due = Instant::now() + RETRY;
            }
        }
        std::thread::sleep(POLL);
    }
}

/// Whether no node has a name, and no actor here has asked for it.
fn is_free(runtime: &Runtime, name: &str) -> bool {
    runtime.registry().names.lookup(name).is_none()
        && runtime.delivery().locate(Target::Name(name)).is_err_and(|failure| failure.status() == Status::NO_SUCH_ACTOR)
}
