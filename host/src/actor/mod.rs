//! What an actor is made of. Nothing here starts a thread, reads a clock or knows WebAssembly.

pub mod address;
pub mod budget;
pub mod calls;
pub mod directory;
pub mod endpoint;
pub mod envelope;
pub mod failure;
pub mod grants;
pub mod limits;
pub mod lineage;
pub mod mailbox;
pub mod methods;
pub mod names;
mod queue;
pub mod supervision;
pub mod table;
pub mod topics;

#[cfg(test)]
mod mailbox_tests;
