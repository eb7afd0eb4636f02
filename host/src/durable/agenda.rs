//! One actor's reminders and durable messages, from the nudge to the verdict.
//!
//! Rows are fetched only when all earlier ones have been handed to the guest. A fetch sees the commit that it goes with, so
//! no message comes twice. A reminder can still be running then, or be changed before its turn, and such a row is skipped.

use std::collections::{BTreeMap, HashSet};

use super::journal::Journal;
use super::wall_time;
use crate::actor::failure::Failure;
use crate::actor::limits::Limits;
use crate::store::{Changes, Fetched, Read, Verdict, WallTime, Work};

/// A reminder that the guest has, and has not answered.
struct Running {
    name: String,
    due: WallTime,
    period: i64,
    /// Whether the guest has set or cancelled a reminder of this name since.
    is_replaced: bool,
}

/// What a turn has begun with, which says whose fault it is if the turn fails.
#[derive(Clone, Copy)]
pub enum Opener {
    /// A message or request, with its id if it is stored work.
    Mail(Option<i64>),
    /// Anything else, which may resume any handler.
    Event,
}

#[derive(Default)]
pub struct Agenda {
    /// Whether a new round of fetches is needed.
    is_wanted: bool,
    /// Where the current round goes on.
    next: Option<String>,
    /// How many rows have been fetched, and not yet begun or skipped.
    waiting: usize,
    running: BTreeMap<i64, Running>,
    /// The reminders whose rows in the last fetch may be out of date. It is `None` while no rows are on their way.
    changed: Option<HashSet<String>>,
    /// `None` between turns.
    pub opener: Option<Opener>,
}

impl Agenda {
    pub fn nudge(&mut self) {
        self.is_wanted = true;
    }

    pub fn is_idle(&self) -> bool {
        !self.is_wanted && self.next.is_none() && self.changed.is_none()
    }

    /// Returns the fetch to go with the next job, if one is due. It would not see the open turn, so that must have no part in
    /// any work.
    pub fn begin_fetch(&mut self, journal: &Journal) -> Option<Read> {
        let Changes { verdicts, reminders, .. } = journal.open_changes();
        if self.changed.is_some() || !verdicts.is_empty() || !reminders.is_empty() {
            return None;
        }
        let after = self.next.take().or_else(|| std::mem::take(&mut self.is_wanted).then(String::new))?;
        self.changed = Some(self.running.values().map(|running| running.name.clone()).collect());
        Some(Read::Work(after))
    }

    /// Returns the rows, each of which must come to [`begin`](Self::begin). After a failure, a sweep nudges the actor again.
    pub fn end_fetch(&mut self, fetched: Option<Fetched>) -> Vec<Work> {
        let Fetched { due, next, is_cut } = fetched.unwrap_or_default();
        // Reminders that are all still running would come again and again.
        self.is_wanted |= is_cut && due.iter().any(|work| !self.running.contains_key(&work.id));
        (self.next, self.waiting) = (next, due.len());
        self.changed.take_if(|_| due.is_empty());
        due
    }

    /// The guest has set or cancelled a reminder.
    pub fn note_change(&mut self, name: &str) {
        self.changed.iter_mut().for_each(|changed| _ = changed.insert(name.into()));
        self.running.values_mut().for_each(|running| running.is_replaced |= running.name == name);
    }

    /// Returns whether to hand this row to the guest. A message is then done with its first turn, whatever follows.
    pub fn begin(&mut self, &Work { id, ref name, due, period, .. }: &Work, journal: &mut Journal) -> bool {
        let is_stale = name.as_ref().zip(self.changed.as_ref()).is_some_and(|(name, changed)| changed.contains(name));
        self.waiting -= 1;
        self.changed.take_if(|_| self.waiting == 0);
        match name {
            _ if is_stale => {}
            Some(name) => _ = self.running.insert(id, Running { name: name.clone(), due, period, is_replaced: false }),
            None => journal.judge(Verdict::Done(id)),
        }
        !is_stale
    }

    /// The guest has answered. A reminder is done with this turn.
    pub fn finish(&mut self, id: i64, journal: &mut Journal) {
        let Some(Running { name, due, period, is_replaced: false }) = self.running.remove(&id) else { return };
        if period == 0 {
            journal.forget_reminder(&name);
            return journal.judge(Verdict::Done(id));
        }
        // Times that have passed are skipped.
        let periods = wall_time().saturating_sub(due).max(0) / period + 1;
        journal.judge(Verdict::Again(id, due.saturating_add(periods.saturating_mul(period))));
    }

    /// The guest cannot answer this work any more, since it has too many requests.
    pub fn abandon(&mut self, id: i64, journal: &mut Journal, limits: &Limits) {
        if self.running.remove(&id).is_some() {
            journal.fail(Some(id), Failure::limit("open_calls", limits.open_calls).text(), limits);
        }
    }

    /// The ids of the work that may be the cause, if the open turn fails.
    pub fn suspects(&self, journal: &Journal) -> Vec<i64> {
        let judged = journal.open_changes().verdicts.iter().filter_map(|verdict| match *verdict {
            Verdict::Done(id) | Verdict::Again(id, _) => Some(id),
            Verdict::Failed { id, .. } => id,
        });
        let is_suspect = |id: &i64| match self.opener {
            Some(Opener::Mail(own)) => own == Some(*id),
            other => other.is_some(),
        };
        self.running.keys().copied().filter(is_suspect).chain(judged).collect()
    }
}
