//! Turns what happens to sockets into envelopes.

use std::cell::RefCell;

use super::Node;
use super::post::Due;
use super::turn::Actor;
use crate::actor::address::Address;
use crate::actor::envelope::{Envelope, Kind};
use crate::net::{Net, Outlet, SocketId};
use crate::timer::Key;

impl Outlet for Node {
    fn net(&self) -> &Net {
        &self.net
    }

    fn tell(&self, actor: Address, wait: u64) {
        self.wake(self.answer(actor, Envelope::empty(Kind::Socket, actor, wait)));
    }

    fn set_alarm(&self, at: u64, socket: SocketId) -> Key {
        self.timers.add(at, Due::Socket(socket))
    }

    fn cancel_alarm(&self, key: Key) {
        self.timers.cancel(key);
    }
}

/// Keeps the actors that a row of events wakes, so that they cost one wake-up of a worker.
struct Gathering<'a>(&'a Node, RefCell<&'a mut Vec<Actor>>);

impl Outlet for Gathering<'_> {
    fn net(&self) -> &Net {
        &self.0.net
    }

    fn tell(&self, actor: Address, wait: u64) {
        self.1.borrow_mut().extend(self.0.answer(actor, Envelope::empty(Kind::Socket, actor, wait)).0);
    }

    fn set_alarm(&self, at: u64, socket: SocketId) -> Key {
        self.0.set_alarm(at, socket)
    }

    fn cancel_alarm(&self, key: Key) {
        self.0.cancel_alarm(key);
    }
}

impl Node {
    /// The loop of the socket thread.
    pub(super) fn wait_for_sockets(&self) -> ! {
        let mut woken = Vec::new();
        loop {
            let gathering = Gathering(self, RefCell::new(&mut woken));
            let is_busy = self.net.poller.wait(|event| self.net.notice(event, &gathering)) && !woken.is_empty();
            let mut submit = || woken.drain(..).for_each(|actor| self.scheduler.submit(actor));
            if is_busy { self.net.poller.stand_back(submit) } else { submit() }
        }
    }

    pub(super) fn look_at_sockets(&self, woken: &mut Vec<Actor>) -> bool {
        let gathering = Gathering(self, RefCell::new(woken));
        self.net.poller.look(|event| self.net.notice(event, &gathering))
    }
}
