//! Carrying an actor's state over to new code.

use std::cell::Cell;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::abi::{Local, raw};
use crate::state::{self, Alone};
use crate::{Actor, Error, Result, entry, executor, net};

/// An actor whose code `waspnest upgrade` can swap. Mark the `impl` with [`upgrade`](macro@crate::upgrade).
///
/// The state crosses as JSON. Fields that the new code lacks are dropped, and those that it adds need
/// `#[serde(default)]` or an `Option`. Sockets can be part of it. Tasks do not cross.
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

/// The state of the old code.
#[derive(Clone, Copy)]
pub struct Saved<'a>(&'a [u8]);

impl Saved<'_> {
    /// Reads it as a `T`, which may be an earlier form of the state. Several can be tried.
    pub fn read<T: DeserializeOwned>(self) -> Result<T> {
        let read = net::crossing::during(|| serde_json::from_slice(self.0));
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

/// The last thing in each callback, so that nothing changes the state once it is saved.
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
    let state = net::crossing::during(|| serde_json::to_vec(&*Alone::<A>::enter())).map_err(Error::failed);
    // The host says no if it has given the upgrade up meanwhile.
    _ = match state.and_then(|state| net::crossing::check_all_saved().map(|()| state)) {
        Ok(state) => raw::saved(state.as_ptr(), state.len()),
        Err(error) => raw::refuse(error.text().as_ptr(), error.text().len()),
    };
}

/// The `restore` export.
pub fn restore<A: Upgrade>(state: &[u8]) {
    entry::set_up();
    state::put(A::restore(Saved(state)).unwrap_or_else(|error| crate::fail(error)));
}

/// The `resume` export.
pub fn resume<A: Upgrade>() {
    executor::exclusive(async { Alone::<A>::enter().resume().await.unwrap_or_else(|error| crate::fail(error)) });
    entry::settle::<A>();
}
