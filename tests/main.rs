//! End-to-end tests: real guests in the real binary, driven through the CLI. They are one test
//! program, because each would link wasmtime again.

mod batches;
mod batteries;
mod calls;
mod checkpoints;
mod cli;
mod cluster;
mod contract;
mod embedding;
mod faults;
mod files;
mod gate;
mod grants;
mod hibernation;
mod hostile;
mod languages;
mod lifetime;
mod limits;
mod mailboxes;
mod manifest;
mod observing;
mod opening;
mod peer;
mod preemption;
mod project;
mod setup;
mod simulation;
mod stopping;
mod streams;
mod supervision;
mod timers;
mod topics;
mod upgrading;
mod wat;
mod watching;
