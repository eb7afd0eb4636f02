//! Runs the actor's futures. They live in the guest's memory, so an actor that awaits has returned
//! to the host and needs no stack.
//!
//! At most one task is exclusive, and the host holds the actor's mail for as long as it is pending.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use slab::Slab;

use crate::Address;
use crate::abi::{self, raw};
use crate::operation::YIELD_TAG;

/// After this many polls in one callback, the actor yields. A future that wakes itself for ever
/// therefore lets mail in, instead of using up the time budget.
const POLLS_PER_CALLBACK: usize = 4096;

/// The index of the exclusive task, which lives outside the slab.
const EXCLUSIVE: usize = usize::MAX;

type Boxed = Pin<Box<dyn Future<Output = ()>>>;

struct Task {
    future: Boxed,
    waker: Waker,
    sender: Address,
}

struct Executor {
    /// A task is `None` while it is being polled.
    tasks: RefCell<Slab<Option<Task>>>,
    ready: RefCell<VecDeque<usize>>,
    exclusive: Cell<Option<(Boxed, Address)>>,
    in_exclusive: Cell<bool>,
    holding: Cell<bool>,
    yielding: Cell<bool>,
    sender: Cell<Address>,
    exclusive_waker: std::cell::OnceCell<Waker>,
}

thread_local! {
    static EXECUTOR: Executor = const {
        Executor {
            tasks: RefCell::new(Slab::new()),
            ready: RefCell::new(VecDeque::new()),
            exclusive: Cell::new(None),
            in_exclusive: Cell::new(false),
            holding: Cell::new(false),
            yielding: Cell::new(false),
            sender: Cell::new(Address(0)),
            exclusive_waker: std::cell::OnceCell::new(),
        }
    };
}

/// Waking a finished task polls whichever has its index now, which a future must tolerate.
struct TaskWaker(usize);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        EXECUTOR.with(|executor| {
            let mut ready = executor.ready.borrow_mut();
            if ready.back() != Some(&self.0) {
                ready.push_back(self.0);
            }
        });
    }
}

impl Executor {
    #[inline]
    fn poll_exclusive(&self, mut future: Boxed) {
        let waker = self.exclusive_waker.get_or_init(|| Arc::new(TaskWaker(EXCLUSIVE)).into());
        self.in_exclusive.set(true);
        let pending = future.as_mut().poll(&mut Context::from_waker(waker)).is_pending();
        self.in_exclusive.set(false);
        if pending {
            self.exclusive.set(Some((future, self.sender.get())));
        }
        if self.holding.replace(pending) != pending {
            raw::hold(pending.into());
        }
    }

    fn poll(&self, index: usize) {
        if index == EXCLUSIVE {
            if let Some((future, sender)) = self.exclusive.take() {
                self.sender.set(sender);
                self.poll_exclusive(future);
            }
            return;
        }
        let Some(mut task) = self.tasks.borrow_mut().get_mut(index).and_then(Option::take) else { return };
        self.sender.set(task.sender);
        if task.future.as_mut().poll(&mut Context::from_waker(&task.waker)).is_pending() {
            self.tasks.borrow_mut()[index] = Some(task);
        } else {
            self.tasks.borrow_mut().remove(index);
        }
    }
}

/// Starts a handler that runs alone. No other is pending, or the host would have held its request.
#[inline]
pub fn exclusive(handler: impl Future<Output = ()> + 'static) {
    EXECUTOR.with(|executor| executor.poll_exclusive(Box::pin(handler)));
}

/// Starts a task that takes turns with the others.
pub fn interleaved(task: impl Future<Output = ()> + 'static) {
    add(Box::pin(task));
}

fn add(future: Boxed) {
    EXECUTOR.with(|executor| {
        let mut tasks = executor.tasks.borrow_mut();
        let entry = tasks.vacant_entry();
        let waker = Waker::from(Arc::new(TaskWaker(entry.key())));
        waker.wake_by_ref();
        entry.insert(Some(Task { future, waker, sender: executor.sender.get() }));
    });
}

/// Polls every task that is ready. Each callback ends with this.
#[inline]
pub fn run() {
    EXECUTOR.with(|executor| {
        for _ in 0..POLLS_PER_CALLBACK {
            let Some(index) = executor.ready.borrow_mut().pop_front() else { return };
            executor.poll(index);
        }
        if !executor.yielding.replace(true)
            && let Err(error) = abi::check_id(raw::start_timer(0, 0, YIELD_TAG))
        {
            crate::fail(error);
        }
    });
}

/// The timer that [`run`] set has fired.
pub fn resume() {
    EXECUTOR.with(|executor| executor.yielding.set(false));
}

/// Whether the code that runs now belongs to the exclusive task.
#[inline]
pub fn in_exclusive() -> bool {
    EXECUTOR.with(|executor| executor.in_exclusive.get())
}

/// Whether an exclusive task is running or pending.
#[inline]
pub fn has_exclusive() -> bool {
    EXECUTOR.with(|executor| executor.in_exclusive.get() || executor.holding.get())
}

pub fn sender() -> Address {
    EXECUTOR.with(|executor| executor.sender.get())
}

#[inline]
pub fn set_sender(sender: Address) {
    EXECUTOR.with(|executor| executor.sender.set(sender));
}
