//! Sockets in the state of an actor that is upgraded. The host leaves them as they are, so what crosses is
//! an id, and the bytes that have been read and not used.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::socket::Socket;
use crate::Result;
use crate::abi::Local;

const ONLY_IN_UPGRADES: &str = "only an upgrade can write or read a socket: to send one, hand it over";

static IS_CROSSING: Local<Cell<bool>> = Local::new(Cell::new(false));

/// Counts the crossings, so that a socket can tell whether it is in this one.
static ROUND: Local<Cell<u32>> = Local::new(Cell::new(0));
static SAVED: Local<Cell<usize>> = Local::new(Cell::new(0));
pub(super) static OPEN: Local<Cell<usize>> = Local::new(Cell::new(0));

/// Handles that shared a socket in the old code do so in the new.
static RESTORED: Local<RefCell<BTreeMap<u64, Weak<Socket>>>> = Local::new(RefCell::new(BTreeMap::new()));

#[derive(Serialize, Deserialize)]
struct Crossing {
    id: u64,
    unread: Vec<u8>,
}

pub fn during<T>(cross: impl FnOnce() -> T) -> T {
    ROUND.set(ROUND.get() + 1);
    SAVED.set(0);
    IS_CROSSING.set(true);
    let result = cross();
    IS_CROSSING.set(false);
    result
}

/// The new code could not reach a socket that only a task holds.
pub fn check_all_saved() -> Result<()> {
    match OPEN.get() - SAVED.get() {
        0 => Ok(()),
        lost => Err(format!("{lost} of its sockets are not in it: keep each there, or a writer or clone of it").into()),
    }
}

pub(super) fn save<S: Serializer>(socket: &Socket, to: S) -> Result<S::Ok, S::Error> {
    if !IS_CROSSING.get() {
        return Err(ser::Error::custom(ONLY_IN_UPGRADES));
    }
    if socket.id() != 0 && socket.saved_in.replace(ROUND.get()) != ROUND.get() {
        SAVED.set(SAVED.get() + 1);
    }
    Crossing { id: socket.id(), unread: socket.unread.copy() }.serialize(to)
}

pub(super) fn restore<'de, D: Deserializer<'de>>(from: D) -> Result<Rc<Socket>, D::Error> {
    if !IS_CROSSING.get() {
        return Err(de::Error::custom(ONLY_IN_UPGRADES));
    }
    let Crossing { id, unread } = Crossing::deserialize(from)?;
    let mut restored = RESTORED.borrow_mut();
    let known = restored.entry(id).or_default();
    Ok(known.upgrade().unwrap_or_else(|| {
        let socket = Rc::new(Socket::new(id));
        socket.unread.leave(unread);
        // All that have been closed have the id zero, and share nothing.
        *known = if id == 0 { Weak::new() } else { Rc::downgrade(&socket) };
        socket
    }))
}

/// For handles whose one field is an `Rc<Socket>`.
macro_rules! crosses {
    ($($handle:ident),*) => {$(
        /// Only in an [upgrade](crate::Upgrade).
        impl serde::Serialize for $handle {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                super::crossing::save(&self.0, to)
            }
        }

        impl<'de> serde::Deserialize<'de> for $handle {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                super::crossing::restore(from).map(Self)
            }
        }
    )*};
}

pub(super) use crosses;
