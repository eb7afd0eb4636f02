//! waspnest: a host for WebAssembly-sandboxed actors. A [`Node`] runs one inside your program, and
//! `docs/architecture.md` is the map of the source.
//!
//! Imports point one way: `cli`, `control`, `node`, then `scheduler`, `sandbox`, `net`, `timer` and `cluster`,
//! and last `actor`.

mod actor;
mod cache;
mod checkpoint;
#[doc(hidden)]
pub mod cli;
mod clock;
mod cluster;
mod control;
mod library;
mod log;
mod manifest;
mod native;
mod net;
mod node;
mod sandbox;
mod scheduler;
mod sync;
mod system;
mod timer;

pub use library::{Builder, Error, Node};
pub use native::Native;
