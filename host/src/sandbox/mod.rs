//! Runs guests. This is the only code that names wasmtime. It reaches the rest of the node through
//! the traits of [`host`].

mod arena;
mod compiled;
mod engine;
mod fault;
pub mod host;
mod instance;
mod linker;
mod memory;
mod module;
mod prepare;

pub use engine::Sandbox;
pub use instance::Instance;
pub use module::Module;
