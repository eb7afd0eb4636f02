//! The rules of durable actors, apart from instances and mailboxes. `docs/durable.md` states them for users.
//!
//! Each active actor has a [`Journal`] of its changes, an [`Agenda`] of its stored work, and an [`Intake`] of what it
//! handles next. It has at most one [`Job`] with the store at a time, and the turns that end meanwhile share the next. One
//! thread, the [`Writer`], takes all jobs that wait, and commits them with one sync.
//!
//! `runtime/durable` joins these to the guest.

mod agenda;
mod intake;
mod journal;
mod map;
mod queue;
mod sweep;
mod writer;

pub use self::agenda::{Agenda, Opener};
pub use self::intake::{Intake, Item};
pub use self::journal::Journal;
pub use self::map::{Scan, check_range};
pub use self::queue::{Done, Handle, Job, Queue};
pub use self::writer::Writer;
use crate::actor::address::Address;
use crate::actor::key::Key;
use crate::clock;
use crate::log::Level;
use crate::store::WallTime;

/// What the writer needs from its node. No method may block.
pub trait Node {
    /// Has an actor look at its [`Handle`].
    fn wake(&self, actor: Address);
    /// Tells an actor that it has stored work, on whichever node has its key. This activates it.
    fn nudge(&self, key: &Key);
    /// The durable modules that the node has now.
    fn modules(&self) -> Vec<String>;
    /// Whether the key is this node's to serve.
    fn owns(&self, key: &Key) -> bool;
    /// Whether more of a module's actors can be activated just now for their stored work.
    fn has_room(&self, module: &str) -> bool;
    /// A line about a key goes to the log of its tenant.
    fn log(&self, level: Level, about: Option<&Key>, text: std::fmt::Arguments<'_>);
}

pub fn wall_time() -> WallTime {
    (clock::wall_time() / clock::MILLISECOND) as WallTime
}

/// Rounds up, so that nothing comes early.
pub fn millis(nanos: u64) -> i64 {
    nanos.div_ceil(clock::MILLISECOND) as i64
}
