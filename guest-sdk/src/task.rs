//! Background tasks. They take turns with the handlers, on the actor's one thread.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::{executor, time};

struct Shared<T> {
    output: Option<T>,
    cancelled: bool,
    task: Option<Waker>,
    joiner: Option<Waker>,
}

/// A background task. Await it for its output. If it is dropped, the task goes on.
pub struct Task<T>(Rc<RefCell<Shared<T>>>);

/// Starts a background task, which lives until it ends or the actor does. A panic in it ends the actor.
pub fn spawn<T: 'static>(future: impl Future<Output = T> + 'static) -> Task<T> {
    let (work, task) = prepare(future);
    executor::background(work);
    task
}

/// Returns the work that the executor must run, and the handle on it.
pub(crate) fn prepare<T>(future: impl Future<Output = T>) -> (impl Future<Output = ()>, Task<T>) {
    let shared = Rc::new(RefCell::new(Shared { output: None, cancelled: false, task: None, joiner: None }));
    let task = Task(shared.clone());
    let work = async move {
        let mut future = pin!(future);
        let output = poll_fn(|context| {
            if shared.borrow().cancelled {
                return Poll::Ready(None);
            }
            shared.borrow_mut().task.get_or_insert_with(|| context.waker().clone());
            future.as_mut().poll(context).map(Some)
        })
        .await;
        let mut shared = shared.borrow_mut();
        shared.output = output;
        shared.task = None;
        if let Some(waker) = shared.joiner.take() {
            waker.wake();
        }
    };
    (work, task)
}

impl<T> Task<T> {
    /// Cancels the task at its current await point.
    pub fn cancel(self) {
        let mut shared = self.0.borrow_mut();
        shared.cancelled = true;
        if let Some(waker) = shared.task.take() {
            waker.wake();
        }
    }
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let mut shared = self.0.borrow_mut();
        shared.joiner = Some(context.waker().clone());
        shared.output.take().map_or(Poll::Pending, Poll::Ready)
    }
}

/// Lets other actors run, and comes back with a new time budget. Long work calls this now and then.
pub async fn yield_now() {
    time::sleep(Duration::ZERO).await;
}
