//! The tasks that wait for socket events. The host is asked once for each socket and interest, however
//! many tasks wait.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::task::Waker;

use crate::Result;
use crate::abi::{self, Local, raw};

#[derive(Clone, Copy)]
pub enum Interest {
    /// The event comes at once, after the mail that is there.
    Nothing,
    Readable,
    Writable,
    Closed,
}

static WAITS: Local<RefCell<BTreeMap<u64, Vec<Waker>>>> = Local::new(RefCell::new(BTreeMap::new()));

/// Set by the first wait, so that a module without sockets has none of this code.
static ON_EVENT: Local<Cell<fn(u64)>> = Local::new(Cell::new(drop));

fn tag(socket: u64, interest: Interest) -> u64 {
    socket << 2 | interest as u64
}

pub fn wait(socket: u64, interest: Interest, waker: &Waker) -> Result<()> {
    ON_EVENT.set(wake);
    let mut waits = WAITS.borrow_mut();
    let wakers = match waits.entry(tag(socket, interest)) {
        Entry::Occupied(asked) => asked.into_mut(),
        Entry::Vacant(new) => {
            abi::check(raw::notify(socket, interest as u32, *new.key()))?;
            new.insert(Vec::new())
        }
    };
    if !wakers.iter().any(|known| known.will_wake(waker)) {
        wakers.push(waker.clone());
    }
    Ok(())
}

/// Whether an event that was asked for has yet to come.
pub fn is_waiting(socket: u64, interest: Interest) -> bool {
    WAITS.borrow().contains_key(&tag(socket, interest))
}

fn wake(tag: u64) {
    let wakers = WAITS.borrow_mut().remove(&tag);
    wakers.into_iter().flatten().for_each(Waker::wake);
}

pub fn event(tag: u64) {
    ON_EVENT.get()(tag);
}
