//! Runs jobs on a fixed number of workers. It does not know that a job is an actor.
//!
//! A worker is a index: a run queue and a weight. One thread at a time sits in it, and a job that
//! runs long gives the index to a spare thread.

mod pool;
mod sleep;
mod spares;
mod weights;
mod worker;

pub use pool::{Job, Scheduler};
pub use spares::STACK;
pub use weights::Weights;
pub use worker::WorkerContext;
