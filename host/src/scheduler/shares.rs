//! Divides the workers' time between groups of jobs, in proportion to their weights. It has no threads and no clock.
//!
//! A group's virtual time is the time that it has used, divided by its weight. Of the groups that wait, the one with the least
//! goes next. A group that has been idle starts level with the last one that was picked, so it saves nothing up, and its first
//! job waits for no other group's backlog.

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use rustc_hash::FxHashMap;

use super::SLICE;
use super::spares::Aside;

/// One group's claim on the workers.
pub struct Share {
    id: u64,
    weight: AtomicU64,
    /// While this many of the group's jobs are set aside, it begins no other.
    max_aside: AtomicUsize,
    used: AtomicU64,
    /// A frozen group begins no job. Those that it has begun go on.
    is_frozen: AtomicBool,
}

impl Default for Share {
    fn default() -> Self {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let (id, used, is_frozen) = (LAST_ID.fetch_add(1, Relaxed), 0.into(), false.into());
        Self { id, weight: 1.into(), max_aside: usize::MAX.into(), used, is_frozen }
    }
}

impl Share {
    pub fn set(&self, weight: usize, max_aside: usize) {
        self.weight.store(weight.max(1) as u64, Relaxed);
        self.max_aside.store(max_aside.max(1), Relaxed);
    }

    /// The nanoseconds that the group has had on a worker.
    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub fn is_frozen(&self) -> bool {
        self.is_frozen.load(Relaxed)
    }
}

/// What a worker can do next.
pub enum Runnable<J> {
    Job(J),
    Aside(Aside),
}

struct Group<J> {
    share: &'static Share,
    virtual_time: u128,
    jobs: VecDeque<J>,
    aside: VecDeque<Aside>,
    /// The time that `jobs` have had since one of `aside` last went on.
    time_of_jobs: u64,
    is_held: bool,
}

impl<J> Group<J> {
    fn can_begin_job(&self) -> bool {
        !self.jobs.is_empty() && !self.share.is_frozen() && self.aside.len() < self.share.max_aside.load(Relaxed)
    }

    fn can_resume(&self) -> bool {
        !self.aside.is_empty() && !self.is_held
    }
}

pub struct Shares<J> {
    groups: FxHashMap<u64, Group<J>>,
    /// The virtual time and the id of each group that has something to run.
    ready: BTreeSet<(u128, u64)>,
    floor: u128,
}

impl<J> Default for Shares<J> {
    fn default() -> Self {
        Self { groups: FxHashMap::default(), ready: BTreeSet::new(), floor: 0 }
    }
}

impl<J> Shares<J> {
    /// How many groups have something to run.
    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    /// Changes a group, and keeps its place among those that are ready.
    fn change<R>(&mut self, share: &'static Share, change: impl FnOnce(&mut Group<J>) -> R) -> R {
        let group = self.groups.entry(share.id).or_insert_with(|| {
            let (jobs, aside) = Default::default();
            Group { share, virtual_time: 0, jobs, aside, time_of_jobs: 0, is_held: false }
        });
        if !self.ready.remove(&(group.virtual_time, share.id)) {
            group.virtual_time = group.virtual_time.max(self.floor);
        }
        let result = change(group);
        if group.can_begin_job() || group.can_resume() {
            self.ready.insert((group.virtual_time, share.id));
        }
        result
    }

    pub fn push(&mut self, share: &'static Share, runnable: Runnable<J>) {
        self.change(share, |group| match runnable {
            Runnable::Job(job) => group.jobs.push_back(job),
            Runnable::Aside(aside) => group.aside.push_back(aside),
        });
    }

    /// Within a group, the jobs that were set aside get every other slice.
    pub fn pop(&mut self) -> Option<Runnable<J>> {
        let &(virtual_time, id) = self.ready.first()?;
        self.floor = self.floor.max(virtual_time);
        let share = self.groups[&id].share;
        self.change(share, |group| {
            if group.can_resume() && (group.time_of_jobs >= SLICE || !group.can_begin_job()) {
                group.time_of_jobs = 0;
                group.aside.pop_front().map(Runnable::Aside)
            } else {
                group.jobs.pop_front().map(Runnable::Job)
            }
        })
    }

    /// Books time that a group has used. Returns whether what has used it is still the first in line.
    pub fn charge(&mut self, share: &'static Share, time: u64, is_long: bool) -> bool {
        share.used.fetch_add(time, Relaxed);
        let (virtual_time, has_rival) = self.change(share, |group| {
            group.virtual_time += (u128::from(time) << 32) / u128::from(share.weight.load(Relaxed));
            group.time_of_jobs += if is_long { 0 } else { time };
            (group.virtual_time, group.can_begin_job() || group.can_resume())
        });
        !has_rival && self.ready.first().is_none_or(|&(first, _)| virtual_time <= first)
    }

    pub fn freeze(&mut self, share: &'static Share, is_frozen: bool) {
        self.change(share, |_| share.is_frozen.store(is_frozen, Relaxed));
    }

    /// While a group is held, none of its jobs that are set aside goes on.
    pub fn hold(&mut self, share: &'static Share, is_held: bool) {
        self.change(share, |group| group.is_held = is_held);
    }

    pub fn is_held(&self, share: &Share) -> bool {
        self.groups.get(&share.id).is_some_and(|group| group.is_held)
    }

    /// The ids of the jobs that are set aside in held groups.
    pub fn held(&self) -> impl Iterator<Item = u64> {
        self.groups.values().filter(|group| group.is_held).flat_map(|group| &group.aside).map(|aside| aside.job)
    }

    /// Lets `take` remove jobs from each group's queue, and from the jobs that it has set aside unless those are held.
    pub fn search(&mut self, mut take: impl FnMut(&mut VecDeque<J>, &mut VecDeque<Aside>)) {
        let has_any = |group: &&Group<J>| !group.jobs.is_empty() || !group.aside.is_empty();
        let shares: Vec<_> = self.groups.values().filter(has_any).map(|group| group.share).collect();
        for share in shares {
            self.change(share, |group| {
                let mut none = VecDeque::new();
                take(&mut group.jobs, if group.is_held { &mut none } else { &mut group.aside });
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number and the share of its group.
    type Job = (usize, &'static Share);

    fn group(shares: &mut Shares<Job>, number: usize, weight: usize, jobs: usize) -> &'static Share {
        let share = &*Box::leak(Box::<Share>::default());
        share.set(weight, 1);
        (0..jobs).for_each(|_| shares.push(share, Runnable::Job((number, share))));
        share
    }

    /// Runs a job for this long and queues it again. Returns the number of its group.
    fn run(shares: &mut Shares<Job>, time: impl Fn(usize) -> u64) -> Option<usize> {
        let Runnable::Job((number, share)) = shares.pop()? else { unreachable!() };
        shares.charge(share, time(number), false);
        shares.push(share, Runnable::Job((number, share)));
        Some(number)
    }

    #[test]
    fn time_follows_the_weights_whatever_the_jobs_number_and_length() {
        let mut shares = Shares::default();
        let (light, heavy) = (group(&mut shares, 0, 1, 1000), group(&mut shares, 1, 3, 1));
        (0..100_000).for_each(|_| _ = run(&mut shares, |job| [3000, 70][job]));
        assert_eq!((100 * heavy.used() + light.used() / 2) / light.used(), 300);
    }

    #[test]
    fn a_group_that_wakes_goes_next_and_has_saved_nothing_up() {
        let mut shares = Shares::default();
        group(&mut shares, 0, 1, 5000);
        (0..1000).for_each(|_| _ = run(&mut shares, |_| 100));
        group(&mut shares, 1, 1, 5000);
        let order: Vec<_> = (0..100).filter_map(|_| run(&mut shares, |_| 100)).collect();
        assert_eq!((order[0], order.iter().sum::<usize>()), (1, 50));
    }

    #[test]
    fn a_frozen_group_keeps_its_jobs_and_runs_none() {
        let mut shares = Shares::default();
        let share = group(&mut shares, 7, 1, 1);
        shares.freeze(share, true);
        assert_eq!((shares.ready(), run(&mut shares, |_| 1)), (0, None));
        shares.freeze(share, false);
        assert_eq!(run(&mut shares, |_| 1), Some(7));
    }
}
