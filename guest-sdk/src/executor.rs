//! Runs the actor's futures. They live in the guest's memory, so an actor that awaits has returned
//! to the host and needs no stack.
//!
//! At most one task is exclusive, and the host holds the actor's mail for as long as it is pending.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll};

use slab::Slab;

use crate::Address;
use crate::abi::{self, Local, raw};
use crate::operation::YIELD_TAG;

/// After this many polls in one callback, the actor yields. A future that wakes itself for ever
/// therefore lets mail in, instead of using up the time budget.
const POLLS_PER_CALLBACK: usize = 4096;

/// The index of the exclusive task, which lives outside the slab.
pub const EXCLUSIVE: usize = usize::MAX;

type Boxed = Pin<Box<dyn Future<Output = ()>>>;

struct Task {
    future: Boxed,
    sender: Address,
    is_handler: bool,
}

/// The fields that every message touches come first, and share a cache line.
#[repr(C, align(64))]
struct Executor {
    /// Whether `ready` may have any task.
    stirred: Cell<bool>,
    exclusive_woken: Cell<bool>,
    yielding: Cell<bool>,
    sender: Cell<Address>,
    exclusive_sender: Cell<Address>,
    /// How many of `tasks` are handlers.
    handlers: Cell<usize>,
    ready: RefCell<VecDeque<usize>>,
    /// A task is `None` while it is being polled.
    tasks: RefCell<Slab<Option<Task>>>,
}

static EXECUTOR: Local<Executor> = Local::new(Executor {
    stirred: Cell::new(false),
    exclusive_woken: Cell::new(false),
    yielding: Cell::new(false),
    sender: Cell::new(Address(0)),
    exclusive_sender: Cell::new(Address(0)),
    handlers: Cell::new(0),
    ready: RefCell::new(VecDeque::new()),
    tasks: RefCell::new(Slab::new()),
});

/// Wakes a task. If it has finished, whichever task now has its index gets a spurious poll, which futures must
/// tolerate.
#[inline(always)]
pub fn wake(index: usize) {
    if index == EXCLUSIVE { EXECUTOR.exclusive_woken.set(true) } else { make_ready(index) }
}

#[inline(never)]
fn make_ready(index: usize) {
    EXECUTOR.stirred.set(true);
    let mut ready = EXECUTOR.ready.borrow_mut();
    if ready.back() != Some(&index) {
        ready.push_back(index);
    }
}

/// Starts an exclusive handler. No other is pending, or the host would have held this request.
#[inline(always)]
pub fn exclusive(handler: impl Future<Output = ()> + 'static) {
    if abi::exclusive::start(handler).is_pending() {
        EXECUTOR.exclusive_sender.set(sender());
        raw::hold(1);
    }
}

#[inline(always)]
fn poll_exclusive() {
    if EXECUTOR.exclusive_woken.replace(false) {
        set_sender(EXECUTOR.exclusive_sender.get());
        if abi::exclusive::resume() == Some(Poll::Ready(())) {
            raw::hold(0);
        }
    }
}

#[inline(always)]
fn poll_interleaved(index: usize) {
    let Some(mut task) = EXECUTOR.tasks.borrow_mut().get_mut(index).and_then(Option::take) else { return };
    set_sender(task.sender);
    if task.future.as_mut().poll(&mut Context::from_waker(&ManuallyDrop::new(abi::waker_of(index)))).is_pending() {
        EXECUTOR.tasks.borrow_mut()[index] = Some(task);
    } else {
        EXECUTOR.tasks.borrow_mut().remove(index);
        EXECUTOR.handlers.update(|count| count - usize::from(task.is_handler));
    }
}

/// Starts a handler that takes turns with the others.
pub fn interleaved(handler: impl Future<Output = ()> + 'static) {
    add(Box::pin(handler), true);
}

/// Starts a task that an upgrade does not wait for.
pub fn background(task: impl Future<Output = ()> + 'static) {
    add(Box::pin(task), false);
}

pub fn has_handlers() -> bool {
    has_exclusive() || EXECUTOR.handlers.get() > 0
}

fn add(future: Boxed, is_handler: bool) {
    EXECUTOR.handlers.update(|count| count + usize::from(is_handler));
    let index = EXECUTOR.tasks.borrow_mut().insert(Some(Task { future, sender: sender(), is_handler }));
    wake(index);
}

/// Polls every task that is ready. Each callback ends with this.
#[inline(always)]
pub fn run() {
    poll_exclusive();
    if EXECUTOR.stirred.get() || EXECUTOR.exclusive_woken.get() {
        run_woken();
    }
}

#[inline(never)]
fn run_woken() {
    for _ in 0..POLLS_PER_CALLBACK {
        poll_exclusive();
        let next = EXECUTOR.ready.borrow_mut().pop_front();
        match next {
            Some(index) => poll_interleaved(index),
            None if EXECUTOR.exclusive_woken.get() => {}
            None => return EXECUTOR.stirred.set(false),
        }
    }
    if !EXECUTOR.yielding.replace(true)
        && let Err(error) = abi::check_id(raw::start_timer(0, 0, YIELD_TAG))
    {
        crate::fail(error);
    }
}

/// The timer that [`run`] set has fired.
pub fn resume() {
    EXECUTOR.yielding.set(false);
}

/// Whether the code that runs now belongs to the exclusive task.
#[inline]
pub fn in_exclusive() -> bool {
    abi::exclusive::is_running()
}

/// Whether an exclusive task is running or pending.
#[inline]
pub fn has_exclusive() -> bool {
    abi::exclusive::exists()
}

#[inline]
pub fn sender() -> Address {
    EXECUTOR.sender.get()
}

#[inline]
pub fn set_sender(sender: Address) {
    EXECUTOR.sender.set(sender);
}
