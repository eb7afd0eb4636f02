//! What each import does, one file for each interface of `wit/actor.wit`.

mod actors;
mod cluster;
mod files;
mod mail;
mod names;
mod sockets;
mod system;
mod timers;
mod topics;
mod watches;

pub use files::Reads;
pub use sockets::Held;
pub use timers::Timer;
pub use watches::Watch;
