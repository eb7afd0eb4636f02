//! The loop of a worker.
//!
//! A job that a turn wakes runs next on the same worker, while its message is in the cache. Nothing
//! starves: such a chain ends after [`CHAIN`], the local and the global queue take turns, a worker
//! with neither steals, and jobs that were set aside get every other [`SLICE`].
//!
//! Once the time is divided between groups, a chain stays within one group, and its time is booked to that group.

use std::cell::Cell;
use std::io;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Waker;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::SLICE;
use super::queues::Queues;
use super::shares::{Runnable, Share};
use super::sleep::Sleep;
use super::spares::{Aside, Handover, Reserve};
use super::weights::Weight;
use super::worker::WorkerContext;
use crate::clock::{self, MICROSECOND};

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

thread_local! {
    /// Up to when this thread's time has been booked to a group.
    static BOOKED_UNTIL: Cell<u64> = const { Cell::new(0) };
}

pub struct Scheduler<J> {
    queues: Queues<J>,
    weights: Box<[Weight]>,
    /// How many threads are in the middle of a long job, and have no worker.
    aside: AtomicUsize,
    max_aside: usize,
    /// How many jobs run on threads that are no workers, and need the watchdog too.
    watched: AtomicUsize,
    reserve: Reserve,
    idle: CachePadded<Sleep>,
    watchdog: Sleep,
}

impl<J> Scheduler<J> {
    pub fn new(weights: Box<[Weight]>, max_aside: usize, share_of: fn(&mut J) -> &'static Share) -> Self {
        let (aside, watched, reserve, idle, watchdog) = Default::default();
        Self {
            queues: Queues::new(weights.len(), share_of),
            weights,
            aside,
            max_aside,
            watched,
            reserve,
            idle,
            watchdog,
        }
    }

    /// Queues a job from any thread.
    pub fn submit(&self, job: J) {
        self.queues.push(None, job);
        self.idle.wake_one();
    }

    /// Schedules a job to run right after this turn. A job that was already next goes to the queue.
    #[inline]
    pub fn follow(&self, worker: &mut WorkerContext<J>, job: J) {
        if let Some(earlier) = worker.next.replace(job) {
            self.enqueue(worker.index(), earlier);
        }
    }

    /// Like [`follow`](Self::follow), for a job that has yet to begin. It waits itself if another job is next.
    pub fn begin(&self, worker: &mut WorkerContext<J>, job: J) {
        if worker.next.is_none() {
            worker.next = Some(job);
        } else {
            self.queues.push_new(worker.index(), job);
            self.idle.wake_one();
        }
    }

    fn enqueue(&self, index: usize, job: J) {
        self.queues.push(Some(index), job);
        self.idle.wake_one();
    }

    /// From now on, the workers' time is divided by the jobs' shares.
    pub fn divide_time(&self) {
        self.queues.divide();
    }

    pub fn is_time_divided(&self) -> bool {
        self.queues.is_divided()
    }

    /// A frozen group's jobs wait, unless they are expedited. The time must be divided.
    pub fn freeze(&self, share: &'static Share, is_frozen: bool) {
        self.queues.with_shares(|shares| shares.freeze(share, is_frozen));
        self.idle.wake_one();
    }

    /// While a group is held, each of its long jobs stops at its next slice. The time must be divided.
    pub fn hold(&self, share: &'static Share, is_held: bool) {
        self.queues.with_shares(|shares| shares.hold(share, is_held));
        self.idle.wake_one();
    }

    /// The ids of the long jobs that [`hold`](Self::hold) has stopped.
    pub fn held(&self) -> Vec<u64> {
        self.queues.with_shares(|shares| shares.held().collect())
    }

    /// Takes the waiting jobs that `is_wanted` picks out of the queues. It can miss one, so repeat it until it has worked.
    pub fn extract(&self, is_wanted: impl FnMut(&mut J) -> bool) -> Vec<J> {
        let found = self.queues.extract(is_wanted, |_| false);
        self.idle.wake_one();
        found
            .into_iter()
            .filter_map(|runnable| if let Runnable::Job(job) = runnable { Some(job) } else { None })
            .collect()
    }

    /// Like [`extract`](Self::extract), and gives those jobs their next turn before all others. A long job that is set
    /// aside is picked by its id.
    pub fn expedite(&self, is_wanted: impl FnMut(&mut J) -> bool, is_wanted_aside: impl Fn(u64) -> bool) {
        self.queues.push_urgent(self.queues.extract(is_wanted, is_wanted_aside));
        self.idle.wake_one();
    }

    /// Keeps the watchdog ticking while this thread, which is no worker, runs `work`.
    pub fn watched<R>(&self, work: impl FnOnce() -> R) -> R {
        self.watched.fetch_add(1, Relaxed);
        self.watchdog.wake_one();
        let result = work();
        self.watched.fetch_sub(1, Relaxed);
        result
    }
}

impl<J: Job> Scheduler<J> {
    pub fn start(&self, world: &'static J::World) -> io::Result<()> {
        (0..self.workers()).try_for_each(|index| self.engage(world).map(|thread| thread.give(index)))
    }

    /// Runs one turn of a job on this thread. The scheduler must have one worker, and not have been started.
    pub fn run_here(&self, world: &J::World, job: J) {
        let mut worker = WorkerContext::default();
        worker.take(0);
        job.turn(world, &mut worker).into_iter().chain(worker.next.take()).for_each(|job| self.queues.push(None, job));
    }

    /// Takes all waiting jobs. Like [`run_here`](Self::run_here), this is for a scheduler of one worker that has not
    /// been started.
    pub fn take_all(&self) -> impl Iterator<Item = J> {
        std::iter::from_fn(|| self.find(0, true))
    }

    pub fn workers(&self) -> usize {
        self.weights.len()
    }

    /// The length of a worker's own queue.
    pub fn queued(&self, index: usize) -> usize {
        self.queues.len_of(index)
    }

    #[inline]
    pub fn weight(&self, worker: &WorkerContext<J>) -> Weight {
        self.weights[worker.index()]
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
        if self.idle.sleepers() > 0 && self.queues.has_work() {
            self.idle.wake_one();
        }
    }

    /// If other jobs should go first, hands the worker to a spare thread, and blocks until the next slice of the job with
    /// this share and id. If no thread is available, the job keeps its worker.
    pub fn step_aside(&self, world: &'static J::World, worker: &mut WorkerContext<J>, share: &'static Share, job: u64) {
        let (mut is_first, mut is_held) = (false, false);
        if self.queues.is_divided() {
            let time = unbooked_time();
            (is_first, is_held) =
                self.queues.with_shares(|shares| (shares.charge(share, time, true), shares.is_held(share)));
        }
        let is_in_the_way =
            (!is_first || self.queues.has_urgent()) && self.queues.has_work() && self.idle.sleepers() == 0;
        // Urgent jobs have a few threads in reserve.
        let max_aside = self.max_aside + usize::from(self.queues.has_urgent()) * self.workers();
        if !is_held && (!is_in_the_way || self.aside.load(Relaxed) >= max_aside) {
            return;
        }
        let Ok(spare) = self.engage(world) else { return };
        let (handover, receiver) = Handover::new();
        self.aside.fetch_add(1, Relaxed);
        self.queues.set_aside(share, Aside { handover, job });
        spare.give(worker.index());
        worker.stepped_aside = true;
        self.idle.wake_one();
        worker.take(receiver.recv().expect("a worker hands its index to each thread that it takes from the queue"));
        self.aside.fetch_sub(1, Relaxed);
        BOOKED_UNTIL.set(worker.now);
    }

    /// Calls `tick` once a slice, for as long as any worker is awake.
    pub fn watch(&self, tick: impl Fn()) -> ! {
        let is_busy = || self.idle.sleepers() < self.workers() || self.watched.load(Relaxed) > 0;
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
            let owes_a_slice = worker.now >= since + SLICE && self.queues.has_aside();
            match self.pick(worker.index(), global_first, owes_a_slice) {
                Some(Runnable::Job(job)) => {
                    if self.queues.is_divided() {
                        self.chain_in_group(world, &mut worker, job);
                    } else {
                        self.chain(world, &mut worker, job);
                    }
                    if std::mem::take(&mut worker.stepped_aside) {
                        since = worker.now;
                    }
                }
                Some(Runnable::Aside(aside)) => return aside.handover.give(worker.index()),
                None => {
                    if !self.gather(world, worker.index(), &mut found) {
                        let has_work = || self.queues.has_work();
                        if !J::host(world, |wait, waker| self.idle.sleep_elsewhere_unless(has_work, wait, waker)) {
                            self.idle.sleep_unless(has_work);
                        }
                        self.watchdog.wake_one();
                    } else if !self.queues.has_work_for(worker.index()) {
                        // The thread that would bring the next job may be waiting for this very core.
                        std::thread::yield_now();
                    }
                    worker.take(worker.index());
                    gathered = worker.now;
                }
            }
        }
    }

    #[inline]
    fn pick(&self, index: usize, global_first: bool, owes_a_slice: bool) -> Option<Runnable<J>> {
        let job = || match self.queues.is_divided() {
            _ if owes_a_slice => None,
            false => self.find(index, global_first).map(Runnable::Job),
            true => self.pick_by_share(index),
        };
        self.queues.pop_urgent().or_else(job).or_else(|| self.queues.pop_aside().map(Runnable::Aside))
    }

    #[inline(never)]
    fn pick_by_share(&self, index: usize) -> Option<Runnable<J>> {
        self.queues.regroup(index);
        let runnable = self.queues.with_shares(|shares| shares.pop())?;
        self.wake_if_work_waits();
        Some(runnable)
    }

    #[inline]
    fn find(&self, index: usize, global_first: bool) -> Option<J> {
        let (job, has_stolen_more) = self.queues.pop(index, global_first)?;
        if has_stolen_more {
            self.idle.wake_one();
        }
        Some(job)
    }

    fn gather(&self, world: &J::World, index: usize, found: &mut Vec<J>) -> bool {
        let again = J::gather(world, found);
        if !found.is_empty() && self.queues.push_all(index, found) {
            self.idle.wake_one();
        }
        again
    }

    /// Runs a job and those that follow it, until they end or others have waited long enough.
    #[inline(never)]
    fn chain(&self, world: &J::World, worker: &mut WorkerContext<J>, mut job: J) {
        let began = worker.now;
        let is_undisturbed = |index| !self.queues.has_work_for(index) && !self.queues.is_divided();
        loop {
            let again = job.turn(world, worker);
            job = match (again, worker.next.take()) {
                (None, None) => return,
                (None, Some(next)) if worker.now - began < CHAIN => next,
                (Some(again), Some(next)) if worker.now - began < CHAIN => {
                    self.enqueue(worker.index(), again);
                    next
                }
                (Some(only), None) | (None, Some(only)) if is_undisturbed(worker.index()) => only,
                (again, next) => {
                    return next.into_iter().chain(again).for_each(|job| self.enqueue(worker.index(), job));
                }
            };
        }
    }

    /// Like [`chain`](Self::chain), once the time is divided.
    #[inline(never)]
    fn chain_in_group(&self, world: &J::World, worker: &mut WorkerContext<J>, mut job: J) {
        let (share, began) = ((self.queues.share_of)(&mut job), clock::now());
        BOOKED_UNTIL.set(began);
        let rest = loop {
            let again = job.turn(world, worker);
            let may_go_on = worker.now < began + CHAIN && !share.is_frozen();
            match worker.next.take_if(|next| may_go_on && ptr::eq((self.queues.share_of)(next), share)) {
                Some(next) => job = next,
                None => break worker.next.take().into_iter().chain(again),
            }
            again.into_iter().for_each(|again| self.enqueue(worker.index(), again));
        };
        let (time, is_long) = (unbooked_time(), worker.stepped_aside);
        self.queues.with_shares(|shares| shares.charge(share, time, is_long));
        // This worker is about to pick again, and then wakes another if there is more.
        rest.for_each(|job| self.queues.push(None, job));
    }
}

/// Returns the time since this thread's time was last booked, which counts as booked from now on.
fn unbooked_time() -> u64 {
    let now = clock::now();
    // A job that began before the time was divided has no such moment.
    Some(BOOKED_UNTIL.replace(now)).filter(|&then| then > 0).map_or(0, |then| now.saturating_sub(then))
}
