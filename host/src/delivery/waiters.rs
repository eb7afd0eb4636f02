//! Threads and tasks that are not actors, and wait for an answer: the CLI's commands, HTTP requests and the library's callers.
//! They act under the node's origin address, which has no mailbox.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;

use crate::actor::address::Address;
use crate::actor::envelope::{CallId, Envelope, Ticket};

pub struct Waiters {
    origin: Address,
    last_call: AtomicU64,
    waiting: Mutex<FxHashMap<CallId, Sink>>,
}

enum Sink {
    Thread(SyncSender<Envelope>),
    Task(oneshot::Sender<Envelope>),
}

/// A ticket, and the way to wait for the one envelope that answers it.
pub struct Waiter<'a, R = Receiver<Envelope>> {
    waiters: &'a Waiters,
    pub ticket: Ticket,
    answer: R,
}

impl Waiters {
    pub fn new(origin: Address) -> Self {
        Self { origin, last_call: AtomicU64::new(0), waiting: Mutex::default() }
    }

    pub fn add(&self) -> Waiter<'_> {
        let (sender, answer) = sync_channel(1);
        self.insert(Sink::Thread(sender), answer)
    }

    pub fn add_task(&self) -> Waiter<'_, oneshot::Receiver<Envelope>> {
        let (sender, answer) = oneshot::channel();
        self.insert(Sink::Task(sender), answer)
    }

    fn insert<R>(&self, sink: Sink, answer: R) -> Waiter<'_, R> {
        let call = CallId(self.last_call.fetch_add(1, Relaxed));
        self.waiting.lock().insert(call, sink);
        Waiter { waiters: self, ticket: Ticket { caller: self.origin, call }, answer }
    }

    /// Returns false if nobody waits for this any more.
    pub(super) fn answer(&self, envelope: Envelope) -> bool {
        let waiting = self.waiting.lock().remove(&CallId(envelope.id));
        waiting.is_some_and(|sink| match sink {
            Sink::Thread(sender) => sender.try_send(envelope).is_ok(),
            Sink::Task(sender) => sender.send(envelope).is_ok(),
        })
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

impl Waiter<'_, oneshot::Receiver<Envelope>> {
    pub async fn answer(&mut self) -> Option<Envelope> {
        (&mut self.answer).await.ok()
    }
}

impl<R> Drop for Waiter<'_, R> {
    fn drop(&mut self) {
        self.waiters.waiting.lock().remove(&self.ticket.call);
    }
}
