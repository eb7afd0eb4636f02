//! What an operator can ask of a node, through the CLI or the library. All of it runs on the asking thread, which is never a
//! worker and may block.

mod checkpointer;
mod inspect;
mod metrics;
mod operator;
mod ranking;
mod restore;
mod rollout;
mod shutdown;
mod singletons;
mod state;
mod task_operator;

pub use checkpointer::{Checkpointer, Saved};
pub use inspect::{ActorReport, NodeReport, actors, nodes, stats};
pub use metrics::Metrics;
pub use operator::Operator;
pub use ranking::{ActorLoad, Ranking, TopView};
pub use restore::restore;
pub use rollout::{Code, Upgraded, reload, upgrade};
pub use shutdown::{Stopped, end_all, shut_down};
pub use singletons::{keep_singletons, start_entry};
pub use state::{open_store, state};
