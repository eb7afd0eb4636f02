//! Runs jobs on a fixed number of workers. It does not know that a job is an actor.
//!
//! A worker is a run queue and a weight, identified by its index. One thread at a time runs a worker, and a job that
//! runs long hands the worker over to a spare thread.

mod pool;
mod queues;
mod shares;
mod sleep;
mod spares;
mod weights;
mod worker;

pub use pool::{Job, Scheduler};
pub use shares::Share;
pub use spares::STACK;
pub use weights::Weights;
pub use worker::WorkerContext;

/// The watchdog's period. A job may be set aside once it has run for a whole one.
const SLICE: u64 = 2 * crate::clock::MILLISECOND;
