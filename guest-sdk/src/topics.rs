//! Topics: one message for many actors. [`Call::publish`](crate::Call::publish) sends the message, and each
//! subscriber's handler runs as for any other. Topics have the syntax of [names](crate::names), but their own
//! namespace. A topic that starts with `@` spans the cluster.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use crate::Result;
use crate::abi::{self, Local, raw};

/// The gaps that nobody has been told of, and the tasks that wait for one.
static GAPS: Local<RefCell<(BTreeSet<String>, Vec<Waker>)>> = Local::new(RefCell::new((BTreeSet::new(), Vec::new())));

/// Set by the first wait, so that a module without topics has none of this code.
static ON_GAP: Local<Cell<Listener>> = Local::new(Cell::new(|_| ()));

type Listener = fn(&[u8]);

/// Subscribes this actor to what is published from now on, until it unsubscribes or ends. Subscribing again has no
/// effect.
pub fn subscribe(topic: &str) -> Result<()> {
    abi::check(raw::subscribe(topic.as_ptr(), topic.len()))
}

/// Ends a subscription. What is in the mailbox still comes.
pub fn unsubscribe(topic: &str) -> Result<()> {
    abi::check(raw::unsubscribe(topic.as_ptr(), topic.len()))
}

/// Waits until this actor may have missed messages of a topic, because its mailbox was full or a node was unreachable,
/// and returns the topic. The future completes in order: after the messages before the gap, and before those after it.
///
/// Gaps are kept from the first wait on. They come with the mail, so wait in a task.
pub async fn gap() -> String {
    ON_GAP.set(note);
    poll_fn(|context| {
        let (topics, wakers) = &mut *GAPS.borrow_mut();
        if topics.is_empty() && !wakers.iter().any(|known| known.will_wake(context.waker())) {
            wakers.push(context.waker().clone());
        }
        topics.pop_first().map_or(Poll::Pending, Poll::Ready)
    })
    .await
}

fn note(topic: &[u8]) {
    GAPS.borrow_mut().0.insert(String::from_utf8_lossy(topic).into());
    let wakers = std::mem::take(&mut GAPS.borrow_mut().1);
    wakers.into_iter().for_each(Waker::wake);
}

pub(crate) fn event(topic: &[u8]) {
    ON_GAP.get()(topic);
}
