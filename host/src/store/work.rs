//! Stored work: reminders and durable messages, which wait in one table until their actor has handled them.
//!
//! The messages of one sender to one receiver keep their order. So one that has failed blocks those behind it, until it is
//! due again.

use anyhow::Result;

use super::sql::{Row, Statement, sql};
use super::{Store, WallTime};
use crate::actor::key::Key;

/// The most rows of each kind that an actor fetches at once.
pub const FETCH_ROWS: usize = 64;

/// The most rows that one sweep reads, or one purge deletes.
const SWEEP_ROWS: usize = 256;

/// The condition that no failed message blocks the row `work`, at the time `?3`.
macro_rules! unblocked {
    () => {
        "NOT EXISTS (SELECT 1 FROM waspnest_work AS head WHERE head.tries > 0
            AND head.module = work.module AND head.key = work.key AND head.sender = work.sender
            AND head.id <= work.id AND (head.due IS NULL OR head.due > ?3))"
    };
}

/// A message is fetched whatever its due time says, since that is on its sender's clock.
const FETCH: [&str; 2] = [
    "SELECT id, name, due, period, format, body FROM waspnest_work
     WHERE module = ?1 AND key = ?2 AND name IS NOT NULL AND due + 0 <= ?3 ORDER BY due + 0, id LIMIT ?4",
    concat!(
        "SELECT id, name, due, period, format, body FROM waspnest_work AS work
         WHERE module = ?1 AND key = ?2 AND name IS NULL AND ",
        unblocked!(),
        " ORDER BY id LIMIT ?4"
    ),
];

/// Counts a try. The wait doubles with each, up to 4,096 times the first.
macro_rules! fail {
    ($($which:tt)*) => {
        concat!(
            "UPDATE waspnest_work SET tries = tries + 1, error = ?4, due = CASE WHEN tries + 1 >= ?5 THEN NULL
                ELSE CAST(?3 AS BIGINT) + (CAST(?6 AS BIGINT) << CAST(CASE WHEN tries < 12 THEN tries ELSE 12 END AS INTEGER))
            END WHERE ",
            $($which)*
        )
    };
}

const FAIL_ONE: &str = fail!("id = ?7 AND module = ?1 AND key = ?2");

/// Of each sender's messages, only the first counts as tried.
const FAIL_ALL: &str = fail!(concat!(
    "id IN (SELECT id FROM waspnest_work WHERE module = ?1 AND key = ?2 AND name IS NOT NULL AND due + 0 <= ?3
        UNION ALL SELECT min(id) FROM waspnest_work AS work WHERE module = ?1 AND key = ?2 AND name IS NULL AND ",
    unblocked!(),
    " GROUP BY sender)"
));

const FIND_DUE: &str = concat!(
    "SELECT due, id, key FROM waspnest_work AS work WHERE module = ?1 AND (due, id) > (?2, ?4) AND due <= ?3 AND ",
    unblocked!(),
    " ORDER BY due, id LIMIT ?5"
);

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

impl Work {
    pub(super) fn fetch(actor: &Key, now: WallTime) -> [Statement<'_>; 2] {
        FETCH.map(|fetch| sql!(fetch, actor.module(), actor.text().as_bytes(), now, FETCH_ROWS as i64).paged())
    }

    pub(super) fn read(row: &mut Row) -> Result<Self> {
        let (id, name, due, period) = (row.take()?, row.take()?, row.take()?, row.take()?);
        Ok(Self { id, name, due, period, format: row.take()?, body: row.take()? })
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
    /// The key of each row, with its place.
    pub rows: Vec<(Cursor, String)>,
    /// Whether more rows may be due already.
    pub has_more: bool,
    /// When the first of the work that is not yet due will be.
    pub next: Option<WallTime>,
}

/// Reads the next part of a module's work that is due.
pub fn find_due(store: &mut Store, module: &str, after: Cursor, now: WallTime) -> Result<Due> {
    let statements = [sql!(FIND_DUE, module, after.0, now, after.1, SWEEP_ROWS as i64), sql!(NEXT_DUE, module, now)];
    let mut results = store.run_repeatable(&statements)?;
    let next = results.remove(1).read_first(|row| row.take())?;
    let rows = results.remove(0).read(|row| Ok(((row.take()?, row.take()?), row.take()?)))?;
    Ok(Due { has_more: rows.len() == SWEEP_ROWS, rows, next })
}

/// Deletes some idempotency records that have expired. Returns whether there may be more.
pub fn purge_records(store: &mut Store, now: WallTime) -> Result<bool> {
    const ROWS: usize = 8 * SWEEP_ROWS;
    Ok(store.query(sql!(PURGE, now, ROWS as i64))?.rows.len() == ROWS)
}
