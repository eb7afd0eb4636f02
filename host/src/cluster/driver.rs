//! Decides which thread runs the cluster's tasks. The cluster thread does, while packets are far apart or large. When
//! small ones come close together, an idle worker sleeps in the tokio runtime instead. One thread then reads a request,
//! runs the actor and writes the reply, where two would wake each other twice; and replies go in batches.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Wake, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Handle, Runtime};
use tokio::sync::Notify;
use tokio::task::yield_now;

use crate::clock::{self, MICROSECOND, MILLISECOND};

/// Packets are close together if no pause is longer than this. An idle worker also waits this long.
const PAUSE: u64 = 2 * MILLISECOND;

/// A larger packet would keep a worker from its actors for too long.
const SMALL_BYTES: usize = 16 << 10;

/// The cluster thread takes over once no worker has run the tasks for this long.
const TAKEOVER_DELAY: u64 = MILLISECOND;

/// A busy worker runs the tasks this often. A shorter interval splits batches into more packets than it is worth.
const POLL_INTERVAL: u64 = 150 * MICROSECOND;

pub struct Driver {
    runtime: Runtime,
    last_packet: AtomicU64,
    are_close_together: AtomicBool,
    is_left_to_workers: AtomicBool,
    /// The one worker that runs the tasks holds this lock.
    runner: Mutex<()>,
    last_run: AtomicU64,
    stand_back: Notify,
    wake_worker: Notify,
}

impl Driver {
    pub(super) fn start() -> std::io::Result<Arc<Self>> {
        let driver = Arc::new(Self {
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
            last_packet: AtomicU64::new(0),
            are_close_together: AtomicBool::new(false),
            is_left_to_workers: AtomicBool::new(false),
            runner: Mutex::default(),
            last_run: AtomicU64::new(0),
            stand_back: Notify::new(),
            wake_worker: Notify::new(),
        });
        let own = driver.clone();
        std::thread::Builder::new().name("cluster".into()).spawn(move || own.run()).map(|_| driver)
    }

    pub(super) fn handle(&self) -> &Handle {
        self.runtime.handle()
    }

    fn run(&self) {
        loop {
            self.runtime.block_on(self.stand_back.notified());
            while self.are_close_together.load(Relaxed)
                && (self.runner.is_locked() || self.since_last_run() < TAKEOVER_DELAY)
            {
                std::thread::sleep(Duration::from_nanos(TAKEOVER_DELAY));
            }
            self.is_left_to_workers.store(false, Relaxed);
        }
    }

    fn since_last_run(&self) -> u64 {
        clock::now().saturating_sub(self.last_run.load(Relaxed))
    }

    /// The task that reads packets calls this before it handles each packet that has frames.
    pub(super) async fn note_packet(&self, len: usize) {
        let now = clock::now();
        let is_close = len <= SMALL_BYTES && now.saturating_sub(self.last_packet.swap(now, Relaxed)) < PAUSE;
        if self.are_close_together.swap(is_close, Relaxed) && !is_close {
            self.wake_worker.notify_one();
            yield_now().await;
        }
    }

    /// A worker calls this between turns, to run the tasks that are ready without blocking.
    #[inline]
    pub fn look(&self, now: u64) {
        if self.is_left_to_workers.load(Relaxed)
            && self.are_close_together.load(Relaxed)
            && now > self.last_run.load(Relaxed) + POLL_INTERVAL
            && let Some(_runner) = self.runner.try_lock()
        {
            // Each round runs the tasks that are ready, and then polls the socket.
            self.runtime.block_on(async {
                yield_now().await;
                yield_now().await;
            });
            self.last_run.store(clock::now(), Relaxed);
        }
    }

    /// An idle worker calls this. If the worker should drive the runtime, `sleep` gets a function that waits there and
    /// a waker that ends the wait. Returns whether `sleep` was called.
    pub fn host(self: &Arc<Self>, sleep: impl FnOnce(&dyn Fn(), Waker)) -> bool {
        let Some(_runner) = self.are_close_together.load(Relaxed).then(|| self.runner.try_lock()).flatten() else {
            return false;
        };
        let wait = || {
            if !self.is_left_to_workers.swap(true, Relaxed) {
                self.stand_back.notify_one();
            }
            self.runtime.block_on(async {
                _ = tokio::time::timeout(Duration::from_nanos(PAUSE), self.wake_worker.notified()).await
            });
            let now = clock::now();
            self.last_run.store(now, Relaxed);
            if now.saturating_sub(self.last_packet.load(Relaxed)) >= PAUSE {
                self.are_close_together.store(false, Relaxed);
            }
        };
        sleep(&wait, self.clone().into());
        true
    }
}

impl Wake for Driver {
    fn wake(self: Arc<Self>) {
        self.wake_worker.notify_one();
    }
}
