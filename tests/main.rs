//! End-to-end tests: real guests in the real binary, driven through the CLI. They are one test
//! program, because each would link wasmtime again.

mod calls;
mod cli;
mod contract;
mod gate;
mod lifetime;
mod mailboxes;
mod manifest;
mod opening;
mod peer;
mod setup;
mod streams;
mod timers;
mod wat;
