//! What the node still takes from operators while it stops, so that nothing that it has accepted is lost.

use parking_lot::RwLock;

use crate::actor::failure::{Failure, Outcome};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Admission {
    #[default]
    All,
    /// Actors are stopping. A message might never be handled, and its sender could not tell. A caller can.
    CallsOnly,
    /// The last checkpoint is being taken, so nothing that comes now would be kept.
    Nothing,
}

/// The lock is read for as long as a message is being posted, so none gets in after a change.
#[derive(Default)]
pub struct Entrance(RwLock<Admission>);

impl Entrance {
    pub fn set(&self, admission: Admission) {
        *self.0.write() = admission;
    }

    /// Runs `post`, whose sender waits for no answer from the actor, unless the node is too far into its stop.
    pub(super) fn admit<R>(&self, post: impl FnOnce() -> Outcome<R>) -> Outcome<R> {
        let admission = self.0.read();
        if *admission == Admission::All { post() } else { Err(Failure::stopping()) }
    }

    /// Refuses a command that would wait in vain, because no actor will run again.
    pub fn check_actors_run(&self) -> Outcome {
        if *self.0.read() == Admission::Nothing { Err(Failure::stopping()) } else { Ok(()) }
    }
}
