//! What every typed reference can do, whatever its protocol.

use serde::Serialize;

use crate::abi::{self, raw};
use crate::{Result, Spawn, Target, Watch};

/// A reference to an actor. `#[protocol]` writes a typed one for each protocol, and [`Target`] is
/// the untyped one. References can travel in messages.
///
/// Where a protocol has a method of the same name as one here, reach this one through
/// [`target`](Self::target), or as `Reference::stop(&reference)`.
pub trait Reference: Sized {
    /// Refers to an address or a name. Nothing checks that an actor is there until it is used.
    fn at(target: impl Into<Target>) -> Self;

    /// Refers to the actor of a [durable](mod@crate::durable) module that has this key. It is there when it is used.
    fn of(module: &str, key: &str) -> Self {
        Self::at(Target::Name([module, "/", key].concat().into()))
    }

    /// The address or name that this refers to.
    fn target(&self) -> &Target;

    /// Starts an actor from a module that the manifest grants. `args` is that actor's `Args`, which it reads by the
    /// names of the fields.
    fn spawn(module: &str, args: impl Serialize) -> Spawn<Self> {
        Spawn::new(module, &args)
    }

    /// Starts to watch the actor, from this call on. A name means the actor that has it now.
    fn watch(&self) -> Watch {
        Watch::new(self.target())
    }

    /// Ends the actor at once. This, `stop` and `signal` work on the caller itself, on its children,
    /// and on those that its `kill` grant names.
    fn kill(&self) -> Result<()> {
        let (case, whom, len) = abi::lower(self.target());
        abi::batch::end();
        abi::check(raw::kill(case, whom, len))
    }

    /// Asks the actor to work through its mail, run its `stop`, and end.
    fn stop(&self) -> Result<()> {
        let (case, whom, len) = abi::lower(self.target());
        abi::check(raw::stop_actor(case, whom, len))
    }

    /// Runs the actor's `signal`, ahead of its mail.
    fn signal(&self, number: u32) -> Result<()> {
        let (case, whom, len) = abi::lower(self.target());
        abi::batch::end();
        abi::check(raw::signal_actor(case, whom, len, number))
    }
}

impl Reference for Target {
    fn at(target: impl Into<Target>) -> Self {
        target.into()
    }

    fn target(&self) -> &Target {
        self
    }
}
