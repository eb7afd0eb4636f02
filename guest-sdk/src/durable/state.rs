//! Loads the state when the actor is activated, and saves it at the end of each turn that has changed it.

use std::cell::{Cell, RefCell};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::abi::{self, Local, format, raw};
use crate::saving::{self, Form};
use crate::state::{self, Alone};
use crate::{Actor, Error, Result, Saved, codec, entry, executor};

/// An actor whose state is stored. Mark the `impl` with [`durable`](macro@crate::durable).
///
/// `init` runs only for a key that has no state, and gets no arguments. The state is stored with the names of its fields,
/// so new code can drop a field, or add one that has `#[serde(default)]` or is an `Option`. Any other change, a rename too, needs a new
/// [`VERSION`](Self::VERSION). Fields with `#[serde(skip)]` last only while the actor is in memory.
#[allow(async_fn_in_trait)]
pub trait Durable: Actor + Serialize + DeserializeOwned {
    /// The number of this form of the state, from 1. State with a higher number is refused.
    const VERSION: u32 = 1;

    /// Makes the state from one that was stored under an earlier `VERSION`. After an error, the actor is not activated,
    /// and the stored state stays as it is. By default, every earlier version is such an error.
    fn migrate(version: u32, saved: Saved<'_>) -> Result<Self> {
        _ = (version, saved);
        Err("its `impl Durable` has no `migrate`".into())
    }

    /// Runs alone each time that the actor comes into memory, before any mail: the place to start tasks, and to fill the
    /// fields that are not stored. After an error, the actor is not activated.
    async fn activate(&mut self) -> Result<()> {
        Ok(())
    }
}

pub static IS_DURABLE: Local<Cell<bool>> = Local::new(Cell::new(false));

/// The state as the host last got it. No state is written as no bytes.
static LAST: Local<RefCell<Vec<u8>>> = Local::new(RefCell::new(Vec::new()));

/// The `activate-durable` export.
pub fn activate<A: Durable>(version: u32, stored: &[u8]) {
    const { assert!(A::VERSION > 0, "`VERSION` counts from 1") };
    entry::set_up();
    IS_DURABLE.set(true);
    let loaded = (version > 0).then(|| load::<A>(version, stored).unwrap_or_else(|error| crate::fail(error)));
    executor::exclusive(async {
        let start = async {
            let state = match loaded {
                Some(state) => state,
                None => A::init(no_arguments()?).await?,
            };
            state::put(state);
            Alone::<A>::enter().activate().await
        };
        start.await.unwrap_or_else(|error| crate::fail(error));
    });
    entry::settle::<A>();
}

fn no_arguments<T: DeserializeOwned>() -> Result<T> {
    let refusal = |_| Error::failed("a durable actor's `init` gets no arguments: make its `Args` `()` or an `Option`");
    codec::decode_args(format::JSON, b"[]").map_err(refusal)
}

fn load<A: Durable>(version: u32, stored: &[u8]) -> Result<A> {
    if version > A::VERSION {
        return Err(format!("its stored state has version {version}, and this code reads up to {}", A::VERSION).into());
    } else if version < A::VERSION {
        let refusal = |error| Error::failed(format_args!("its state of version {version} cannot be migrated: {error}"));
        return A::migrate(version, Saved::stored(stored)).map_err(refusal);
    }
    let refusal = |error| Error::failed(format_args!("its stored state cannot be read: {error}"));
    let state = saving::read(stored, Form::Current).map_err(refusal)?;
    // A hash map can write the same entries in another order than the stored one.
    LAST.replace(write(&state)?);
    Ok(state)
}

fn write(state: &impl Serialize) -> Result<Vec<u8>> {
    let bytes = Vec::with_capacity(LAST.borrow().len() + 16);
    saving::write(bytes, state).map_err(Error::failed)
}

/// The `end-turn` export.
pub fn end_turn<A: Durable>() {
    let save = |bytes: Vec<u8>| {
        if bytes != *LAST.borrow() {
            abi::check(raw::save_state(A::VERSION, bytes.as_ptr(), bytes.len()))?;
            LAST.replace(bytes);
        }
        Ok(())
    };
    if let Err(error) = write(&*Alone::<A>::enter()).and_then(save) {
        crate::fail(format_args!("its state cannot be saved: {error}"));
    }
}
