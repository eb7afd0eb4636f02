//! waspnest: a host for WebAssembly-sandboxed actors. `docs/architecture.md` is the map.
//!
//! Imports point one way: `cli`, `control`, `node`, then `scheduler`, `sandbox`, `net` and `timer`, and last
//! `actor`.

mod actor;
mod cache;
#[doc(hidden)]
pub mod cli;
mod clock;
mod control;
mod log;
mod manifest;
mod net;
mod node;
mod sandbox;
mod scheduler;
mod sync;
mod timer;
