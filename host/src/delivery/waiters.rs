//! Threads that are not actors, and wait for an answer: the CLI's commands and the library's callers. They act under the
//! node's origin address, which has no mailbox.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::actor::address::Address;
use crate::actor::envelope::{CallId, Envelope, Ticket};

pub struct Waiters {
    origin: Address,
    last_call: AtomicU64,
    waiting: Mutex<FxHashMap<CallId, SyncSender<Envelope>>>,
}

/// A ticket, and the way to wait for the one envelope that answers it.
pub struct Waiter<'a> {
    waiters: &'a Waiters,
    pub ticket: Ticket,
    answer: Receiver<Envelope>,
}

impl Waiters {
    pub fn new(origin: Address) -> Self {
        Self { origin, last_call: AtomicU64::new(0), waiting: Mutex::default() }
    }

    pub fn add(&self) -> Waiter<'_> {
        let call = CallId(self.last_call.fetch_add(1, Relaxed));
        let (sender, answer) = sync_channel(1);
        self.waiting.lock().insert(call, sender);
        Waiter { waiters: self, ticket: Ticket { caller: self.origin, call }, answer }
    }

    /// Returns false if nobody waits for this any more.
    pub(super) fn answer(&self, envelope: Envelope) -> bool {
        let waiting = self.waiting.lock().remove(&CallId(envelope.id));
        waiting.is_some_and(|sender| sender.try_send(envelope).is_ok())
    }
}

impl Waiter<'_> {
    pub fn wait(&self, timeout: Duration) -> Option<Envelope> {
        self.answer.recv_timeout(timeout).ok()
    }

    pub fn poll(&self) -> Option<Envelope> {
        self.answer.try_recv().ok()
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.waiters.waiting.lock().remove(&self.ticket.call);
    }
}
