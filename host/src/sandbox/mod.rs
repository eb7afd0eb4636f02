//! Runs guests. This is the only code that names wasmtime. It reaches the rest of the node through the traits of
//! [`host`].
//!
//! A file becomes a [`Module`] by way of `loader`, `compiler` and `prepare`. An [`Instance`] is one running copy of a
//! module, and a [`Snapshot`] is what remains of an instance while its actor hibernates.

mod arena;
mod batch;
mod blob;
mod cache;
mod checks;
mod compiler;
mod difference;
mod engine;
mod fault;
mod globals;
mod guest;
pub mod host;
mod instance;
mod linker;
mod loader;
mod memory;
mod module;
mod pages;
mod prefault;
mod prepare;
mod snapshot;
mod ticks;
mod wasi;

pub use arena::limit_heap_reservations;
pub use compiler::CompileLimits;
pub use instance::Instance;
pub use loader::{Sandbox, Source};
pub use module::Module;
pub use snapshot::{Snapshot, SnapshotImage};
