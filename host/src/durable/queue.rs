//! The way from durable actors to the writer, and back.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::actor::address::Address;
use crate::actor::failure::Outcome;
use crate::actor::key::Key;
use crate::clock::{self, MILLISECOND, SECOND};
use crate::histogram::Histogram;
use crate::store::{Changes, Epoch, Found, Read};

/// One transaction takes at most this many jobs, and no further one once it has this many bytes.
const BATCH_JOBS: usize = 1024;
const BATCH_BYTES: usize = 4 << 20;

/// The store counts as failing for this long after an error, which is longer than a sweep waits to try again. It does too
/// once a step has taken this long.
const TROUBLE_TIME: u64 = 3 * SECOND;

/// What one activation of an actor shares with the writer.
pub struct Handle {
    pub key: Key,
    pub address: Address,
    /// The epoch under which the actor was loaded, or zero before that. Only the writer touches it.
    epoch: AtomicI64,
    done: Mutex<Option<Done>>,
}

impl Handle {
    pub fn new(key: Key, address: Address) -> Arc<Self> {
        Arc::new(Self { key, address, epoch: AtomicI64::new(0), done: Mutex::default() })
    }

    pub(super) fn epoch(&self) -> Option<Epoch> {
        Some(self.epoch.load(Relaxed)).filter(|&epoch| epoch != 0)
    }

    pub(super) fn set_epoch(&self, epoch: Epoch) {
        self.epoch.store(epoch, Relaxed);
    }

    pub(super) fn finish(&self, done: Done) {
        *self.done.lock() = Some(done);
    }

    pub fn take_done(&self) -> Option<Done> {
        self.done.lock().take()
    }
}

/// An actor's first job loads it, and has no commit.
pub struct Job {
    pub handle: Arc<Handle>,
    pub commit: Option<Changes>,
    /// The size of the commit.
    pub bytes: usize,
    /// These see the commit.
    pub reads: Vec<Read>,
}

impl Job {
    /// The rows that it writes, and its reads.
    pub fn operations(&self) -> usize {
        (self.commit.as_ref().map_or(0, Changes::rows) + self.reads.len()).max(1)
    }
}

pub struct Done {
    /// The size of the actor's map, if the commit has changed it. After a failure, the activation must end.
    pub committed: Outcome<Option<usize>>,
    /// One for each read, unless the commit has failed.
    pub found: Vec<Outcome<Found>>,
}

/// What the writer has to attend to.
#[derive(Default)]
pub struct Batch {
    pub(super) jobs: VecDeque<Job>,
    /// Whether the cluster's members have changed, and so the owners of shards.
    pub(super) is_regrouped: bool,
    /// Whether something other than this node's actors has made work due.
    pub(super) wants_sweep: bool,
    pub(super) is_closed: bool,
}

#[derive(Default)]
pub struct Queue {
    waiting: Mutex<Batch>,
    /// The jobs of tenants that are over their rate, by the time at which each may go. This is locked under `waiting`.
    delayed: Mutex<BTreeMap<(u64, Address), Job>>,
    changed: Condvar,
    /// How many transactions have written to the store.
    pub(super) syncs: Arc<AtomicU64>,
    pub commits: Arc<Commits>,
    health: Mutex<Health>,
}

/// Meters of the commits. A commit has the changes of one actor, and a transaction has many commits.
#[derive(Default)]
pub struct Commits {
    pub done: AtomicU64,
    pub failed: AtomicU64,
    pub transaction_time: Histogram,
}

#[derive(Clone, Copy, Default)]
struct Health {
    /// When the writer began the step that it is in.
    busy_since: Option<u64>,
    failed_at: Option<u64>,
}

impl Queue {
    fn change(&self, change: impl FnOnce(&mut Batch)) {
        change(&mut self.waiting.lock());
        self.changed.notify_one();
    }

    pub fn push(&self, job: Job) {
        self.change(|waiting| waiting.jobs.push_back(job));
    }

    /// Like [`push`](Self::push), but not before `time`.
    pub fn push_at(&self, time: u64, job: Job) {
        if time <= clock::now() {
            return self.push(job);
        }
        self.change(|_| _ = self.delayed.lock().insert((time, job.handle.address), job));
    }

    /// Lets the delayed jobs go whose keys `is_wanted` picks.
    pub fn hasten(&self, is_wanted: impl Fn(&Key) -> bool) {
        self.change(|waiting| {
            waiting
                .jobs
                .extend(self.delayed.lock().extract_if(.., |_, job| is_wanted(&job.handle.key)).map(|(_, job)| job));
        });
    }

    /// Moves the delayed jobs that are due to the others, and returns how long it is until the next.
    fn admit_due(&self, waiting: &mut Batch) -> Duration {
        let mut delayed = self.delayed.lock();
        while let Some(first) = delayed.first_entry() {
            match first.key().0.saturating_sub(clock::now()) {
                0 => waiting.jobs.push_back(first.remove()),
                left => return Duration::from_nanos(left.max(MILLISECOND)),
            }
        }
        Duration::MAX
    }

    pub fn regroup(&self) {
        self.change(|waiting| waiting.is_regrouped = true);
    }

    pub fn sweep_now(&self) {
        self.change(|waiting| waiting.wants_sweep = true);
    }

    /// Has the writer end, and let go of the store.
    pub fn close(&self) {
        self.change(|waiting| waiting.is_closed = true);
    }

    /// The writer begins a step, or with `None` has ended one.
    pub(super) fn note_step(&self, busy_since: Option<u64>, has_failed: bool) {
        let mut health = self.health.lock();
        health.busy_since = busy_since;
        health.failed_at = has_failed.then(clock::now).or(health.failed_at);
    }

    pub fn is_failing(&self) -> bool {
        let (Health { busy_since, failed_at }, now) = (*self.health.lock(), clock::now());
        failed_at.is_some_and(|time| busy_since.unwrap_or(now) < time + TROUBLE_TIME)
            || busy_since.is_some_and(|since| now > since + TROUBLE_TIME)
    }

    pub fn syncs(&self) -> u64 {
        self.syncs.load(Relaxed)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.lock().is_empty()
    }

    /// Takes the oldest jobs. If there is nothing to take, it first waits for at most `patience`.
    pub fn take(&self, patience: Duration) -> Batch {
        let mut waiting = self.waiting.lock();
        let patience = patience.min(self.admit_due(&mut waiting));
        if waiting.is_empty() && !patience.is_zero() {
            self.changed.wait_for(&mut waiting, patience);
            self.admit_due(&mut waiting);
        }
        let mut bytes = 0;
        let fits = |job: &&Job| {
            bytes += job.bytes;
            bytes - job.bytes < BATCH_BYTES
        };
        let count = waiting.jobs.iter().take(BATCH_JOBS).take_while(fits).count();
        let rest = waiting.jobs.split_off(count);
        std::mem::replace(&mut waiting, Batch { jobs: rest, ..Batch::default() })
    }
}

impl Batch {
    fn is_empty(&self) -> bool {
        self.jobs.is_empty() && !(self.is_regrouped || self.wants_sweep || self.is_closed)
    }
}
