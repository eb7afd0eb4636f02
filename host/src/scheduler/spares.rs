//! Threads that have no index: those that wait to go on with a long job, and those kept in reserve.

use std::io;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::actor::limits::MAX_STACK;

/// What a guest may use, and room for the host's own frames.
pub const STACK: usize = MAX_STACK + (2 << 20);

/// A thread ends after this long in reserve.
const RESERVE_TIME: Duration = Duration::from_secs(1);

/// Gives a index to the one thread that waits on the other end.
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

/// The last in is the first out, so threads that are not needed reach their time and end.
#[derive(Default)]
pub struct Reserve(Mutex<Vec<(Weak<()>, Handover)>>);

impl Reserve {
    /// Finds a thread in reserve, or starts one that runs `work` once it has a index.
    pub fn engage(&self, work: impl FnOnce(usize) + Send + 'static) -> io::Result<Handover> {
        if let Some((_, handover)) = self.0.lock().pop() {
            return Ok(handover);
        }
        let (handover, index) = Handover::new();
        let thread = std::thread::Builder::new().name("worker".into()).stack_size(STACK);
        thread.spawn(move || index.recv().map(work))?;
        Ok(handover)
    }

    /// Waits for a index. Without one, the thread should end.
    pub fn wait(&self) -> Option<usize> {
        let identity = Arc::new(());
        let (handover, index) = Handover::new();
        self.0.lock().push((Arc::downgrade(&identity), handover));
        index.recv_timeout(RESERVE_TIME).ok().or_else(|| {
            self.0.lock().retain(|(other, _)| other.as_ptr() != Arc::as_ptr(&identity));
            // Either that dropped the handover, or another thread has it and is about to use it.
            index.recv().ok()
        })
    }
}
