//! Where jobs wait for a worker.
//!
//! At first each worker has a queue, and there is a global one. Once the time is [divided](Queues::divide), every job waits
//! with its group instead, behind one lock. Urgent jobs come before either.
//!
//! A worker's jobs that have yet to begin wait apart from its others, and the two kinds take turns. So jobs that have begun
//! get to their end, and free what they hold, however many new ones a burst has made. Of the new ones, the latest mostly goes
//! first, so a tree of jobs is worked through one branch at a time and few are alive at once.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crossbeam_queue::SegQueue;
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::shares::{Runnable, Share, Shares};
use super::spares::Aside;

/// A value behind a lock, with a count that can be read without the lock.
struct Counted<T> {
    value: Mutex<T>,
    count: AtomicUsize,
}

trait Count: Default {
    fn count(&self) -> usize;
}

impl<T> Count for VecDeque<T> {
    fn count(&self) -> usize {
        self.len()
    }
}

/// One in this many turns of the new jobs goes to the oldest, so that none starves.
const TURN_OF_OLDEST: u8 = 32;

/// One worker's jobs.
struct Local<J> {
    begun: VecDeque<J>,
    new: VecDeque<J>,
    is_turn_of_new: bool,
    turns_of_new: u8,
}

impl<J> Default for Local<J> {
    fn default() -> Self {
        Self { begun: VecDeque::new(), new: VecDeque::new(), is_turn_of_new: false, turns_of_new: 0 }
    }
}

impl<J> Count for Local<J> {
    fn count(&self) -> usize {
        self.begun.len() + self.new.len()
    }
}

impl<J> Local<J> {
    #[inline]
    fn pop(&mut self) -> Option<J> {
        self.is_turn_of_new = !self.new.is_empty() && (!self.is_turn_of_new || self.begun.is_empty());
        if !self.is_turn_of_new {
            return self.begun.pop_front();
        }
        self.turns_of_new = (self.turns_of_new + 1) % TURN_OF_OLDEST;
        if self.turns_of_new == 0 { self.new.pop_front() } else { self.new.pop_back() }
    }

    fn take_older_half(&mut self) -> Self {
        let half = |jobs: &mut VecDeque<J>| jobs.drain(..jobs.len().div_ceil(2)).collect();
        Self { begun: half(&mut self.begun), new: half(&mut self.new), is_turn_of_new: true, turns_of_new: 0 }
    }
}

impl<J> Count for Shares<J> {
    fn count(&self) -> usize {
        self.ready()
    }
}

impl<T: Count> Counted<T> {
    fn new() -> Self {
        Self { value: Mutex::default(), count: AtomicUsize::new(0) }
    }

    #[inline]
    fn with<R>(&self, act: impl FnOnce(&mut T) -> R) -> R {
        let mut value = self.value.lock();
        let result = act(&mut value);
        self.count.store(value.count(), Relaxed);
        result
    }

    #[inline]
    fn any(&self) -> bool {
        self.count.load(Relaxed) > 0
    }
}

pub struct Queues<J> {
    global: SegQueue<J>,
    local: Box<[CachePadded<Counted<Local<J>>>]>,
    aside: Counted<VecDeque<Aside>>,
    urgent: Counted<VecDeque<Runnable<J>>>,
    is_divided: AtomicBool,
    shares: CachePadded<Counted<Shares<J>>>,
    pub share_of: fn(&mut J) -> &'static Share,
}

impl<J> Queues<J> {
    pub fn new(workers: usize, share_of: fn(&mut J) -> &'static Share) -> Self {
        Self {
            global: SegQueue::new(),
            local: (0..workers).map(|_| CachePadded::new(Counted::new())).collect(),
            aside: Counted::new(),
            urgent: Counted::new(),
            is_divided: AtomicBool::new(false),
            shares: CachePadded::new(Counted::new()),
            share_of,
        }
    }

    /// There is no way back. What is in the other queues by now is still found there.
    pub fn divide(&self) {
        self.is_divided.store(true, Relaxed);
    }

    #[inline]
    pub fn is_divided(&self) -> bool {
        self.is_divided.load(Relaxed)
    }

    pub fn with_shares<R>(&self, act: impl FnOnce(&mut Shares<J>) -> R) -> R {
        self.shares.with(act)
    }

    /// Queues a job for the worker at `index`, or for any.
    #[inline]
    pub fn push(&self, index: Option<usize>, job: J) {
        match index {
            _ if self.is_divided() => self.push_to_group(job),
            Some(index) => self.local[index].with(|local| local.begun.push_back(job)),
            None => self.global.push(job),
        }
    }

    /// Queues a job that has yet to begin.
    pub fn push_new(&self, index: usize, job: J) {
        if self.is_divided() {
            self.push_to_group(job)
        } else {
            self.local[index].with(|local| local.new.push_back(job))
        }
    }

    #[inline(never)]
    fn push_to_group(&self, mut job: J) {
        let share = (self.share_of)(&mut job);
        self.shares.with(|shares| shares.push(share, Runnable::Job(job)));
    }

    /// Returns whether there is more than one worker's work among them.
    pub fn push_all(&self, index: usize, jobs: &mut Vec<J>) -> bool {
        if self.is_divided() {
            return jobs.drain(..).map(|job| self.push_to_group(job)).count() > 1;
        }
        self.local[index].with(|local| {
            local.begun.extend(jobs.drain(..));
            local.count() > 1
        })
    }

    pub fn set_aside(&self, share: &'static Share, aside: Aside) {
        if self.is_divided() {
            self.shares.with(|shares| shares.push(share, Runnable::Aside(aside)));
        } else {
            self.aside.with(|queue| queue.push_back(aside));
        }
    }

    #[inline]
    pub fn has_aside(&self) -> bool {
        self.aside.any()
    }

    pub fn pop_aside(&self) -> Option<Aside> {
        self.aside.any().then(|| self.aside.with(VecDeque::pop_front))?
    }

    #[inline]
    pub fn has_urgent(&self) -> bool {
        self.urgent.any()
    }

    #[inline]
    pub fn pop_urgent(&self) -> Option<Runnable<J>> {
        self.urgent.any().then(|| self.urgent.with(VecDeque::pop_front))?
    }

    /// Finds a job that does not wait with its group. Also returns whether that has put more in this worker's queue.
    #[inline]
    pub fn pop(&self, index: usize, global_first: bool) -> Option<(J, bool)> {
        let global = || if self.global.is_empty() { None } else { self.global.pop() };
        let local = || self.local[index].with(Local::pop);
        let own = if global_first { global().or_else(local) } else { local().or_else(global) };
        own.map(|job| (job, false)).or_else(|| self.steal(index))
    }

    /// Takes the older half of another worker's queue.
    fn steal(&self, thief: usize) -> Option<(J, bool)> {
        let others = (1..self.local.len()).map(|step| &self.local[(thief + step) % self.local.len()]);
        others.filter(|victim| victim.any()).find_map(|victim| {
            let mut stolen = victim.with(Local::take_older_half);
            let (first, has_more) = (stolen.pop()?, stolen.count() > 0);
            if has_more {
                self.local[thief].with(|local| {
                    local.begun.append(&mut stolen.begun);
                    local.new.append(&mut stolen.new);
                });
            }
            Some((first, has_more))
        })
    }

    /// Moves the jobs that were queued before the time was divided to their groups.
    pub fn regroup(&self, index: usize) {
        while self.local.iter().any(|queue| queue.any()) || !self.global.is_empty() {
            self.pop(index, true).into_iter().for_each(|(job, _)| self.push_to_group(job));
        }
    }

    pub fn len_of(&self, index: usize) -> usize {
        self.local[index].count.load(Relaxed)
    }

    #[inline]
    pub fn has_work_for(&self, index: usize) -> bool {
        self.local[index].any() || !self.global.is_empty() || self.aside.any() || self.urgent.any() || self.shares.any()
    }

    pub fn has_work(&self) -> bool {
        (0..self.local.len()).any(|index| self.has_work_for(index))
    }

    /// Takes out the jobs that `is_wanted` picks, and the long ones whose id `is_wanted_aside` picks. A job that is on its way
    /// between two queues is missed.
    pub fn extract(
        &self,
        mut is_wanted: impl FnMut(&mut J) -> bool,
        is_wanted_aside: impl Fn(u64) -> bool,
    ) -> Vec<Runnable<J>> {
        let mut found = Vec::new();
        let mut search = |jobs: &mut VecDeque<J>, aside: &mut VecDeque<Aside>| {
            found.extend(extract(jobs, &mut is_wanted).into_iter().map(Runnable::Job));
            found.extend(extract(aside, |aside| is_wanted_aside(aside.job)).into_iter().map(Runnable::Aside));
        };
        // The global queue cannot be searched, so its jobs move to the first worker's.
        self.local[0]
            .with(|local| local.begun.extend(std::iter::from_fn(|| self.global.pop()).take(self.global.len())));
        for local in &self.local {
            local.with(|local| [&mut local.begun, &mut local.new].map(|jobs| search(jobs, &mut VecDeque::new())));
        }
        self.aside.with(|aside| search(&mut VecDeque::new(), aside));
        self.shares.with(|shares| shares.search(search));
        found
    }

    pub fn push_urgent(&self, runnables: Vec<Runnable<J>>) {
        self.urgent.with(|urgent| runnables.into_iter().rev().for_each(|runnable| urgent.push_front(runnable)));
    }
}

fn extract<T>(queue: &mut VecDeque<T>, mut is_wanted: impl FnMut(&mut T) -> bool) -> Vec<T> {
    let mut all = Vec::from(std::mem::take(queue));
    let wanted = all.extract_if(.., |item| is_wanted(item)).collect();
    *queue = all.into();
    wanted
}

#[test]
fn jobs_that_have_begun_and_new_ones_take_turns() {
    let mut local = Local { begun: [1, 2, 3, 4].into(), new: [10, 20].into(), ..Local::default() };
    assert!(std::iter::from_fn(|| local.pop()).eq([20, 1, 10, 2, 3, 4]));
}

#[test]
fn no_stream_of_new_jobs_starves_an_older_one() {
    let mut local = Local { new: ["old"].into(), ..Local::default() };
    assert!((0..TURN_OF_OLDEST).any(|_| {
        local.new.push_back("later");
        local.pop() == Some("old")
    }));
}
