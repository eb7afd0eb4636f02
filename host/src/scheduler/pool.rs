//! The run queues, and the loop of a worker.
//!
//! A job that a turn wakes runs next on the same worker, while its message is in the cache. Nothing
//! starves: such a chain ends after [`CHAIN`], the local and the global queue take turns, a worker
//! with neither steals, and jobs that were set aside get every other [`SLICE`].

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Waker;
use std::time::Duration;

use crossbeam_queue::SegQueue;
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::sleep::Sleep;
use super::spares::{Handover, Reserve};
use super::weights::Weight;
use super::worker::WorkerContext;
use crate::clock::{MICROSECOND, MILLISECOND};

/// The watchdog's period. A job may be set aside once it has run for a whole one.
pub const SLICE: u64 = 2 * MILLISECOND;

const CHAIN: u64 = 50 * MICROSECOND;

/// How often a busy worker calls [`Job::gather`].
const GATHERING: u64 = 200 * MICROSECOND;

/// The watchdog sleeps once it has found every worker asleep this many times in a row.
const IDLE_TICKS: u32 = 4;

pub trait Job: Sized + Send + 'static {
    /// The shared state that every turn needs, including the scheduler.
    type World: AsRef<Scheduler<Self>> + Sync + 'static;

    /// Looks for jobs that nobody will submit, without blocking. Returns whether to look again before
    /// sleeping. It is called in between turns too.
    fn gather(world: &Self::World, found: &mut Vec<Self>) -> bool;

    /// Runs between two chains of turns, with a recent time. It must be brief.
    fn tend(world: &Self::World, now: u64);

    /// An idle worker calls this. If the world has somewhere else for it to sleep, `sleep` gets a function that waits
    /// there and the waker that ends the wait.
    fn host(world: &Self::World, sleep: impl FnOnce(&dyn Fn(), Waker)) -> bool;

    /// Takes one turn. Returns the job if it has more to do.
    fn turn(self, world: &Self::World, worker: &mut WorkerContext<Self>) -> Option<Self>;
}

struct Worker<J> {
    queue: Mutex<VecDeque<J>>,
    /// The queue's length, which can be read without the lock.
    len: AtomicUsize,
    weight: Weight,
}

pub struct Scheduler<J> {
    global: SegQueue<J>,
    workers: Box<[CachePadded<Worker<J>>]>,
    /// Threads in the middle of a long job.
    aside: SegQueue<Handover>,
    most_aside: usize,
    reserve: Reserve,
    idle: CachePadded<Sleep>,
    watchdog: Sleep,
}

impl<J> Scheduler<J> {
    pub fn new(weights: impl Iterator<Item = Weight>, most_aside: usize) -> Self {
        let new_worker =
            |weight| CachePadded::new(Worker { queue: Mutex::default(), len: AtomicUsize::new(0), weight });
        Self {
            global: SegQueue::new(),
            workers: weights.map(new_worker).collect(),
            aside: SegQueue::new(),
            most_aside,
            reserve: Reserve::default(),
            idle: CachePadded::default(),
            watchdog: Sleep::default(),
        }
    }

    /// Queues a job from any thread.
    pub fn submit(&self, job: J) {
        self.global.push(job);
        self.idle.wake_one();
    }

    /// Schedules a job to run right after this turn. A job that was already next goes to the queue.
    #[inline]
    pub fn follow(&self, worker: &mut WorkerContext<J>, job: J) {
        if let Some(earlier) = worker.next.replace(job) {
            self.enqueue(worker.index(), earlier);
        }
    }

    fn enqueue(&self, index: usize, job: J) {
        self.with_queue(index, |queue| queue.push_back(job));
        self.idle.wake_one();
    }

    fn with_queue<T>(&self, index: usize, act: impl FnOnce(&mut VecDeque<J>) -> T) -> T {
        let worker = &self.workers[index];
        let mut queue = worker.queue.lock();
        let result = act(&mut queue);
        worker.len.store(queue.len(), Relaxed);
        result
    }
}

impl<J: Job> Scheduler<J> {
    pub fn start(&self, world: &'static J::World) -> io::Result<()> {
        (0..self.workers.len()).try_for_each(|index| self.engage(world).map(|thread| thread.give(index)))
    }

    /// Runs one turn of a job on this thread. The scheduler must have one worker, and not have been started.
    pub fn run_here(&self, world: &J::World, job: J) {
        let mut worker = WorkerContext::default();
        worker.take(0);
        job.turn(world, &mut worker).into_iter().chain(worker.next.take()).for_each(|job| self.global.push(job));
    }

    /// Takes all waiting jobs. Like [`run_here`](Self::run_here), this is for a scheduler of one worker that has not
    /// been started.
    pub fn take_all(&self) -> impl Iterator<Item = J> {
        std::iter::from_fn(|| self.find(0, true))
    }

    pub fn workers(&self) -> usize {
        self.workers.len()
    }

    /// The length of a worker's own queue.
    pub fn queued(&self, index: usize) -> usize {
        self.workers[index].len.load(Relaxed)
    }

    #[inline]
    pub fn weight(&self, worker: &WorkerContext<J>) -> Weight {
        self.workers[worker.index()].weight
    }

    /// A long turn calls this to let other workers take the job that was to follow it, and any others.
    pub fn release_next(&self, worker: &mut WorkerContext<J>) {
        if let Some(job) = worker.next.take() {
            self.enqueue(worker.index(), job);
        }
        self.wake_if_work_waits();
    }

    /// Wakes a worker if jobs wait. A worker that slept elsewhere has absorbed the wake-ups of all the jobs that came
    /// meanwhile.
    fn wake_if_work_waits(&self) {
        if self.idle.sleepers() > 0 && self.has_work() {
            self.idle.wake_one();
        }
    }

    /// If other jobs wait, hands the worker to a spare thread, and blocks until this job's next slice. If
    /// no thread is available, the job keeps its worker.
    pub fn step_aside(&self, world: &'static J::World, worker: &mut WorkerContext<J>) {
        if !self.has_work() || self.idle.sleepers() > 0 || self.aside.len() >= self.most_aside {
            return;
        }
        let Ok(spare) = self.engage(world) else { return };
        let (handover, receiver) = Handover::new();
        self.aside.push(handover);
        spare.give(worker.index());
        worker.stepped_aside = true;
        self.idle.wake_one();
        worker.take(receiver.recv().expect("a worker hands its index to each thread that it takes from the queue"));
    }

    /// Calls `tick` once a slice, for as long as any worker is awake.
    pub fn watch(&self, tick: impl Fn()) -> ! {
        let is_busy = || self.idle.sleepers() < self.workers.len();
        let mut idle_ticks = 0;
        loop {
            std::thread::sleep(Duration::from_nanos(SLICE));
            tick();
            idle_ticks = if is_busy() { 0 } else { idle_ticks + 1 };
            if idle_ticks == IDLE_TICKS {
                self.watchdog.sleep_unless(is_busy);
                idle_ticks = 0;
            }
        }
    }

    fn engage(&self, world: &'static J::World) -> io::Result<Handover> {
        self.reserve.engage(move |first| {
            let scheduler: &Self = world.as_ref();
            let mut index = Some(first);
            while let Some(given) = index {
                scheduler.work(world, given);
                index = scheduler.reserve.wait();
            }
        })
    }

    /// The worker loop. Returns once this thread has handed its worker to another thread.
    fn work(&self, world: &J::World, index: usize) {
        let mut worker = WorkerContext::default();
        worker.take(index);
        let (mut since, mut gathered) = (worker.now, worker.now);
        let (mut global_first, mut found) = (false, Vec::new());
        loop {
            if worker.now >= gathered + GATHERING {
                self.gather(world, worker.index(), &mut found);
                self.wake_if_work_waits();
                gathered = worker.now;
            }
            J::tend(world, worker.now);
            global_first = !global_first;
            let owes_a_slice = worker.now >= since + SLICE && !self.aside.is_empty();
            if !owes_a_slice && let Some(job) = self.find(worker.index(), global_first) {
                self.chain(world, &mut worker, job);
                if std::mem::take(&mut worker.stepped_aside) {
                    since = worker.now;
                }
            } else if let Some(thread) = self.aside.pop() {
                return thread.give(worker.index());
            } else {
                if !self.gather(world, worker.index(), &mut found) {
                    let has_work = || self.has_work();
                    if !J::host(world, |wait, waker| self.idle.sleep_elsewhere_unless(has_work, wait, waker)) {
                        self.idle.sleep_unless(has_work);
                    }
                    self.watchdog.wake_one();
                }
                worker.take(worker.index());
                gathered = worker.now;
            }
        }
    }

    fn gather(&self, world: &J::World, index: usize, found: &mut Vec<J>) -> bool {
        let again = J::gather(world, found);
        if !found.is_empty()
            && self.with_queue(index, |queue| {
                queue.extend(found.drain(..));
                queue.len()
            }) > 1
        {
            self.idle.wake_one();
        }
        again
    }

    /// Runs a job and those that follow it, until they end or others have waited long enough.
    #[inline(never)]
    fn chain(&self, world: &J::World, worker: &mut WorkerContext<J>, mut job: J) {
        let began = worker.now;
        loop {
            let again = job.turn(world, worker);
            job = match (again, worker.next.take()) {
                (None, None) => return,
                (None, Some(next)) if worker.now - began < CHAIN => next,
                (Some(again), Some(next)) if worker.now - began < CHAIN => {
                    self.enqueue(worker.index(), again);
                    next
                }
                (Some(only), None) | (None, Some(only)) if !self.has_work_for(worker.index()) => only,
                (again, next) => {
                    return next.into_iter().chain(again).for_each(|job| self.enqueue(worker.index(), job));
                }
            };
        }
    }

    fn find(&self, index: usize, global_first: bool) -> Option<J> {
        let global = || if self.global.is_empty() { None } else { self.global.pop() };
        let local = || self.with_queue(index, VecDeque::pop_front);
        let own = if global_first { global().or_else(local) } else { local().or_else(global) };
        own.or_else(|| self.steal(index))
    }

    /// Takes the older half of another worker's queue.
    fn steal(&self, thief: usize) -> Option<J> {
        let others = (1..self.workers.len()).map(|step| (thief + step) % self.workers.len());
        others.filter(|&victim| self.workers[victim].len.load(Relaxed) > 0).find_map(|victim| {
            let mut stolen: VecDeque<_> =
                self.with_queue(victim, |queue| queue.drain(..queue.len().div_ceil(2)).collect());
            let first = stolen.pop_front()?;
            if !stolen.is_empty() {
                self.with_queue(thief, |queue| queue.append(&mut stolen));
                self.idle.wake_one();
            }
            Some(first)
        })
    }

    fn has_work_for(&self, index: usize) -> bool {
        self.workers[index].len.load(Relaxed) > 0 || !self.global.is_empty() || !self.aside.is_empty()
    }

    fn has_work(&self) -> bool {
        (0..self.workers.len()).any(|index| self.has_work_for(index))
    }
}
