//! Grows and shrinks the buffer of a mailbox's queue. Only queued envelopes are charged, so a queue gives up the buffer
//! that a burst needed. The thread keeps that buffer for the next queue that grows, which finds it in the CPU cache.

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem;

use super::envelope::Envelope;

pub type Queue = VecDeque<Envelope>;

/// An empty queue keeps capacity for this many envelopes.
const KEPT: usize = 4;

/// The largest capacity that is kept for reuse. A queue this small is not shrunk until it is empty.
const MAX_SPARE: usize = 128;

thread_local! {
    static SPARE_BUFFER: Cell<Queue> = const { Cell::new(Queue::new()) };
    /// A queue that takes the spare buffer leaves its small one here, and a queue that gives the spare back takes this.
    static SMALL_BUFFER: Cell<Queue> = const { Cell::new(Queue::new()) };
}

#[inline(always)]
pub fn push(queue: &mut Queue, envelope: Envelope) {
    if queue.len() == queue.capacity() {
        grow(queue);
    }
    queue.push_back(envelope);
}

#[inline(never)]
fn grow(queue: &mut Queue) {
    if queue.len() < KEPT {
        return queue.reserve_exact(if queue.is_empty() { 1 } else { KEPT - queue.len() });
    }
    let mut buffer = SPARE_BUFFER.take();
    if buffer.capacity() > queue.len() {
        buffer.append(queue);
        let old = mem::replace(queue, buffer);
        if old.capacity() <= KEPT {
            SMALL_BUFFER.set(old);
        }
    }
}

#[inline(always)]
pub fn pop(queue: &mut Queue) -> Option<Envelope> {
    let first = queue.pop_front();
    trim(queue);
    first
}

#[inline(always)]
pub fn trim(queue: &mut Queue) {
    if queue.capacity() > KEPT && queue.len() <= queue.capacity() / 8 {
        shrink(queue);
    }
}

#[inline(never)]
fn shrink(queue: &mut Queue) {
    if queue.capacity() > MAX_SPARE {
        queue.shrink_to(queue.capacity() / 4);
    } else if queue.is_empty() {
        queue.clear();
        SPARE_BUFFER.set(mem::replace(queue, SMALL_BUFFER.take()));
    }
}

#[test]
fn a_queue_keeps_its_order_and_gives_its_buffer_back() {
    use super::{address::Address, envelope::Kind};
    let mut queue = Queue::new();
    for burst in [1, 5, 100, 7, 1000, 3] {
        (0..burst).for_each(|id| push(&mut queue, Envelope::empty(Kind::Message, Address::NOBODY, id)));
        assert!(std::iter::from_fn(|| pop(&mut queue)).map(|envelope| envelope.id).eq(0..burst));
        assert!(queue.capacity() <= KEPT);
    }
}
