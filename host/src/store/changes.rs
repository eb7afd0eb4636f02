//! What one or more turns of one actor have changed, and the statements that store it.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;

use super::WallTime;
use super::sql::{Row, Rows, Statement, sql};
use super::work::Verdict;
use crate::actor::key::Key;

/// What an entry counts toward the size of its map, beside its name and value. It so bounds the rows that a delete removes.
/// Stores have sums with this number in them.
pub const ENTRY_BYTES: usize = 128;

#[derive(Default)]
pub struct Changes {
    /// Whether the state, the map and the reminders go. The other changes here come after that.
    pub is_deleted: bool,
    pub state: Option<State>,
    /// `None` removes the entry.
    pub entries: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    /// `None` cancels the reminder.
    pub reminders: BTreeMap<String, Option<Reminder>>,
    pub letters: Vec<Letter>,
    pub verdicts: Vec<Verdict>,
    /// By idempotency key.
    pub records: BTreeMap<Vec<u8>, Record>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct State {
    /// The guest's own number for the form of `bytes`. It is never zero.
    pub version: u32,
    pub bytes: Vec<u8>,
}

pub struct Reminder {
    pub due: WallTime,
    /// In milliseconds. Zero for a reminder that fires once.
    pub period: i64,
    pub format: u32,
    pub body: Vec<u8>,
}

/// A durable message. It is stored under its receiver, in its sender's commit.
pub struct Letter {
    pub to: Key,
    pub format: u32,
    pub body: Vec<u8>,
}

/// What became of the first call with an idempotency key.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub fingerprint: i64,
    pub expires: WallTime,
    /// Zero for a reply, the status of a failure, or `None` while the call has no answer.
    pub status: Option<u32>,
    pub format: u32,
    pub body: Vec<u8>,
}

const SAVE: &str = "
    INSERT INTO waspnest_actors (module, key, version, map_bytes, state) VALUES (?1, ?2, ?3, 0, ?4)
    ON CONFLICT (module, key) DO UPDATE SET version = excluded.version, state = excluded.state";

/// Takes an entry's old size off the size of its map, and adds the new one.
const RESIZE: &str = "
    INSERT INTO waspnest_actors AS actor (module, key, version, map_bytes) VALUES (?1, ?2, 0, ?4)
    ON CONFLICT (module, key) DO UPDATE SET map_bytes = actor.map_bytes + ?4 - coalesce(
        (SELECT length(name) + length(value) + CAST(?5 AS BIGINT) FROM waspnest_entries
            WHERE module = ?1 AND key = ?2 AND name = ?3), 0)
    RETURNING map_bytes";

const PUT: &str = "
    INSERT INTO waspnest_entries (module, key, name, value) VALUES (?1, ?2, ?3, ?4)
    ON CONFLICT (module, key, name) DO UPDATE SET value = excluded.value";

const REMOVE: &str = "DELETE FROM waspnest_entries WHERE module = ?1 AND key = ?2 AND name = ?3";

const CANCEL: &str = "DELETE FROM waspnest_work WHERE module = ?1 AND key = ?2 AND name = ?3";

const ADD_WORK: &str = "
    INSERT INTO waspnest_work (module, key, name, sender, due, period, tries, format, body)
    VALUES (?1, ?2, ?3, ?4, ?5, ?6, 0, ?7, ?8)";

const RECORD: &str = "
    INSERT INTO waspnest_answers (module, key, name, expires, fingerprint, status, format, body)
    VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
    ON CONFLICT (module, key, name) DO UPDATE SET expires = excluded.expires, fingerprint = excluded.fingerprint,
        status = excluded.status, format = excluded.format, body = excluded.body";

/// Messages and idempotency records stay, since others rely on them.
const DELETE: [&str; 3] = [
    "DELETE FROM waspnest_actors WHERE module = ?1 AND key = ?2",
    "DELETE FROM waspnest_entries WHERE module = ?1 AND key = ?2",
    "DELETE FROM waspnest_work WHERE module = ?1 AND key = ?2 AND name IS NOT NULL",
];

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.state.is_none() && self.has_only_state()
    }

    /// How many rows these write or delete, but for those of a deleted actor.
    pub fn rows(&self) -> usize {
        let Self { is_deleted, state, entries, reminders, letters, verdicts, records } = self;
        let lists = entries.len() + reminders.len() + letters.len() + verdicts.len() + records.len();
        usize::from(*is_deleted) + usize::from(state.is_some()) + lists
    }

    pub fn has_only_state(&self) -> bool {
        let Self { is_deleted, state: _, entries, reminders, letters, verdicts, records } = self;
        !is_deleted
            && entries.is_empty()
            && reminders.is_empty()
            && letters.is_empty()
            && verdicts.is_empty()
            && records.is_empty()
    }

    /// Adds the changes of a later turn. One that deletes the actor also drops its own state, entries and reminders.
    pub fn merge(&mut self, later: Self) {
        let Self { is_deleted, state, entries, reminders, letters, verdicts, records } = later;
        if is_deleted {
            (self.is_deleted, self.state, self.entries, self.reminders) = (true, None, [].into(), [].into());
        } else {
            self.state = state.or(self.state.take());
            self.entries.extend(entries);
            self.reminders.extend(reminders);
        }
        self.letters.extend(letters);
        self.verdicts.extend(verdicts);
        self.records.extend(records);
    }

    /// Appends the statements.
    pub(super) fn write<'a>(&'a self, actor: &'a Key, now: WallTime, out: &mut Vec<Statement<'a>>) -> Written {
        let (module, key, none) = (actor.module(), actor.text().as_bytes(), None::<i64>);
        if self.is_deleted {
            out.extend(DELETE.map(|delete| sql!(delete, module, key)));
        }
        if let Some(State { version, bytes }) = &self.state {
            out.push(sql!(SAVE, module, key, *version, &bytes[..]));
        }
        let mut last_resize = None;
        for (name, value) in &self.entries {
            last_resize = Some(out.len());
            let size = value.as_ref().map_or(0, |value| ENTRY_BYTES + name.len() + value.len());
            out.push(sql!(RESIZE, module, key, &name[..], size as i64, ENTRY_BYTES as i64));
            out.push(match value {
                Some(value) => sql!(PUT, module, key, &name[..], &value[..]),
                None => sql!(REMOVE, module, key, &name[..]),
            });
        }
        let verdicts = out.len()..out.len() + self.verdicts.len();
        out.extend(self.verdicts.iter().map(|verdict| verdict.statement(actor, now)));
        // A reminder that is set again gets a new id, so no verdict on the old one can touch it.
        for (name, reminder) in &self.reminders {
            out.push(sql!(CANCEL, module, key, name.as_bytes()));
            if let Some(Reminder { due, period, format, body }) = reminder {
                out.push(sql!(ADD_WORK, module, key, name.as_bytes(), none, *due, *period, *format, &body[..]));
            }
        }
        for Letter { to, format, body } in &self.letters {
            let (receiver, sender) = (to.text().as_bytes(), actor.name().as_bytes());
            out.push(sql!(ADD_WORK, to.module(), receiver, none, sender, now, 0_i64, *format, &body[..]));
        }
        for (name, Record { fingerprint, expires, status, format, body }) in &self.records {
            out.push(sql!(RECORD, module, key, &name[..], *expires, *fingerprint, *status, *format, &body[..]));
        }
        Written { last_resize, verdicts }
    }
}

/// The indexes of those of one commit's statements whose rows matter.
pub(super) struct Written {
    last_resize: Option<usize>,
    verdicts: Range<usize>,
}

/// A commit that has gone through.
pub struct Receipt {
    /// The size of the actor's map, if that has changed.
    pub map_bytes: Option<usize>,
    /// Whether some of its work has used up its tries.
    pub has_parked: bool,
}

impl Written {
    pub(super) fn receipt(self, results: &mut [Rows]) -> Result<Receipt> {
        let mut numbers = |index: usize| std::mem::take(&mut results[index]).read(Row::take::<Option<i64>>);
        let size = self.last_resize.map(&mut numbers).transpose()?.and_then(|mut sizes| sizes.pop()?);
        let due_times = self.verdicts.map(numbers).collect::<Result<Vec<_>>>()?;
        Ok(Receipt {
            map_bytes: size.map(|bytes| bytes.max(0) as usize),
            has_parked: due_times.concat().contains(&None),
        })
    }
}
