//! The room of a mailbox's queue. Only what is queued is charged, so a queue gives back what a burst
//! took. The thread keeps that for the next queue to grow, which finds it in the cache.

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem;

use super::envelope::Envelope;

pub type Queue = VecDeque<Envelope>;

/// An empty queue keeps room for this many.
const KEPT: usize = 4;

/// No larger room is passed on, and a queue this small is not shrunk until it is empty.
const SPARE: usize = 128;

thread_local!(static ROOM: Cell<Queue> = const { Cell::new(Queue::new()) });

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
    let mut room = ROOM.take();
    if room.capacity() > queue.len() {
        room.append(queue);
        *queue = room;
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
    if queue.capacity() > SPARE {
        queue.shrink_to(queue.capacity() / 4);
    } else if queue.is_empty() {
        queue.clear();
        ROOM.set(mem::take(queue));
    }
}

#[test]
fn a_queue_keeps_its_order_and_gives_its_room_back() {
    use super::{address::Address, envelope::Kind};
    let mut queue = Queue::new();
    for burst in [1, 5, 100, 7, 1000, 3] {
        (0..burst).for_each(|id| push(&mut queue, Envelope::empty(Kind::Message, Address::NOBODY, id)));
        assert!(std::iter::from_fn(|| pop(&mut queue)).map(|envelope| envelope.id).eq(0..burst));
        assert!(queue.capacity() <= KEPT);
    }
}
