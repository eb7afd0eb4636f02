//! What an operator can ask of a node, through the CLI or the library. All of it runs on the asking thread, which is never a
//! worker and may block.

mod backlog;
mod checkpointer;
mod drain;
mod exposition;
mod inspect;
mod listing;
mod metrics;
mod operator;
mod ranking;
mod restore;
mod shared_records;
mod shutdown;
mod singletons;
mod state;
mod task_operator;
mod tenant_stop;
mod upgrade;
mod usage;

pub use checkpointer::{Checkpointer, Saved};
pub use drain::drain;
pub use inspect::{ActorReport, NodeReport, Stats, nodes, stats};
pub use listing::{Filter, Listing, serve_listings};
pub use metrics::Metrics;
pub use operator::Operator;
pub use ranking::{ActorLoad, Ranking, TenantLoad, TopView};
pub use restore::restore;
pub use shutdown::{Stopped, end_all, shut_down, wait_until};
pub use singletons::{CannotResume, Standby, holder_here, start_entry};
pub use state::{open_store, state};
pub use upgrade::{check_can_cross, upgrade};
pub use usage::{Usage, keep_measuring, usage};
