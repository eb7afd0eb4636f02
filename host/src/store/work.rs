//! Stored work: reminders and durable messages, which wait in one table until their actor has handled them.
//!
//! The messages of one sender to one receiver keep their order. So one that has failed blocks those behind it, until it is
//! due again. A fetch reads one page of those however many wait, and sweeps put them off, a page at a time.
//!
//! A message's due time only tells sweeps when to look at it, since it is on its sender's clock. A column with `+ 0` after it
//! keeps the database from using that column's index.

use anyhow::Result;

use super::sql::{Rows, Statement, begin_writing, sql};
use super::{Store, WallTime};
use crate::actor::key::Key;

/// The most rows of each kind that an actor fetches at once.
const FETCH_ROWS: usize = 64;

/// The most rows that one sweep reads, or one purge deletes.
const SWEEP_ROWS: usize = 256;

/// A sweep looks again this many milliseconds later at a message that is behind a parked one.
const PARKED_PAUSE: i64 = 60_000;

/// The failed message that blocks the row `work` at the time `?3`, if there is one.
macro_rules! blocker {
    () => {
        " FROM waspnest_work AS head WHERE head.tries > 0 AND head.module = work.module AND head.key = work.key
            AND head.sender = work.sender AND (head.due IS NULL OR head.due > ?3) LIMIT 1"
    };
}

const FETCH_REMINDERS: &str = "
    SELECT id, name, due, period, format, body FROM waspnest_work
    WHERE module = ?1 AND key = ?2 AND name IS NOT NULL AND due + 0 <= ?3 ORDER BY due + 0, id LIMIT ?4";

/// A blocked message comes without its body.
const FETCH_MESSAGES: &str = concat!(
    "SELECT sender, id, format, CASE WHEN (SELECT head.id",
    blocker!(),
    ") IS NULL THEN body END FROM waspnest_work AS work
     WHERE module = ?1 AND key = ?2 AND name IS NULL AND sender > ?5 ORDER BY sender, id LIMIT ?4"
);

/// Counts a try, and gives the new due time of each row. The wait doubles with each, up to 4,096 times the first.
macro_rules! fail {
    ($($which:tt)*) => {
        concat!(
            "UPDATE waspnest_work SET tries = tries + 1, error = ?4, due = CASE WHEN tries + 1 >= ?5 THEN NULL
                ELSE CAST(?3 AS BIGINT) + (CAST(?6 AS BIGINT) << CAST(CASE WHEN tries < 12 THEN tries ELSE 12 END AS INTEGER))
            END WHERE ",
            $($which)*,
            " RETURNING due"
        )
    };
}

const FAIL_ONE: &str = fail!("id = ?7 AND module = ?1 AND key = ?2");

/// Of each sender's messages, only the first counts as tried.
const FAIL_ALL: &str = fail!(
    "((name IS NULL AND tries = 0) OR due + 0 <= ?3) AND id IN (
        SELECT id FROM waspnest_work WHERE module = ?1 AND key = ?2 AND name IS NOT NULL
        UNION ALL SELECT min(id) FROM waspnest_work WHERE module = ?1 AND key = ?2 AND name IS NULL GROUP BY sender)"
);

/// The last column says until when the row is blocked.
const FIND_DUE: &str = concat!(
    "SELECT due, id, key, (SELECT coalesce(head.due, ?6)",
    blocker!(),
    ") FROM waspnest_work AS work WHERE module = ?1 AND (due, id) > (?2, ?4) AND due <= ?3 ORDER BY due, id LIMIT ?5"
);

const POSTPONE: &str = "
    UPDATE waspnest_work SET due = ?2 WHERE id IN (
        SELECT id FROM waspnest_work WHERE id = ?1 AND tries = 0 /*pg FOR UPDATE SKIP LOCKED */)";

const NEXT_DUE: &str = "SELECT due FROM waspnest_work WHERE module = ?1 AND due > ?2 ORDER BY due LIMIT 1";

const PURGE: &str = "
    DELETE FROM waspnest_answers WHERE (module, key, name) IN (
        SELECT module, key, name FROM waspnest_answers WHERE expires <= ?1 LIMIT ?2 /*pg FOR UPDATE SKIP LOCKED */)
    RETURNING expires";

#[derive(Clone, Debug)]
pub struct Work {
    pub id: i64,
    /// A reminder's name. A durable message has none.
    pub name: Option<String>,
    pub due: WallTime,
    pub period: i64,
    pub format: u32,
    pub body: Vec<u8>,
}

/// One page of an actor's work. Its messages are read sender by sender, in rounds, so that no sender holds up another.
#[derive(Default)]
pub struct Fetched {
    pub due: Vec<Work>,
    /// The sender after whom the next page of this round begins, unless the round is over.
    pub next: Option<String>,
    /// Whether some work has not fitted, which needs another round.
    pub is_cut: bool,
}

impl Fetched {
    /// `after` is empty for the first page of a round.
    pub(super) fn statements<'a>(actor: &'a Key, after: &'a str, now: WallTime) -> [Statement<'a>; 2] {
        let (module, key, count) = (actor.module(), actor.text().as_bytes(), FETCH_ROWS as i64);
        [
            sql!(FETCH_REMINDERS, module, key, now, count),
            sql!(FETCH_MESSAGES, module, key, now, count, after.as_bytes()),
        ]
        .map(Statement::paged)
    }

    pub(super) fn read(reminders: Rows, messages: Rows) -> Result<Self> {
        let [are_reminders_cut, are_messages_cut] = [&reminders, &messages].map(|rows| rows.is_full(FETCH_ROWS));
        let mut due = reminders.read(|row| {
            let (id, name, due, period) = (row.take()?, row.take()?, row.take()?, row.take()?);
            Ok(Work { id, name, due, period, format: row.take()?, body: row.take()? })
        })?;
        let mut messages = messages.read(|row| {
            let (sender, id, format, body) =
                (row.take::<String>()?, row.take()?, row.take()?, row.take::<Option<_>>()?);
            Ok((sender, body.map(|body| Work { id, name: None, due: 0, period: 0, format, body })))
        })?;
        let last = messages.last().filter(|_| are_messages_cut);
        let is_cut = are_reminders_cut || last.is_some_and(|(_, unblocked)| unblocked.is_some());
        let next = last.map(|(sender, _)| sender.clone());
        messages.sort_by_key(|(_, work)| work.as_ref().map(|work| work.id));
        due.extend(messages.into_iter().filter_map(|(_, work)| work));
        Ok(Self { due, next, is_cut })
    }
}

/// How failed work is tried again.
#[derive(Clone, Copy)]
pub struct Retry {
    pub max_tries: i64,
    /// The wait after the first try, in milliseconds.
    pub delay: i64,
}

/// How an actor's try at its work has ended.
pub enum Verdict {
    Done(i64),
    /// A repeating reminder is next due at this time.
    Again(i64, WallTime),
    /// With no id, the actor could not start, which is a try of all its work that is due.
    Failed {
        id: Option<i64>,
        cause: String,
        retry: Retry,
    },
}

impl Verdict {
    pub(super) fn statement<'a>(&'a self, actor: &'a Key, now: WallTime) -> Statement<'a> {
        let (module, key) = (actor.module(), actor.text().as_bytes());
        match *self {
            Self::Done(id) => sql!("DELETE FROM waspnest_work WHERE id = ?1", id),
            Self::Again(id, due) => {
                sql!("UPDATE waspnest_work SET due = ?2, tries = 0, error = NULL WHERE id = ?1", id, due)
            }
            Self::Failed { id, ref cause, retry: Retry { max_tries, delay } } => match id {
                Some(id) => sql!(FAIL_ONE, module, key, now, cause.as_bytes(), max_tries, delay, id),
                None => sql!(FAIL_ALL, module, key, now, cause.as_bytes(), max_tries, delay),
            },
        }
    }
}

/// A place in the order in which work comes due: a due time, and an id.
pub type Cursor = (WallTime, i64);

pub struct Due {
    /// The key of each row that is not blocked.
    pub keys: Vec<String>,
    /// The place of the last row, if there was any.
    pub last: Option<Cursor>,
    /// Whether more rows may be due already.
    pub has_more: bool,
    /// When the first of the work that is not yet due will be.
    pub next: Option<WallTime>,
}

/// Reads the next part of a module's work that is due. Blocked messages are put off, so that later sweeps pass them by.
pub fn find_due(store: &mut Store, module: &str, after: Cursor, now: WallTime) -> Result<Due> {
    let find = sql!(FIND_DUE, module, after.0, now, after.1, SWEEP_ROWS as i64, now + PARKED_PAUSE);
    let rows: Vec<(Cursor, String, Option<WallTime>)> =
        store.query(find)?.read(|row| Ok(((row.take()?, row.take()?), row.take()?, row.take()?)))?;
    let mut statements: Vec<_> =
        rows.iter().filter_map(|&((_, id), _, until)| Some(sql!(POSTPONE, id, until?))).collect();
    if !statements.is_empty() {
        statements.insert(0, begin_writing(store.connection.dialect()));
        statements.push(sql!("COMMIT"));
        store.run_repeatable(&statements)?;
    }
    let next = store.query(sql!(NEXT_DUE, module, now))?.read_first(|row| row.take())?;
    let (has_more, last) = (rows.len() == SWEEP_ROWS, rows.last().map(|&(cursor, ..)| cursor));
    let keys = rows.into_iter().filter(|(.., until)| until.is_none()).map(|(_, key, _)| key).collect();
    Ok(Due { keys, last, has_more, next })
}

/// Deletes some idempotency records that have expired. Returns whether there may be more.
pub fn purge_records(store: &mut Store, now: WallTime) -> Result<bool> {
    const ROWS: usize = 8 * SWEEP_ROWS;
    Ok(store.query(sql!(PURGE, now, ROWS as i64))?.rows.len() == ROWS)
}
