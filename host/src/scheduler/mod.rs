//! Runs jobs on a fixed number of workers. It does not know that a job is an actor.
//!
//! A worker is a place: a run queue and a weight. One thread at a time sits in it, and a job that
//! runs long gives the place to a spare thread.

mod pool;
mod seat;
mod sleep;
mod spares;
mod weights;

pub use pool::{Job, Scheduler};
pub use seat::Seat;
pub use spares::STACK;
pub use weights::Weights;
