//! What each import does, one file for each interface of `wit/actor.wit`.

mod actors;
mod mail;
mod names;
mod system;
mod timers;

pub use timers::Timer;
