//! One actor's reminders and durable messages, from the nudge to the verdict.
//!
//! Rows are fetched only when all earlier ones have been handed to the guest. A fetch sees the commit that it goes with, so
//! no message comes twice. A reminder can still be running then, or be changed before its turn, and such a row is skipped.

use std::collections::{BTreeMap, HashSet};

use super::journal::Journal;
use super::wall_time;
use crate::store::{Verdict, Work};

#[derive(Default)]
pub struct Agenda {
    /// Whether the store may have work that has not been fetched.
    is_wanted: bool,
    /// How many rows have been fetched, and not yet begun or skipped.
    waiting: usize,
    /// The work that the guest has, and has not answered. `true` marks a reminder that has been set or cancelled since.
    running: BTreeMap<i64, (Work, bool)>,
    /// The reminders whose rows in the last fetch may be out of date. It is `None` while no rows are on their way.
    changed: Option<HashSet<String>>,
}

impl Agenda {
    pub fn nudge(&mut self) {
        self.is_wanted = true;
    }

    pub fn is_idle(&self) -> bool {
        !self.is_wanted && self.changed.is_none()
    }

    /// Returns whether to fetch with the next job. No turn may be open.
    pub fn begin_fetch(&mut self) -> bool {
        let must_fetch = self.is_wanted && self.changed.is_none();
        if must_fetch {
            self.is_wanted = false;
            self.changed = Some(self.running.values().filter_map(|(work, _)| work.name.clone()).collect());
        }
        must_fetch
    }

    /// A fetch has given this many rows. Each must come to [`begin`](Self::begin).
    pub fn end_fetch(&mut self, rows: usize, has_more: bool) {
        // Rows that are all still running would come again and again.
        self.is_wanted |= has_more && self.running.len() < rows;
        self.waiting = rows;
        self.changed.take_if(|_| rows == 0);
    }

    /// The guest has set or cancelled a reminder.
    pub fn note_change(&mut self, name: &str) {
        self.changed.iter_mut().for_each(|changed| _ = changed.insert(name.into()));
        let same = self.running.values_mut().filter(|(work, _)| work.name.as_deref() == Some(name));
        same.for_each(|(_, is_replaced)| *is_replaced = true);
    }

    /// Returns whether to hand this row to the guest. A message is then done with its first turn, whatever follows.
    pub fn begin(&mut self, work: &Work, journal: &mut Journal) -> bool {
        let is_stale =
            work.name.as_ref().zip(self.changed.as_ref()).is_some_and(|(name, changed)| changed.contains(name));
        self.waiting -= 1;
        self.changed.take_if(|_| self.waiting == 0);
        if is_stale {
            return false;
        }
        if work.name.is_none() {
            journal.judge(Verdict::Done(work.id));
        } else {
            self.running.insert(work.id, (Work { name: work.name.clone(), body: Vec::new(), ..*work }, false));
        }
        true
    }

    /// The guest has answered. A reminder is done with this turn.
    pub fn finish(&mut self, id: i64, journal: &mut Journal) {
        let Some((Work { name, due, period, .. }, false)) = self.running.remove(&id) else { return };
        if period == 0 {
            name.inspect(|name| journal.forget_reminder(name));
            return journal.judge(Verdict::Done(id));
        }
        // Times that have passed are skipped.
        let periods = wall_time().saturating_sub(due).max(0) / period + 1;
        journal.judge(Verdict::Again(id, due.saturating_add(periods.saturating_mul(period))));
    }

    /// The ids of the work that the guest has begun and that is not done, if the open turn is discarded.
    pub fn unfinished(&self, journal: &Journal) -> Vec<i64> {
        let judged = journal.open_changes().verdicts.iter().filter_map(|verdict| match *verdict {
            Verdict::Done(id) | Verdict::Again(id, _) => Some(id),
            Verdict::Failed { .. } => None,
        });
        self.running.keys().copied().chain(judged).collect()
    }
}
