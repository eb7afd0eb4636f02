//! What each import of `wit/actor.wit` does. `sandbox/linker.rs` has checked the guest's pointers by now.
//!
//! An import here only turns the numbers of `wit/` into types, checks the grants, and calls the part that does the work.

mod actors;
mod harmless;
mod mail;
mod metrics;
mod resources;
mod sockets;
mod storage;
mod targets;
