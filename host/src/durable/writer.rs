//! The one thread that a node's durable actors reach the store through. Each step commits all that has queued during the
//! last, so the busier the node, the more turns share a sync.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::queue::{Batch, Commits, Done, Job, Queue};
use super::sweep::Sweeps;
use super::{Node, wall_time};
use crate::actor::failure::{Failure, Outcome, Status};
use crate::clock::{self, SECOND};
use crate::log::Level;
use crate::store::{self, Commit, Epochs, Store};

pub struct Writer {
    store: Store,
    epochs: Epochs,
    sweeps: Sweeps,
    meters: Arc<Commits>,
    /// After the members have changed, no shard is taken for this long. Its old owner can finish its commits meanwhile.
    grace: u64,
    grace_ends: u64,
    /// The loads that wait for the grace to end.
    postponed: Vec<Job>,
    /// The last error that was logged, until a commit succeeds.
    trouble: Option<String>,
    /// Whether the current step has met an error.
    has_failed: bool,
}

impl Writer {
    /// `modules` are the node's durable modules.
    pub fn new(store: Store, queue: &Queue, is_shared: bool, modules: Vec<String>, grace: Duration) -> Self {
        let (sweeps, grace) = (Sweeps::new(modules, is_shared), grace.as_nanos() as u64);
        Self {
            store,
            epochs: Epochs::new(queue.syncs.clone()),
            sweeps,
            meters: queue.commits.clone(),
            grace,
            grace_ends: 0,
            postponed: Vec::new(),
            trouble: None,
            has_failed: false,
        }
    }

    /// Returns once the queue is closed.
    pub fn run(mut self, queue: &Queue, node: &impl Node) {
        loop {
            // Work is due by the wall clock, which can jump ahead during the wait.
            let patience = self.next_time().saturating_sub(clock::now()).min(SECOND);
            let batch = queue.take(Duration::from_nanos(patience));
            if batch.is_closed {
                return;
            }
            queue.note_step(Some(clock::now()), false);
            self.step(batch, node);
            queue.note_step(None, std::mem::take(&mut self.has_failed));
        }
    }

    /// When there is next something to do, even if no job comes.
    pub fn next_time(&self) -> u64 {
        self.sweeps.next_time().min(if self.postponed.is_empty() { u64::MAX } else { self.grace_ends })
    }

    pub fn step(&mut self, Batch { jobs, is_regrouped, wants_sweep, .. }: Batch, node: &impl Node) {
        if is_regrouped {
            self.epochs.doubt_all();
            self.grace_ends = clock::now() + self.grace;
        }
        if is_regrouped || wants_sweep {
            self.sweeps.start_over(node.modules());
        }
        let jobs = std::mem::take(&mut self.postponed).into_iter().chain(jobs);
        let (commits, others): (Vec<_>, Vec<_>) = jobs.partition(|job| job.commit.is_some());
        let (loads, reads): (Vec<_>, Vec<_>) = others.into_iter().partition(|job| job.handle.epoch().is_none());
        // These go first, so that their actors run during the sync.
        let loads = self.give_epochs(loads, node);
        self.read(loads.into_iter().chain(reads).map(|job| (job, None)).collect(), node);
        let committed = self.commit(commits, node);
        self.read(committed, node);
        if let Err(error) = self.sweeps.run(&mut self.store, node) {
            self.report(&error, node);
        }
    }

    /// Returns the loads that can go ahead.
    fn give_epochs(&mut self, loads: Vec<Job>, node: &impl Node) -> Vec<Job> {
        let (mut ready, mut lacking) = (Vec::new(), Vec::new());
        for job in loads {
            let key = &job.handle.key;
            if self.epochs.for_load(key).is_some() {
                ready.push(job);
            } else if !node.owns(key) {
                fail(&job, Failure::moved(key), node);
            } else if clock::now() < self.grace_ends {
                self.postponed.push(job);
            } else {
                lacking.push(job);
            }
        }
        match self.epochs.take(&mut self.store, lacking.iter().map(|job| &job.handle.key)) {
            Ok(()) => ready.append(&mut lacking),
            Err(error) => {
                let failure = self.cannot_read(&error, node);
                lacking.iter().for_each(|job| fail(job, failure.clone(), node));
            }
        }
        for Job { handle, .. } in &ready {
            handle.set_epoch(self.epochs.for_load(&handle.key).expect("it was there, or has been taken"));
        }
        ready
    }

    /// Returns the jobs that have been committed, each with the new size of its map.
    fn commit(&mut self, jobs: Vec<Job>, node: &impl Node) -> Vec<(Job, Option<usize>)> {
        let commits: Vec<_> = jobs
            .iter()
            .filter_map(|job| {
                Some(Commit { key: &job.handle.key, epoch: job.handle.epoch()?, changes: job.commit.as_ref()? })
            })
            .collect();
        assert_eq!(commits.len(), jobs.len(), "an actor commits only after its load");
        if commits.is_empty() {
            return Vec::new();
        }
        let unknown = |cause: &str| Status::OUTCOME_UNKNOWN.because(format!("the outcome is unknown: {cause}"));
        let began = clock::now();
        let outcome = self.epochs.commit(&mut self.store, &commits, wall_time());
        self.meters.transaction_time.add(clock::now() - began, 1);
        let done = outcome.as_ref().map_or(0, |receipts| receipts.iter().flatten().count());
        self.meters.done.fetch_add(done as u64, Relaxed);
        self.meters.failed.fetch_add((commits.len() - done) as u64, Relaxed);
        let receipts = match outcome {
            Ok(receipts) => receipts,
            Err(error) => {
                let failure = unknown(&format!("the store has failed: {}", self.report(&error, node)));
                jobs.iter().for_each(|job| fail(job, failure.clone(), node));
                self.sweeps.start_over(node.modules());
                return Vec::new();
            }
        };
        if commits.iter().any(|commit| !commit.changes.is_empty()) && self.trouble.take().is_some() {
            node.log(Level::Info, None, format_args!("the store works again"));
        }
        let mut committed = Vec::with_capacity(jobs.len());
        for (job, receipt) in jobs.into_iter().zip(receipts) {
            let Some((changes, receipt)) = job.commit.as_ref().zip(receipt) else {
                fail(&job, unknown(&format!("another node has taken {}", job.handle.key)), node);
                continue;
            };
            if receipt.has_parked {
                node.log(
                    Level::Error,
                    Some(&job.handle.key),
                    format_args!("work of {} is parked: see `waspnest store parked`", job.handle.key),
                );
            }
            self.sweeps.note_commit(&job.handle.key, changes, node);
            committed.push((job, receipt.map_bytes));
        }
        committed
    }

    /// Does the reads of these jobs, and tells their actors. A job without reads waits for none.
    fn read(&mut self, jobs: Vec<(Job, Option<usize>)>, node: &impl Node) {
        let (finished, reading): (Vec<_>, Vec<_>) = jobs.into_iter().partition(|(job, _)| job.reads.is_empty());
        for (job, map_bytes) in finished {
            finish(&job, Done { committed: Ok(map_bytes), found: Vec::new() }, node);
        }
        // Each read can give a page, so they are taken in parts.
        for jobs in reading.chunks(64) {
            let reads: Vec<_> =
                jobs.iter().flat_map(|(job, _)| job.reads.iter().map(|read| (&job.handle.key, read))).collect();
            let found: Vec<Outcome<_>> = match store::read(&mut self.store, &reads, wall_time()) {
                Ok(found) => {
                    found.into_iter().map(|found| found.map_err(|error| self.cannot_read(&error, node))).collect()
                }
                Err(error) => std::iter::repeat_n(self.cannot_read(&error, node), reads.len()).map(Err).collect(),
            };
            let mut found = found.into_iter();
            for (job, map_bytes) in jobs {
                finish(
                    job,
                    Done { committed: Ok(*map_bytes), found: found.by_ref().take(job.reads.len()).collect() },
                    node,
                );
            }
        }
    }

    fn cannot_read(&mut self, error: &anyhow::Error, node: &impl Node) -> Failure {
        Status::STORE.because(format!("the store has failed: {}", self.report(error, node)))
    }

    /// Logs an error unless it is the same as the last, and returns its text.
    fn report(&mut self, error: &anyhow::Error, node: &impl Node) -> String {
        let text = format!("{error:#}");
        self.has_failed = true;
        if self.trouble.replace(text.clone()).as_ref() != Some(&text) {
            node.log(Level::Error, None, format_args!("the store has failed: {text}"));
        }
        text
    }
}

fn finish(job: &Job, done: Done, node: &impl Node) {
    job.handle.finish(done);
    node.wake(job.handle.address);
}

fn fail(job: &Job, failure: Failure, node: &impl Node) {
    finish(job, Done { committed: Err(failure), found: Vec::new() }, node);
}
