//! An actor's life: its callbacks, and how it ends itself.

use std::cell::Cell;
use std::fmt::Display;

use serde::de::DeserializeOwned;

use crate::abi::{self, Local, raw, reason};
use crate::state::Home;
use crate::{Address, Result, This, executor};

/// The state of an actor, and the callbacks of its life. Mark the `impl` with [`actor`](macro@crate::actor).
#[allow(async_fn_in_trait)]
pub trait Actor: Sized + 'static {
    /// What the actor starts with. From the CLI or a manifest, no argument reads as `()` or `None`,
    /// one as itself, and several as a tuple.
    type Args: DeserializeOwned;

    /// Makes the state. Mail waits until this ends, and an error goes to whoever spawned the actor.
    async fn init(args: Self::Args) -> Result<Self>;

    /// Runs alone, as the last thing, when the actor is stopped or calls [`exit`]. It does not run
    /// after a kill or a crash.
    async fn stop(&mut self) {}

    /// Runs for each signal, ahead of all mail and even while an exclusive handler awaits.
    async fn signal(_this: This<Self>, _number: u32) {}

    /// A handle on the state, for background tasks.
    fn this() -> This<Self> {
        This::new()
    }

    /// Where the state lives. `#[actor]` writes this.
    #[doc(hidden)]
    fn __state() -> &'static Home<Self> {
        panic!("this type is not the module's actor: its `impl Actor` lacks `#[actor]`")
    }
}

/// How far the actor has got in stopping.
#[derive(Clone, Copy, PartialEq)]
pub enum Leaving {
    No,
    /// The actor has called [`exit`].
    Wanted,
    /// The actor's `stop` has begun.
    Begun,
}

pub static LEAVING: Local<Cell<Leaving>> = Local::new(Cell::new(Leaving::No));

/// This actor's address.
pub fn me() -> Address {
    Address(raw::me())
}

/// Who sent the message that this handler serves, or that started this task. The host writes it, so
/// it cannot be forged. For the CLI, it is an address that takes no mail.
pub fn sender() -> Address {
    executor::sender()
}

/// The name of the tenant that [`sender`] belongs to, for a service that the operator has exported. The host supplies it, so
/// it cannot be forged.
///
/// It fails if the sender is the CLI or one of the operator's own actors. In the handler of a message, ask before the first
/// `await`. In that of a call, ask at any time before the reply.
pub fn sender_tenant() -> Result<String> {
    crate::abi::tenant_of(sender().0)
}

/// Ends this actor as one that has finished its work. An exclusive handler first runs to its end and
/// replies; then [`Actor::stop`] runs. Callers that still wait get an error.
///
/// A durable actor first works through the mail that it has. It only leaves memory, and keeps its state.
pub fn exit() {
    if LEAVING.get() == Leaving::No {
        LEAVING.set(Leaving::Wanted);
    }
}

/// Ends this actor at once, as a failure with this cause.
pub fn fail(cause: impl Display) -> ! {
    abi::exit(reason::FAILED, &cause.to_string())
}
