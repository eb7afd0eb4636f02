//! The run token: the right to run an actor, together with all of the actor that only its runner may touch.
//!
//! There is one token for each actor. While the actor is idle, its token lies in its mailbox. Otherwise it is in a run
//! queue, or with the thread that runs, hibernates or saves the actor. So no two threads ever run one actor.

use std::sync::mpsc::Sender;

use super::context::Context;
use super::durable;
use crate::actor::address::Address;
use crate::actor::failure::Exit;
use crate::application::Tenant;
use crate::registry::State;
use crate::sandbox::{Instance, Snapshot};

pub enum RunToken {
    Awake(Box<Instance<Context>>),
    Asleep(Box<Sleeper>),
}

/// An actor without an instance.
pub struct Sleeper {
    pub(super) context: Context,
    pub(super) why: NoInstance,
}

pub(super) enum NoInstance {
    /// The actor gets its first instance with its `init`. A durable actor also has none while it ends.
    Unborn,
    Hibernated(Snapshot),
    /// The actor is the host's own code. Its turns are taken by the thread at the other end of this channel.
    Native(Sender<RunToken>),
}

/// An actor that has ended, and is yet to be reaped.
pub(super) type DeadActor = Box<(Context, Exit)>;

impl RunToken {
    pub(super) fn asleep(context: Context, why: NoInstance) -> Self {
        if let NoInstance::Hibernated(snapshot) = &why {
            context.meters().memory.set(snapshot.bytes() as u64);
            if context.lifecycle.is_steady() {
                context.meters().show(State::Hibernated);
            }
            context.runtime.awake.count_hibernated(1);
        }
        Self::Asleep(Box::new(Sleeper { context, why }))
    }

    #[inline(always)]
    pub(super) fn context(&mut self) -> &mut Context {
        match self {
            Self::Awake(instance) => instance.host(),
            Self::Asleep(sleeper) => &mut sleeper.context,
        }
    }

    pub fn address(&mut self) -> Address {
        self.context().address()
    }

    pub fn tenant(&mut self) -> &'static Tenant {
        self.context().owner.role.tenant()
    }

    pub fn is_durable(&mut self) -> bool {
        self.context().durable.is_some()
    }

    pub fn has_stop(&mut self) -> bool {
        self.context().owner.role.code().has_stop()
    }

    /// Whether the actor owes no answer, and is not in the middle of a handler.
    pub fn is_at_rest(&mut self) -> bool {
        let context = self.context();
        let is_stored = context.durable.as_ref().is_none_or(|activation| activation.is_at_rest());
        context.resources.requests.is_empty() && !context.lifecycle.is_holding() && is_stored
    }

    /// Whether a checkpoint can reach all of the actor's state.
    pub fn can_be_saved(&mut self) -> bool {
        match self {
            Self::Awake(instance) => instance.live().is_some(),
            Self::Asleep(_) => true,
        }
    }

    /// Hands back a token that was held outside a turn. The actor runs if it has work.
    pub(super) fn park(mut self) {
        let context = self.context();
        let holds_mail =
            if context.durable.is_some() { !durable::takes_mail(context) } else { context.lifecycle.holds_mail() };
        let (runtime, address) = (context.runtime, context.address());
        runtime.local().park(address, self, holds_mail);
    }

    /// Gives the actor an instance, unless it has one.
    #[inline]
    pub(super) fn wake(self) -> Result<Box<Instance<Context>>, DeadActor> {
        match self {
            Self::Awake(instance) => Ok(instance),
            Self::Asleep(sleeper) => sleeper.instantiate(),
        }
    }

    /// Drops the actor's instance or snapshot.
    #[cold]
    #[inline(never)]
    pub(super) fn end(self, exit: Exit) -> DeadActor {
        match self {
            Self::Awake(instance) => Box::new((instance.into_host(), exit)),
            Self::Asleep(sleeper) => Box::new((sleeper.into_parts().0, exit)),
        }
    }
}

impl Sleeper {
    /// The actor counts as hibernated only for as long as it is a sleeper.
    fn into_parts(self) -> (Context, Option<Snapshot>) {
        let NoInstance::Hibernated(snapshot) = self.why else { return (self.context, None) };
        self.context.runtime.awake.count_hibernated(-1);
        (self.context, Some(snapshot))
    }

    #[cold]
    fn instantiate(self) -> Result<Box<Instance<Context>>, DeadActor> {
        let (context, snapshot) = self.into_parts();
        let code = context.owner.role.code().clone();
        let Some(snapshot) = snapshot else { return Instance::new(&code, context) };
        context.show_phase();
        Instance::restore(&code, context, snapshot)
    }
}
