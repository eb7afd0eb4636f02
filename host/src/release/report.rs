//! What a deploy tells the operator.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::actor::address::Address;
use crate::registry::Metadata;
use crate::runtime::Runtime;

/// A report names this many actors, and counts the rest.
const MAX_NAMED: usize = 10;

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub release: u64,
    /// What differs from the release that the asked node had.
    pub changes: Vec<String>,
    pub nodes: Vec<Outcome>,
}

/// What a release has done on one node, or would do.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    /// The node's id, in a cluster.
    pub node: Option<String>,
    /// Why the node has not taken part.
    pub absence: Option<String>,
    pub upgraded: usize,
    pub restarted: usize,
    pub started: usize,
    pub stopped: usize,
    /// The actors that still have their old code.
    pub behind: usize,
    pub warnings: Vec<String>,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(cause) = &self.absence {
            return write!(f, "not reached, and takes the release when it is back: {cause}");
        }
        let Self { upgraded, restarted, started, stopped, behind, .. } = *self;
        let counts = [
            (upgraded, "upgraded"),
            (restarted, "restarted"),
            (started, "started"),
            (stopped, "stopped"),
            (behind, "left with old code"),
        ];
        let parts: Vec<_> =
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect();
        f.write_str(&if parts.is_empty() { "no actor upgraded, started or stopped".into() } else { parts.join(", ") })
    }
}

pub fn label(runtime: &Runtime, address: Address) -> String {
    runtime.registry().read(address, Metadata::label).unwrap_or_else(|| address.to_string())
}

pub fn labels(runtime: &Runtime, actors: &[Address]) -> String {
    let named: Vec<_> = actors.iter().take(MAX_NAMED).map(|&address| label(runtime, address)).collect();
    let rest = (actors.len() > MAX_NAMED).then(|| format!(" and {} more", actors.len() - MAX_NAMED));
    named.join(", ") + &rest.unwrap_or_default()
}
