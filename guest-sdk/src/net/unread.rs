//! A stream's bytes that have been read and not used. The stream lends them out as a slice, so it cannot
//! keep them in a cell, and yet an upgrade must find them from any handle on the socket.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

/// The socket's view of its stream's buffer.
#[derive(Default)]
pub struct Unread {
    shown: RefCell<Weak<Vec<u8>>>,
    /// How many bytes of the buffer have been consumed.
    pub taken: Cell<usize>,
    /// The bytes restored by an upgrade, until a stream takes them.
    left: RefCell<Option<Vec<u8>>>,
}

impl Unread {
    /// Changes the stream's buffer.
    pub fn edit<T>(&self, buffer: &mut Rc<Vec<u8>>, edit: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        self.shown.take();
        let result = edit(Rc::make_mut(buffer));
        self.shown.replace(Rc::downgrade(buffer));
        result
    }

    /// Copies the unconsumed bytes. Returns `None` once the stream has been dropped.
    pub fn copy(&self) -> Option<Vec<u8>> {
        let shown = self.shown.borrow().upgrade().map(|buffer| buffer[self.taken.get()..].into());
        shown.or_else(|| self.left.borrow().clone())
    }

    pub fn leave(&self, bytes: Option<Vec<u8>>) {
        self.left.replace(bytes);
    }

    pub fn take_left(&self) -> Option<Vec<u8>> {
        self.left.take()
    }
}
