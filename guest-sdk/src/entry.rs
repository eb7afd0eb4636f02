//! What each export does: it starts or wakes a task, and then runs all that are ready.

use crate::abi::{self, kind, reason};
use crate::actor::{LEAVING, Leaving};
use crate::operation::{self, Answer, YIELD_TAG};
use crate::request::Request;
use crate::state::{self, Alone};
use crate::{Actor, Address, Error, codec, executor, net};

/// What `#[actor]` knows about a module.
pub trait Module: 'static {
    /// Its state.
    type Actor: Actor;
    /// For each protocol, its methods' names.
    const NAMES: &'static [&'static str];
    /// For each protocol, its lines of the `waspnest.methods` section.
    const DESCRIPTIONS: &'static [&'static str];

    /// Starts the request's handler, if there is one.
    fn dispatch(request: &Request<'_>) -> bool;
}

/// The `init` export.
pub fn init<M: Module>(format: u32, args: &[u8]) {
    std::panic::set_hook(Box::new(|panic| {
        let text = panic.payload_as_str().unwrap_or("no message");
        match panic.location() {
            Some(place) => abi::exit(reason::PANICKED, &format!("{text} ({place})")),
            None => abi::exit(reason::PANICKED, text),
        }
    }));
    abi::set_inbox();
    let args = codec::decode_args(format, args).unwrap_or_else(|error| {
        crate::fail(format_args!(
            "wrong arguments: {error} (they are {})",
            std::any::type_name::<<M::Actor as Actor>::Args>()
        ))
    });
    executor::exclusive(async {
        match M::Actor::init(args).await {
            Ok(actor) => state::put(Box::new(actor)),
            Err(error) => crate::fail(error),
        }
    });
    settle::<M>();
}

/// The `handle` export.
#[inline(always)]
pub fn handle<M: Module>(kind: u32, source: u64, id: u64, format: u32, body: &[u8]) {
    let source = Address(source);
    match kind {
        kind::MESSAGE | kind::REQUEST => {
            executor::set_sender(source);
            if let Some(request) = Request::read((kind == kind::REQUEST).then_some(id), format, body)
                && !M::dispatch(&request)
            {
                request.refuse_unknown(M::NAMES);
            }
        }
        kind::TIMER if id == YIELD_TAG => executor::resume(),
        kind::REPLY | kind::TIMER | kind::NOTICE => {
            operation::complete(id, Ok(Answer { source, format, body: abi::to_vec(body) }))
        }
        kind::FAILURE => operation::complete(id, Err(Error::from_host(format, String::from_utf8_lossy(body).into()))),
        kind::SOCKET => net::waits::event(id),
        _ => {}
    }
    settle::<M>();
}

/// The `stop` export. The host ends the actor once this exclusive task has released its mail.
pub fn stop<M: Module>() {
    LEAVING.set(Leaving::Begun);
    executor::exclusive(async { Alone::<M::Actor>::enter().stop().await });
    executor::run();
}

/// The `signal` export.
pub fn signal<M: Module>(number: u32) {
    executor::interleaved(M::Actor::signal(M::Actor::this(), number));
    settle::<M>();
}

#[inline(always)]
fn settle<M: Module>() {
    executor::run();
    if LEAVING.get() == Leaving::Wanted && !executor::has_exclusive() {
        leave::<M>();
    }
}

#[cold]
fn leave<M: Module>() {
    LEAVING.set(Leaving::Begun);
    executor::exclusive(async {
        Alone::<M::Actor>::enter().stop().await;
        abi::exit(reason::EXITED, "");
    });
    executor::run();
}
