//! Carrying an actor's state over to new code.
//!
//! The saved bytes start with a version byte. The old and new code may have different SDKs, so a later SDK must read
//! every version. In version 1, the ids of the sockets follow in postcard, and then the state in the first [`Form`]. In
//! version 2, the state comes first, so that it need not be copied, and a list of the ids follows in the same form.

use std::cell::Cell;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::abi::{Local, raw};
use crate::saving::{self, Form};
use crate::state::{self, Alone};
use crate::{Actor, Error, Result, entry, executor, net};

/// An actor whose code `waspnest upgrade` can swap. Mark the `impl` with [`upgrade`](macro@crate::upgrade).
///
/// The state is saved with the names of its fields. Fields that the new code lacks are dropped, and fields that it adds
/// need `#[serde(default)]` or an `Option`. The state can hold sockets. Tasks do not survive an upgrade.
#[allow(async_fn_in_trait)]
pub trait Upgrade: Actor + Serialize + DeserializeOwned {
    /// Makes the state from what the old code saved. It cannot send, call or use sockets. If it fails, the
    /// old code goes on.
    fn restore(saved: Saved<'_>) -> Result<Self> {
        saved.read()
    }

    /// Runs alone, once the old code is gone, and before any mail: the place to start tasks again. An error
    /// ends the actor.
    async fn resume(&mut self) -> Result<()> {
        Ok(())
    }
}

const VERSION: u8 = 2;

/// The ids of the old code's sockets, kept until `resume`.
static SOCKETS: Local<Cell<Vec<u64>>> = Local::new(Cell::new(Vec::new()));

/// The state of the old code.
#[derive(Clone, Copy)]
pub struct Saved<'a>(&'a [u8], Form);

impl<'a> Saved<'a> {
    pub(crate) fn stored(state: &'a [u8]) -> Self {
        Self(state, Form::Current)
    }

    /// Reads the saved state as a `T`, which may be an earlier form of the state. Several types can be tried in turn.
    pub fn read<T: DeserializeOwned>(self) -> Result<T> {
        let read = net::crossing::during(|| saving::read(self.0, self.1)).0;
        read.map_err(|error| Error::failed(format_args!("cannot read the state: {error}")))
    }
}

type Attempt = fn();

/// Set from `save` until the handlers have ended.
static PENDING: Local<Cell<Option<Attempt>>> = Local::new(Cell::new(None));

/// The `save` export.
pub fn save<A: Upgrade>() {
    PENDING.set(Some(try_to_save::<A>));
    entry::settle::<A>();
}

/// Saves the state if an upgrade waits for it. This runs last in each callback, so nothing changes the state
/// afterwards.
#[inline(always)]
pub fn save_if_wanted() {
    if let Some(try_to_save) = PENDING.get() {
        try_to_save();
    }
}

fn try_to_save<A: Upgrade>() {
    if executor::has_handlers() {
        return;
    }
    PENDING.set(None);
    let (state, sockets) = net::crossing::during(|| saving::write(vec![VERSION], &*Alone::<A>::enter()));
    let whole = state.map_err(Error::failed).and_then(|state| {
        net::crossing::check_all_saved(&sockets)?;
        saving::write(state, &sockets).map_err(Error::failed)
    });
    // The host returns an error if it has cancelled the upgrade meanwhile.
    _ = match whole {
        Ok(state) => raw::saved(state.as_ptr(), state.len()),
        Err(error) => raw::refuse(error.text().as_ptr(), error.text().len()),
    };
}

/// The `verify-state` export.
pub fn verify<A: Upgrade>(saved: &[u8]) {
    entry::set_up();
    let Some((_, Saved(state, _))) = unpack(saved) else { return };
    if net::crossing::during(|| saving::changes_when_read::<A>(state)).0 {
        crate::fail(
            "a part of it would be read as another value: look for an `untagged` enum in which an earlier variant fits, \
             a flattened `Option`, or a field that is not read back as it is written",
        );
    }
}

/// The `restore` export.
pub fn restore<A: Upgrade>(saved: &[u8]) {
    entry::set_up();
    let Some((sockets, saved)) = unpack(saved) else { crate::fail("the state is not in a form that this SDK knows") };
    SOCKETS.set(sockets);
    state::put(A::restore(saved).unwrap_or_else(|error| crate::fail(error)));
}

/// Returns the ids of the sockets, and the state.
fn unpack(saved: &[u8]) -> Option<(Vec<u64>, Saved<'_>)> {
    match saved {
        [1, rest @ ..] => crate::compact::read(rest).ok().map(|(sockets, state)| (sockets, Saved(state, Form::First))),
        [VERSION, rest @ ..] => {
            let (state, sockets) = saving::split_first_value(rest)?;
            Some((saving::read(sockets, Form::Current).ok()?, Saved(state, Form::Current)))
        }
        _ => None,
    }
}

/// The `resume` export.
pub fn resume<A: Upgrade>() {
    net::crossing::close_the_rest(SOCKETS.take());
    executor::exclusive(async { Alone::<A>::enter().resume().await.unwrap_or_else(|error| crate::fail(error)) });
    entry::settle::<A>();
}
