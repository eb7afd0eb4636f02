//! One actor's changes on their way to the store, and the limits on them.
//!
//! ```text
//! open ──end_turn──▶ ended ──take_commit──▶ in flight ──confirm──▶ (committed)
//!   └──discard_turn──▶ (gone)
//! ```

use std::collections::BTreeSet;
use std::mem;

use super::map::{self, Scan};
use super::millis;
use crate::actor::budget::Charge;
use crate::actor::failure::{Failure, Outcome, Status};
use crate::actor::limits::Limits;
use crate::application::StoreQuota;
use crate::outbox::Turn;
use crate::store::{
    Changes, ENTRY_BYTES, Letter, Page, Range, Record, Reminder, Retry, State, StoredActor, Usage, Verdict,
};

/// What a change costs beside its own bytes.
const ROW_BYTES: usize = 128;

/// The stored cause of failed work is cut to this many characters.
const CAUSE_LENGTH: usize = 1000;

const MAX_REMINDER_NAME: usize = 255;

#[derive(Clone, Copy, Default)]
struct Size {
    bytes: usize,
    /// The most that the map can grow by.
    map_growth: usize,
    /// What is reserved in the tenant's quota.
    reserved: Usage,
}

#[derive(Default)]
struct Part {
    changes: Changes,
    size: Size,
}

pub struct Journal {
    open: Part,
    ended: Part,
    /// The last turn in `ended`.
    ended_turn: Option<Turn>,
    in_flight: Option<(Turn, Size)>,
    /// The last turn whose effects may leave.
    committed: Option<Turn>,
    /// The size of the map as of the last commit.
    map_bytes: usize,
    /// The names of the actor's reminders, to count them.
    reminders: BTreeSet<String>,
    /// Pays for all three parts, and for those names.
    charge: Charge,
    /// Only a tenant's actor has this.
    quota: Option<&'static StoreQuota>,
    /// The size of the latest state.
    state_bytes: Option<usize>,
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.discard_all();
    }
}

impl Journal {
    pub fn new(charge: Charge, quota: Option<&'static StoreQuota>) -> Self {
        let (open, ended, ended_turn, in_flight, committed, reminders, state_bytes) = Default::default();
        Self { open, ended, ended_turn, in_flight, committed, map_bytes: 0, reminders, charge, quota, state_bytes }
    }

    /// Has the open turn add at most this much to the store.
    pub fn reserve(&mut self, growth: Usage) -> Outcome {
        let Some(quota) = self.quota else { return Ok(()) };
        quota.reserve(growth).map(|()| self.open.size.reserved = self.open.size.reserved + growth)
    }

    fn settle(&self, size: Size, may_be_stored: bool) {
        self.quota.inspect(|quota| quota.settle(size.reserved, may_be_stored));
    }

    /// Takes note of what the store has of the actor, and returns its state.
    pub fn load(&mut self, StoredActor { state, map_bytes, reminders }: StoredActor) -> Option<State> {
        self.charge.grow_regardless(reminders.iter().map(|name| name.len() + ROW_BYTES).sum());
        (self.map_bytes, self.reminders) = (map_bytes, reminders.into_iter().collect());
        self.state_bytes = state.as_ref().map(|state| state.bytes.len());
        state
    }

    pub fn open_changes(&self) -> &Changes {
        &self.open.changes
    }

    /// The size of the changes that wait for the next commit.
    pub fn backlog(&self) -> usize {
        self.ended.size.bytes
    }

    pub fn committed(&self) -> Option<Turn> {
        self.committed
    }

    /// Whether all turns that have ended are committed.
    pub fn is_settled(&self) -> bool {
        self.ended_turn.is_none() && self.in_flight.is_none()
    }

    fn pay(&mut self, bytes: usize, limits: &Limits) -> Outcome {
        if self.open.size.bytes + bytes + ROW_BYTES > limits.turn_size.0 {
            return Err(Failure::limit("turn_size", limits.turn_size));
        } else if self.ended.size.bytes / 2 > limits.turn_size.0 {
            // Mail waits long before this, but timers and replies do not.
            return Err(Failure::limit("turn_size", "twice as much waits for the store"));
        }
        self.charge.grow(bytes + ROW_BYTES).map(|()| self.open.size.bytes += bytes + ROW_BYTES)
    }

    pub fn save(&mut self, version: u32, bytes: &[u8], limits: &Limits) -> Outcome {
        if version == 0 {
            return Err(Status::INVALID.because("the versions of a state count from 1"));
        } else if bytes.len() > limits.state_size.0 {
            return Err(Failure::limit("state_size", limits.state_size));
        }
        let growth = |old| Usage { rows: 0, bytes: bytes.len().saturating_sub(old) };
        self.reserve(self.state_bytes.map_or(Usage::of_row(bytes.len()), growth))?;
        self.pay(bytes.len(), limits)?;
        self.state_bytes = Some(bytes.len());
        self.open.changes.state = Some(State { version, bytes: bytes.into() });
        Ok(())
    }

    /// With no value, this removes the entry.
    pub fn put(&mut self, name: &[u8], value: Option<&[u8]>, limits: &Limits) -> Outcome {
        map::check_name(name)?;
        let size = name.len() + value.map_or(0, <[u8]>::len);
        let growth = if value.is_some() { size + ENTRY_BYTES } else { 0 };
        let pending = [self.open.size, self.ended.size, self.in_flight.map(|(_, size)| size).unwrap_or_default()];
        let at_most = self.map_bytes + pending.iter().map(|size| size.map_growth).sum::<usize>() + growth;
        if value.is_some() && size > limits.entry_size.0 {
            return Err(Failure::limit("entry_size", limits.entry_size));
        } else if value.is_some() && map::reply_size(size) > limits.message_size.0 {
            return Err(Failure::limit("message_size", limits.message_size));
        } else if value.is_some() && at_most > limits.map_size.0 {
            return Err(Failure::limit("map_size", limits.map_size));
        }
        value.map_or(Ok(()), |_| self.reserve(Usage::of_row(size)))?;
        self.pay(size, limits)?;
        self.open.size.map_growth += growth;
        self.open.changes.entries.insert(name.into(), value.map(Vec::from));
        Ok(())
    }

    /// Lays the changes that the store has yet to see over a page that it has given. No commit may be in flight.
    pub fn overlay(&self, range: Range, page: Page, limits: &Limits) -> Scan {
        map::overlay(range, page, [&self.ended.changes.entries, &self.open.changes.entries], limits.message_size.0)
    }

    pub fn has_reminder(&self, name: &str) -> bool {
        self.reminders.contains(name)
    }

    /// With no reminder, this cancels the one of that name.
    pub fn remind(&mut self, name: &str, reminder: Option<Reminder>, limits: &Limits) -> Outcome {
        let Some(Reminder { body, .. }) = &reminder else {
            self.pay(name.len(), limits)?;
            self.forget_reminder(name);
            self.open.changes.reminders.insert(name.into(), None);
            return Ok(());
        };
        if !(1..=MAX_REMINDER_NAME).contains(&name.len()) {
            return Err(Status::INVALID.because(format!("a reminder's name has 1 to {MAX_REMINDER_NAME} bytes")));
        } else if body.len() > limits.entry_size.0 {
            return Err(Failure::limit("entry_size", limits.entry_size));
        } else if !self.has_reminder(name) && self.reminders.len() >= limits.reminders.0 {
            return Err(Failure::limit("reminders", limits.reminders));
        }
        self.reserve(Usage::of_row(name.len() + body.len()))?;
        self.pay(name.len() + body.len(), limits)?;
        if self.reminders.insert(name.into()) {
            self.charge.grow_regardless(name.len() + ROW_BYTES);
        }
        self.open.changes.reminders.insert(name.into(), reminder);
        Ok(())
    }

    pub fn forget_reminder(&mut self, name: &str) {
        if self.reminders.remove(name) {
            self.charge.shrink(name.len() + ROW_BYTES);
        }
    }

    pub fn send(&mut self, letter: Letter, limits: &Limits) -> Outcome {
        self.reserve(Usage::of_row(letter.to.text().len() + letter.body.len()))?;
        self.pay(letter.to.name().len() + letter.body.len(), limits).map(|()| self.open.changes.letters.push(letter))
    }

    pub fn delete(&mut self) {
        self.open.changes.is_deleted = true;
    }

    /// The host's own changes are never refused. Each is bounded, and so is their number.
    fn pay_regardless(&mut self, bytes: usize) {
        self.charge.grow_regardless(bytes + ROW_BYTES);
        self.open.size.bytes += bytes + ROW_BYTES;
    }

    pub fn judge(&mut self, verdict: Verdict) {
        self.pay_regardless(0);
        self.open.changes.verdicts.push(verdict);
    }

    /// Counts a try of some stored work, or with no id of all that is due.
    pub fn fail(&mut self, id: Option<i64>, cause: &str, limits: &Limits) {
        let retry = Retry { max_tries: limits.tries.0 as i64, delay: millis(limits.retry_delay.0).min(1 << 40) };
        self.judge(Verdict::Failed { id, cause: format!("{cause:.CAUSE_LENGTH$}"), retry });
    }

    pub fn record(&mut self, key: Vec<u8>, record: Record) {
        self.pay_regardless(key.len() + record.body.len());
        self.open.changes.records.insert(key, record);
    }

    pub fn end_turn(&mut self, turn: Turn) {
        let Part { changes, size } = mem::take(&mut self.open);
        let replaced = changes.state.as_ref().and(self.ended.changes.state.as_ref());
        let replaced = replaced.map_or(0, |state| state.bytes.len() + ROW_BYTES);
        self.charge.shrink(replaced);
        self.ended.size.bytes = self.ended.size.bytes + size.bytes - replaced;
        self.ended.size.map_growth += size.map_growth;
        self.ended.size.reserved = self.ended.size.reserved + size.reserved;
        self.ended.changes.merge(changes);
        self.end_empty_turn(turn);
    }

    /// For effects that wait only for the turns before the open one.
    pub fn end_empty_turn(&mut self, turn: Turn) {
        self.ended_turn = Some(turn);
    }

    pub fn discard_turn(&mut self) {
        let size = mem::take(&mut self.open).size;
        self.charge.shrink(size.bytes);
        self.settle(size, false);
    }

    /// Drops all that has not been committed.
    pub fn discard_all(&mut self) {
        self.discard_turn();
        self.settle(self.ended.size, false);
        self.in_flight.inspect(|&(_, size)| self.settle(size, true));
        (self.ended, self.ended_turn, self.in_flight) = Default::default();
    }

    /// Returns the next commit with its size, if the turns that have ended need one. Call it only while none is in flight.
    ///
    /// Turns that have changed nothing need one only if `must_check`: another node may have the key by now.
    pub fn take_commit(&mut self, must_check: bool) -> Option<(Changes, usize)> {
        let (turn, Part { changes, size }) = (self.ended_turn.take()?, mem::take(&mut self.ended));
        self.in_flight = Some((turn, size));
        if changes.is_empty() && !must_check {
            (self.committed, self.in_flight) = (Some(turn), None);
            self.charge.shrink(size.bytes);
            self.settle(size, false);
            return None;
        }
        Some((changes, size.bytes))
    }

    /// The commit in flight, if any, has gone through.
    pub fn confirm(&mut self, map_bytes: Option<usize>) {
        if let Some((turn, size)) = self.in_flight.take() {
            (self.committed, self.map_bytes) = (Some(turn), map_bytes.unwrap_or(self.map_bytes));
            self.charge.shrink(size.bytes);
            self.settle(size, true);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::actor::budget::Budget;
    use crate::actor::limits;
    use crate::outbox::Outbox;

    #[test]
    fn turns_that_end_during_a_commit_share_the_next_and_a_discarded_one_is_in_none() {
        let (budget, limits) = (Budget::new("test", 1 << 20, None), Limits::default());
        let (mut journal, mut turns) =
            (Journal::new(Charge::none(&budget), None), Outbox::<()>::holding(Charge::none(&budget)));
        let mut run = |journal: &mut Journal, state: &[u8]| {
            journal.save(1, state, &limits).and_then(|()| journal.put(state, Some(b"v"), &limits)).unwrap();
            let turn = turns.end_turn();
            journal.end_turn(turn);
            turn
        };
        let first = run(&mut journal, b"a");
        assert!(journal.take_commit(false).is_some() && journal.committed().is_none());
        let last = [b"b", b"c"].map(|state| run(&mut journal, state))[1];
        journal.save(1, b"trapped", &limits).unwrap();
        journal.discard_turn();
        journal.confirm(None);
        assert_eq!(journal.committed(), Some(first));
        let (changes, _) = journal.take_commit(false).unwrap();
        assert_eq!((changes.state.unwrap().bytes, changes.entries.len()), (b"c".into(), 2));
        journal.confirm(None);
        assert_eq!((journal.committed(), journal.is_settled(), budget.used()), (Some(last), true, 0));
    }

    #[test]
    fn the_map_counts_what_is_not_yet_committed_and_can_always_shrink() {
        let limits = Limits { map_size: limits::Size(10 + ENTRY_BYTES), ..Limits::default() };
        let mut journal = Journal::new(Charge::none(&Budget::new("test", 1 << 20, None)), None);
        journal.load(StoredActor { map_bytes: 4, ..StoredActor::default() });
        journal.put(b"a", Some(b"12345"), &limits).unwrap();
        assert!(journal.put(b"b", Some(b""), &limits).unwrap_err().text().contains("map_size"));
        journal.put(b"a", None, &limits).unwrap();
    }
}
