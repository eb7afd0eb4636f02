//! Where jobs wait for a worker.
//!
//! At first each worker has a queue, and there is a global one. Once the time is [divided](Queues::divide), every job waits
//! with its group instead, behind one lock. Urgent jobs come before either.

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
    local: Box<[CachePadded<Counted<VecDeque<J>>>]>,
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
            Some(index) => self.local[index].with(|queue| queue.push_back(job)),
            None => self.global.push(job),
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
        self.local[index].with(|queue| {
            queue.extend(jobs.drain(..));
            queue.len() > 1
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
        let local = || self.local[index].with(VecDeque::pop_front);
        let own = if global_first { global().or_else(local) } else { local().or_else(global) };
        own.map(|job| (job, false)).or_else(|| self.steal(index))
    }

    /// Takes the older half of another worker's queue.
    fn steal(&self, thief: usize) -> Option<(J, bool)> {
        let others = (1..self.local.len()).map(|step| &self.local[(thief + step) % self.local.len()]);
        others.filter(|victim| victim.any()).find_map(|victim| {
            let mut stolen: VecDeque<_> = victim.with(|queue| queue.drain(..queue.len().div_ceil(2)).collect());
            let (first, has_more) = (stolen.pop_front()?, !stolen.is_empty());
            if has_more {
                self.local[thief].with(|queue| queue.append(&mut stolen));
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
        self.local[0].with(|queue| queue.extend(std::iter::from_fn(|| self.global.pop()).take(self.global.len())));
        self.local.iter().for_each(|queue| queue.with(|queue| search(queue, &mut VecDeque::new())));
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
