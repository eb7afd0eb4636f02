//! What an actor waits for. An entry is removed by the one envelope that ends it, so every call ends
//! exactly once, and whatever comes later finds nothing.
//!
//! A call does not touch the timer wheel. The actor keeps one alarm, which is not moved when a call
//! ends, and looks for overdue calls when that fires.

use super::address::Address;
use super::budget::Charge;
use super::failure::Failure;
use super::table::Table;
use crate::checkpoint::records;

/// What is waited for, which says what to undo at the deadline.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Reply,
    /// Room in this mailbox, for the message with this place in line.
    Room(Address, u64),
    /// The start of this child.
    Start(Address),
    /// An answer from this other node.
    Remote(Address),
    /// Room in this lane to that node.
    Credit(Address, u32),
}

#[derive(Clone, Copy, PartialEq)]
enum Deadline {
    At(u64),
    /// The failure is on its way, and no other answer counts.
    Passed,
}

struct Open {
    tag: u64,
    deadline: Deadline,
    purpose: Purpose,
}

#[derive(Default)]
pub struct Calls {
    open: Table<Open>,
}

impl Calls {
    #[inline]
    pub fn len(&self) -> usize {
        self.open.len()
    }

    #[inline]
    pub fn open(&mut self, tag: u64, deadline: u64, charge: &mut Charge) -> Result<u64, Failure> {
        self.open.insert(Open { tag, deadline: Deadline::At(deadline), purpose: Purpose::Reply }, charge)
    }

    pub fn set_purpose(&mut self, id: u64, purpose: Purpose) {
        if let Some(call) = self.open.get_mut(id) {
            call.purpose = purpose;
        }
    }

    /// Ends a call and returns its tag, unless it is gone or past its deadline.
    #[inline]
    pub fn answer(&mut self, id: u64, charge: &mut Charge) -> Option<u64> {
        self.open.get_mut(id).filter(|call| call.deadline != Deadline::Passed)?;
        self.close(id, charge)
    }

    /// Ends a call in any state, and returns its tag.
    #[inline]
    pub fn close(&mut self, id: u64, charge: &mut Charge) -> Option<u64> {
        self.open.remove(id, charge).map(|call| call.tag)
    }

    /// Offers each call that is due to `undo`, which returns false if its answer is under way and must
    /// stand. Returns the next deadline, or `u64::MAX`.
    pub fn expire(&mut self, now: u64, mut undo: impl FnMut(u64, Purpose) -> bool) -> u64 {
        let mut next = u64::MAX;
        for (id, call) in self.open.iter_mut() {
            match call.deadline {
                Deadline::At(at) if at > now => next = next.min(at),
                Deadline::At(_) => {
                    call.deadline = if undo(id, call.purpose) { Deadline::Passed } else { Deadline::At(u64::MAX) };
                }
                Deadline::Passed => {}
            }
        }
        next
    }

    pub fn save(&self) -> records::Table<records::Call> {
        self.open.save(|call| records::Call {
            tag: call.tag,
            deadline: if let Deadline::At(at) = call.deadline { Some(at) } else { None },
            purpose: match call.purpose {
                Purpose::Reply | Purpose::Remote(_) | Purpose::Credit(..) => records::Purpose::Reply,
                Purpose::Room(at, place) => records::Purpose::Room(at.0, place),
                Purpose::Start(child) => records::Purpose::Start(child.0),
            },
        })
    }

    pub fn restore(saved: records::Table<records::Call>, charge: &mut Charge) -> Self {
        let restore = |_, call: records::Call| Open {
            tag: call.tag,
            deadline: call.deadline.map_or(Deadline::Passed, Deadline::At),
            purpose: match call.purpose {
                records::Purpose::Reply => Purpose::Reply,
                records::Purpose::Room(at, place) => Purpose::Room(Address(at), place),
                records::Purpose::Start(child) => Purpose::Start(Address(child)),
            },
        };
        Self { open: Table::restore(saved, charge, restore) }
    }

    pub fn shrink(&mut self, charge: &mut Charge) {
        self.open.shrink(charge);
    }

    pub fn drain(&mut self, charge: &mut Charge) -> impl Iterator<Item = (u64, Purpose)> + use<> {
        self.open.drain(charge).map(|(id, call)| (id, call.purpose))
    }

    /// Those that wait for another node.
    pub fn remote(&mut self) -> impl Iterator<Item = u64> {
        let is_remote = |call: &Open| matches!(call.purpose, Purpose::Remote(_) | Purpose::Credit(..));
        self.open.iter_mut().filter(move |(_, call)| is_remote(call)).map(|(id, _)| id)
    }
}
