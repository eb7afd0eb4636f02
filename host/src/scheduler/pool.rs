//! The run queues, and the loop of a worker.
//!
//! A job that a turn wakes runs next on the same worker, while its message is in the cache. Nothing
//! starves: such a chain ends after [`CHAIN`], the local and the global queue take turns, a worker
//! with neither steals, and jobs that were set aside get every other [`SLICE`].

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Waker;
use std::time::Duration;

use crossbeam_queue::SegQueue;
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::seat::Seat;
use super::sleep::Sleep;
use super::spares::{Handover, Reserve};
use super::weights::Weight;
use crate::clock::{MICROSECOND, MILLISECOND};

/// The watchdog's period. A job may be set aside once it has run for a whole one.
pub const SLICE: u64 = 2 * MILLISECOND;

const CHAIN: u64 = 50 * MICROSECOND;

/// How often a worker that has work gathers more.
const GATHERING: u64 = 200 * MICROSECOND;

/// The watchdog sleeps once it has found every worker asleep this many times in a row.
const IDLE_TICKS: u32 = 4;

pub trait Job: Sized + Send + 'static {
    /// What every turn needs, the scheduler among it.
    type World: AsRef<Scheduler<Self>> + Send + Sync;

    /// Looks for jobs that nobody will submit, without blocking. Returns whether to look again before
    /// sleeping. It is called in between turns too.
    fn gather(world: &Self::World, found: &mut Vec<Self>) -> bool;

    /// Runs between two chains of turns, with a recent time. It must be brief.
    fn tend(world: &Self::World, now: u64);

    /// For an idle worker. If the world has a place for it to sleep, `sleep` gets the way to wait there and the waker
    /// that ends the wait.
    fn host(world: &Self::World, sleep: impl FnOnce(&dyn Fn(), Waker)) -> bool;

    /// Takes one turn. If the job has more to do, it comes back.
    fn turn(self, world: &Self::World, seat: &mut Seat<Self>) -> Option<Self>;
}

struct Place<J> {
    queue: Mutex<VecDeque<J>>,
    /// The queue's length, for those who only look.
    len: AtomicUsize,
    weight: Weight,
}

pub struct Scheduler<J> {
    global: SegQueue<J>,
    places: Box<[CachePadded<Place<J>>]>,
    /// Threads in the middle of a long job.
    aside: SegQueue<Handover>,
    most_aside: usize,
    reserve: Reserve,
    workers: CachePadded<Sleep>,
    watchdog: Sleep,
}

impl<J: Job> Scheduler<J> {
    pub fn new(weights: impl Iterator<Item = Weight>, most_aside: usize) -> Self {
        let place = |weight| CachePadded::new(Place { queue: Mutex::default(), len: AtomicUsize::new(0), weight });
        Self {
            global: SegQueue::new(),
            places: weights.map(place).collect(),
            aside: SegQueue::new(),
            most_aside,
            reserve: Reserve::default(),
            workers: CachePadded::default(),
            watchdog: Sleep::default(),
        }
    }

    pub fn start(&self, world: &Arc<J::World>) -> io::Result<()> {
        (0..self.places.len()).try_for_each(|place| self.engage(world).map(|thread| thread.give(place)))
    }

    /// For a scheduler of one worker that has not been started: has a job take a turn on this thread.
    pub fn run_here(&self, world: &J::World, job: J) {
        let mut seat = Seat::default();
        seat.take(0);
        job.turn(world, &mut seat).into_iter().chain(seat.next.take()).for_each(|job| self.global.push(job));
    }

    /// For the same: takes all jobs that wait.
    pub fn take_all(&self) -> impl Iterator<Item = J> {
        std::iter::from_fn(|| self.find(0, true))
    }

    pub fn workers(&self) -> usize {
        self.places.len()
    }

    /// The length of a worker's own queue.
    pub fn queued(&self, place: usize) -> usize {
        self.places[place].len.load(Relaxed)
    }

    #[inline]
    pub fn weight(&self, seat: &Seat<J>) -> Weight {
        self.places[seat.place()].weight
    }

    /// Queues a job from any thread.
    pub fn submit(&self, job: J) {
        self.global.push(job);
        self.workers.wake_one();
    }

    /// Has a job run right after this turn. One that had that spot goes to the queue.
    #[inline]
    pub fn follow(&self, seat: &mut Seat<J>, job: J) {
        if let Some(earlier) = seat.next.replace(job) {
            self.enqueue(seat.place(), earlier);
        }
    }

    /// For a turn that goes on for long: lets other workers have the job that was to follow it, and any others.
    pub fn release_next(&self, seat: &mut Seat<J>) {
        if let Some(job) = seat.next.take() {
            self.enqueue(seat.place(), job);
        }
        self.call_for_help();
    }

    /// A worker that slept elsewhere has taken the wake-ups of all the jobs that came meanwhile.
    fn call_for_help(&self) {
        if self.workers.sleepers() > 0 && self.has_work() {
            self.workers.wake_one();
        }
    }

    /// If others wait, gives the place to a spare thread, and blocks until this job's next slice. With
    /// no thread to be had, the job keeps its place.
    pub fn step_aside(&self, world: &Arc<J::World>, seat: &mut Seat<J>) {
        if !self.has_work() || self.workers.sleepers() > 0 || self.aside.len() >= self.most_aside {
            return;
        }
        let Ok(spare) = self.engage(world) else { return };
        let (handover, place) = Handover::new();
        self.aside.push(handover);
        spare.give(seat.place());
        seat.stepped_aside = true;
        self.workers.wake_one();
        seat.take(place.recv().expect("a worker hands its place to each thread that it takes from the queue"));
    }

    /// Calls `tick` once a slice, for as long as any worker is awake.
    pub fn watch(&self, tick: impl Fn()) -> ! {
        let is_busy = || self.workers.sleepers() < self.places.len();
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

    fn engage(&self, world: &Arc<J::World>) -> io::Result<Handover> {
        let world = world.clone();
        self.reserve.engage(move |first| {
            let scheduler: &Self = (*world).as_ref();
            let mut place = Some(first);
            while let Some(given) = place {
                scheduler.work(&world, given);
                place = scheduler.reserve.wait();
            }
        })
    }

    /// Returns once the thread has given its place away.
    fn work(&self, world: &J::World, place: usize) {
        let mut seat = Seat::default();
        seat.take(place);
        let (mut since, mut gathered) = (seat.now, seat.now);
        let (mut global_first, mut found) = (false, Vec::new());
        loop {
            if seat.now >= gathered + GATHERING {
                self.gather(world, seat.place(), &mut found);
                self.call_for_help();
                gathered = seat.now;
            }
            J::tend(world, seat.now);
            global_first = !global_first;
            let owes_a_slice = seat.now >= since + SLICE && !self.aside.is_empty();
            if !owes_a_slice && let Some(job) = self.find(seat.place(), global_first) {
                self.chain(world, &mut seat, job);
                if std::mem::take(&mut seat.stepped_aside) {
                    since = seat.now;
                }
            } else if let Some(thread) = self.aside.pop() {
                return thread.give(seat.place());
            } else {
                if !self.gather(world, seat.place(), &mut found) {
                    let has_work = || self.has_work();
                    if !J::host(world, |wait, waker| self.workers.sleep_elsewhere_unless(has_work, wait, waker)) {
                        self.workers.sleep_unless(has_work);
                    }
                    self.watchdog.wake_one();
                }
                seat.take(seat.place());
                gathered = seat.now;
            }
        }
    }

    fn gather(&self, world: &J::World, place: usize, found: &mut Vec<J>) -> bool {
        let again = J::gather(world, found);
        if !found.is_empty()
            && self.with_queue(place, |queue| {
                queue.extend(found.drain(..));
                queue.len()
            }) > 1
        {
            self.workers.wake_one();
        }
        again
    }

    /// Runs a job and those that follow it, until they end or others have waited long enough.
    #[inline(never)]
    fn chain(&self, world: &J::World, seat: &mut Seat<J>, mut job: J) {
        let began = seat.now;
        loop {
            let again = job.turn(world, seat);
            job = match (again, seat.next.take()) {
                (None, None) => return,
                (None, Some(next)) if seat.now - began < CHAIN => next,
                (Some(again), Some(next)) if seat.now - began < CHAIN => {
                    self.enqueue(seat.place(), again);
                    next
                }
                (Some(only), None) | (None, Some(only)) if !self.has_work_for(seat.place()) => only,
                (again, next) => return next.into_iter().chain(again).for_each(|job| self.enqueue(seat.place(), job)),
            };
        }
    }

    fn enqueue(&self, place: usize, job: J) {
        self.with_queue(place, |queue| queue.push_back(job));
        self.workers.wake_one();
    }

    fn with_queue<T>(&self, place: usize, act: impl FnOnce(&mut VecDeque<J>) -> T) -> T {
        let place = &self.places[place];
        let mut queue = place.queue.lock();
        let result = act(&mut queue);
        place.len.store(queue.len(), Relaxed);
        result
    }

    fn find(&self, place: usize, global_first: bool) -> Option<J> {
        let global = || if self.global.is_empty() { None } else { self.global.pop() };
        let local = || self.with_queue(place, VecDeque::pop_front);
        let own = if global_first { global().or_else(local) } else { local().or_else(global) };
        own.or_else(|| self.steal(place))
    }

    /// Takes the older half of another worker's queue.
    fn steal(&self, thief: usize) -> Option<J> {
        let others = (1..self.places.len()).map(|step| (thief + step) % self.places.len());
        others.filter(|&victim| self.places[victim].len.load(Relaxed) > 0).find_map(|victim| {
            let mut loot: VecDeque<_> =
                self.with_queue(victim, |queue| queue.drain(..queue.len().div_ceil(2)).collect());
            let first = loot.pop_front()?;
            if !loot.is_empty() {
                self.with_queue(thief, |queue| queue.append(&mut loot));
                self.workers.wake_one();
            }
            Some(first)
        })
    }

    fn has_work_for(&self, place: usize) -> bool {
        self.places[place].len.load(Relaxed) > 0 || !self.global.is_empty() || !self.aside.is_empty()
    }

    fn has_work(&self) -> bool {
        (0..self.places.len()).any(|place| self.has_work_for(place))
    }
}
