//! Runs guests. This is the only code that names wasmtime. It reaches the rest of the node through
//! the traits of [`host`].

mod arena;
mod batch;
mod compiled;
mod difference;
mod engine;
mod fault;
pub mod host;
mod instance;
mod linker;
mod memory;
mod module;
mod nursery;
mod pages;
mod prepare;
mod snapshot;
mod wasi;

pub use engine::Sandbox;
pub use instance::Instance;
pub use module::Module;
pub use snapshot::Snapshot;
