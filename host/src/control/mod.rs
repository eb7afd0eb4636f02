//! The control socket, over which the CLI reaches a node.
//!
//! A connection carries one exchange. The node greets with a line. The client sends a [`Request`] as a
//! line of JSON, and then a body up to the end of its input. The node sends a [`Verdict`] the same way.

pub mod client;
mod commands;
pub mod server;
pub mod socket;
mod store;
pub mod trace;

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::store::StoreRequest;
use crate::admin::Filter;
use crate::release::{Options, Origin};

/// The node's first line. Change it whenever an old client would misread a new node.
const GREETING: &str = "waspnest control 1\n";

/// The most bytes in a request with its body, unless that is a package.
pub const REQUEST_BYTES: u64 = 32 << 20;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Send {
        target: String,
        format: u32,
    },
    /// The answer's body is the reply.
    Call {
        target: String,
        format: u32,
        timeout: Option<Duration>,
    },
    /// The body is the arguments in JSON, and the answer's is the address.
    Spawn {
        module: String,
        file: Option<PathBuf>,
        name: Option<String>,
    },
    /// Like `Spawn`, but on the node that the address `node` belongs to.
    SpawnAt {
        node: String,
        module: String,
        name: Option<String>,
    },
    /// The answer's body is the members of the cluster, in JSON.
    Nodes,
    /// The answer's body is a line of JSON for each actor, and then an empty line.
    Ps,
    /// Like `Ps`. After the empty line comes a line for each node whose actors are missing.
    Actors {
        filter: Filter,
        is_of_cluster: bool,
    },
    /// The answer's body is the last crashes, in JSON.
    Crashes,
    Stats,
    /// The answer's body is the module's description of its methods.
    Describe {
        target: String,
    },
    /// The answer's body is a line of JSON for each envelope, and an empty line when the actor ends.
    Trace {
        target: String,
    },
    /// The answer's body is a line of JSON each second.
    Top,
    /// The answer's body says what was saved, in JSON.
    Checkpoint {
        file: PathBuf,
        timeout: Duration,
    },
    /// The answer's body says how many actors were upgraded.
    Upgrade {
        target: String,
        module: String,
        file: Option<PathBuf>,
        all: bool,
        timeout: Duration,
    },
    /// The body is a package, and the answer's is a report in JSON.
    Deploy {
        /// What errors call the manifest.
        label: String,
        origin: Option<Origin>,
        options: Options,
    },
    /// The answer's body is a report in JSON.
    Rollback {
        release: Option<u64>,
        options: Options,
    },
    /// The answer's body is the recent releases, in JSON.
    Releases,
    /// The answer's body is a line for each thing that has moved or stayed.
    Drain {
        timeout: Duration,
    },
    /// The answer's body is the state in JSON, or as the guest has written it.
    State {
        target: String,
        is_raw: bool,
        timeout: Duration,
    },
    Store(StoreRequest),
    Kill {
        target: String,
    },
    Signal {
        target: String,
        number: u32,
    },
    /// Another request, on a tenant's behalf.
    ForTenant {
        tenant: String,
        request: Box<Request>,
    },
    /// The answer's body is a line for each warning. This and the next two are only for a tenant.
    Suspend {
        is_suspended: bool,
    },
    Remove {
        deletes_data: bool,
    },
    /// The answer's body is the lines of the tenant's log, and an empty line unless it follows them.
    Log {
        follows: bool,
    },
    /// The answer's body ends when the node does. If the stop failed, the body is the cause.
    Stop,
}

impl Request {
    /// Returns the tenant that this is for, if any, and what is asked for it.
    fn split(self) -> (Option<String>, Self) {
        match self {
            Self::ForTenant { tenant, request } => (Some(tenant), *request),
            own => (None, own),
        }
    }

    fn is_for_whole_node(&self) -> bool {
        use Request::*;
        matches!(
            self,
            Nodes | Checkpoint { .. } | Drain { .. } | Stop | Store(StoreRequest::Backup { .. }) | ForTenant { .. }
        )
    }

    /// Whether a suspended tenant could not answer it.
    fn needs_tenant_to_run(&self) -> bool {
        use Request::*;
        matches!(self, Send { .. } | Call { .. } | Spawn { .. } | SpawnAt { .. } | Signal { .. } | Upgrade { .. })
    }

    fn needs_actors_to_run(&self) -> bool {
        use Request::*;
        matches!(
            self,
            Call { .. }
                | Spawn { .. }
                | SpawnAt { .. }
                | Upgrade { .. }
                | Deploy { .. }
                | Rollback { .. }
                | Drain { .. }
                | Kill { .. }
                | Checkpoint { .. }
                | State { .. }
        )
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    /// Success, with the length of the body if that is known.
    Done(Option<u64>),
    Failed(String),
}
