//! The actor's pending operations: requests to the host that it still waits for. An operation's tag is its index in the
//! table here.
//!
//! The host ends each operation with exactly one envelope, so a tag stays taken until that envelope has come, even if
//! the future that waited for it is gone.
//!
//! Nearly always that future is polled in the callback that brings the envelope, and reads it from
//! the inbox. Only what is still unread at the end of the callback is copied.

use std::cell::{Cell, RefCell};
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use crate::abi::{Local, inbox};
use crate::{Address, Result, abi, executor};

/// The tag of the executor's own yield, which no operation has.
pub const YIELD_TAG: u64 = u64::MAX;

/// A reply, a notice, or the tick of a timer.
pub struct Answer<B = Vec<u8>> {
    pub source: Address,
    pub format: u32,
    pub body: B,
}

enum TagState {
    /// The tag is unused. Holds the next free tag.
    Free(usize),
    Unpolled,
    /// A task waits for the answer. Waking it by index avoids a call through a waker's vtable.
    Task(usize),
    Combinator(Waker),
    Abandoned,
    Done(Box<Result<Answer>>),
}

static TAG_STATES: Local<RefCell<Vec<TagState>>> = Local::new(RefCell::new(Vec::new()));

/// The first free tag. The free list ends at the length of `TAG_STATES`.
static FREE: Local<Cell<usize>> = Local::new(Cell::new(0));

/// The tag of the answer that is in the inbox. `ARRIVAL` has the rest of that answer, with the body's length as `body`.
static ARRIVED: Local<Cell<Option<usize>>> = Local::new(Cell::new(None));
static ARRIVAL: Local<RefCell<Answer<usize>>> =
    Local::new(RefCell::new(Answer { source: Address(0), format: 0, body: 0 }));

fn replace(tag: usize, state: TagState) -> TagState {
    mem::replace(&mut TAG_STATES.borrow_mut()[tag], state)
}

/// Sets a tag's state without dropping the old state, which must own nothing.
#[inline(always)]
fn overwrite(tag: usize, state: TagState) {
    mem::forget(mem::replace(&mut TAG_STATES.borrow_mut()[tag], state));
}

#[inline(always)]
fn take_tag() -> usize {
    let tag = FREE.get();
    let next = if let Some(&TagState::Free(next)) = TAG_STATES.borrow().get(tag) { Some(next) } else { None };
    FREE.set(next.unwrap_or_else(add_tag));
    overwrite(tag, TagState::Unpolled);
    tag
}

#[cold]
#[inline(never)]
fn add_tag() -> usize {
    let mut states = TAG_STATES.borrow_mut();
    states.push(TagState::Unpolled);
    states.len()
}

fn free(tag: usize) {
    drop(replace(tag, TagState::Free(FREE.replace(tag))));
}

/// A future for the envelope that ends one operation.
pub struct Operation {
    /// `None` once the answer has been taken.
    tag: Option<usize>,
}

impl Operation {
    /// Runs an import that takes a tag, and returns a status.
    #[inline(always)]
    pub fn start(import: impl FnOnce(u64) -> u32) -> Result<Self> {
        Self::start_with(|tag| abi::check(import(tag))).map(|(operation, ())| operation)
    }

    #[inline(always)]
    pub fn start_with<T>(import: impl FnOnce(u64) -> Result<T>) -> Result<(Self, T)> {
        let tag = take_tag();
        import(tag as u64).map(|value| (Self { tag: Some(tag) }, value)).inspect_err(|_| free(tag))
    }

    /// Frees the tag of an operation for which the host will send nothing more.
    pub fn forget(mut self) {
        if let Some(tag) = self.tag.take() {
            take_arrival(tag);
            free(tag);
        }
    }

    /// Polls for the answer, and decodes it with `short` if it is in the inbox, or else with `kept`.
    #[inline(always)]
    pub fn poll_with<T>(
        &mut self,
        context: &Context<'_>,
        short: impl FnOnce(Answer<&[u8]>) -> Result<T>,
        kept: impl FnOnce(Answer) -> Result<T>,
    ) -> Poll<Result<T>> {
        let tag = self.tag.expect("polled after it ended");
        if take_arrival(tag) {
            self.tag = None;
            overwrite(tag, TagState::Free(FREE.replace(tag)));
            return Poll::Ready(read_arrival(short));
        }
        let is_plain = matches!(TAG_STATES.borrow()[tag], TagState::Unpolled | TagState::Task(_));
        if is_plain && let Some(task) = abi::task_of(context.waker()) {
            overwrite(tag, TagState::Task(task));
            return Poll::Pending;
        }
        let Some(result) = take_or_wait(tag, context.waker()) else { return Poll::Pending };
        self.tag = None;
        Poll::Ready(result.and_then(kept))
    }
}

#[inline(always)]
fn take_arrival(tag: usize) -> bool {
    let has_arrived = ARRIVED.get() == Some(tag);
    if has_arrived {
        ARRIVED.set(None);
    }
    has_arrived
}

#[inline(always)]
fn read_arrival<T>(read: impl FnOnce(Answer<&[u8]>) -> T) -> T {
    let Answer { source, format, body } = *ARRIVAL.borrow();
    inbox::read(
        body,
        #[inline(always)]
        |body| read(Answer { source, format, body }),
    )
}

#[inline(never)]
fn take_or_wait(tag: usize, waker: &Waker) -> Option<Box<Result<Answer>>> {
    let TagState::Done(result) = replace(tag, TagState::Combinator(waker.clone())) else { return None };
    free(tag);
    Some(result)
}

impl Answer<&[u8]> {
    pub fn keep(self) -> Result<Answer> {
        Ok(Answer { source: self.source, format: self.format, body: self.body.into() })
    }
}

impl Future for Operation {
    type Output = Result<Answer>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_with(context, |answer| answer.keep(), Ok)
    }
}

impl Drop for Operation {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(tag) = self.tag {
            abandon(tag);
        }
    }
}

#[inline(never)]
fn abandon(tag: usize) {
    if matches!(replace(tag, TagState::Abandoned), TagState::Done(_)) || take_arrival(tag) {
        free(tag);
    }
}

/// Ends an operation with the answer that is in the inbox. Call [`keep_unread`] before the callback ends.
#[inline(always)]
pub fn arrive(tag: usize, answer: Answer<usize>) {
    *ARRIVAL.borrow_mut() = answer;
    ARRIVED.set(Some(tag));
    let task = if let TagState::Task(task) = TAG_STATES.borrow()[tag] { Some(task) } else { None };
    match task {
        Some(task) => executor::wake(task),
        None => wake(tag, TagState::Unpolled),
    }
}

#[inline(always)]
pub fn keep_unread() {
    #[inline(never)]
    fn keep(tag: usize) {
        ARRIVED.set(None);
        drop(replace(tag, TagState::Done(Box::new(read_arrival(|answer| answer.keep())))));
    }
    if let Some(tag) = ARRIVED.get() {
        keep(tag);
    }
}

/// Ends an operation with an answer that is not in the inbox.
pub fn complete(tag: usize, result: Result<Answer>) {
    wake(tag, TagState::Done(Box::new(result)));
}

#[inline(never)]
fn wake(tag: usize, then: TagState) {
    match replace(tag, then) {
        TagState::Task(task) => executor::wake(task),
        TagState::Combinator(waker) => waker.wake(),
        TagState::Abandoned => Operation { tag: Some(tag) }.forget(),
        _ => {}
    }
}
