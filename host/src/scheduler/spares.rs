//! Threads that run no worker: those that wait to go on with a long job, and those kept in reserve.

use std::io;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::actor::limits::MAX_STACK;

/// A worker thread's stack size: what a guest may use, plus space for the host's own frames.
pub const STACK: usize = MAX_STACK + (2 << 20);

/// A thread ends after this long in reserve.
const RESERVE_TIME: Duration = Duration::from_secs(1);

/// Gives a worker index to the one thread that waits on the other end.
pub struct Handover(SyncSender<usize>);

impl Handover {
    pub fn new() -> (Self, Receiver<usize>) {
        let (sender, receiver) = sync_channel(1);
        (Self(sender), receiver)
    }

    pub fn give(self, index: usize) {
        self.0.send(index).expect("the thread waits for as long as its handover exists");
    }
}

/// A thread that waits to go on with a long job.
pub struct Aside {
    pub handover: Handover,
    /// The id of that job.
    pub job: u64,
}

/// A stack of spare threads. The last in is the first out, so threads that are not needed time out and end.
#[derive(Default)]
pub struct Reserve(Mutex<Vec<(Weak<()>, Handover)>>);

impl Reserve {
    /// Finds a thread in reserve, or starts one that runs `work` once it has a worker index.
    pub fn engage(&self, work: impl FnOnce(usize) + Send + 'static) -> io::Result<Handover> {
        if let Some((_, handover)) = self.0.lock().pop() {
            return Ok(handover);
        }
        let (handover, receiver) = Handover::new();
        let thread = std::thread::Builder::new().name("worker".into()).stack_size(STACK);
        thread.spawn(move || receiver.recv().map(work))?;
        Ok(handover)
    }

    /// Waits in reserve for a worker index. On `None`, the thread should end.
    pub fn wait(&self) -> Option<usize> {
        let identity = Arc::new(());
        let (handover, receiver) = Handover::new();
        self.0.lock().push((Arc::downgrade(&identity), handover));
        receiver.recv_timeout(RESERVE_TIME).ok().or_else(|| {
            self.0.lock().retain(|(other, _)| other.as_ptr() != Arc::as_ptr(&identity));
            // Either that dropped the handover, or another thread has it and is about to use it.
            receiver.recv().ok()
        })
    }
}
