//! What an actor reads from the store. Each result is bounded in size.

use anyhow::{Context, Result};

use super::changes::{Record, State};
use super::sql::{Row, Rows, Statement, sql};
use super::work::Fetched;
use super::{Store, WallTime};
use crate::actor::key::Key;

pub enum Read {
    Actor,
    Entries(Range),
    /// The record of this idempotency key.
    Record(Vec<u8>),
    /// The work that is due, with the messages of the senders after this one.
    Work(String),
}

/// The answer to the [`Read`] of the same name.
pub enum Found {
    Actor(StoredActor),
    Entries(Page),
    Record(Option<Record>),
    Work(Fetched),
}

#[derive(Default)]
pub struct StoredActor {
    pub state: Option<State>,
    pub map_bytes: usize,
    pub reminders: Vec<String>,
}

/// Up to `count` entries whose names are at least `from`, and below `to`.
#[derive(Clone)]
pub struct Range {
    pub from: Vec<u8>,
    pub to: Vec<u8>,
    pub count: usize,
    pub is_descending: bool,
}

#[derive(Debug, PartialEq)]
pub struct Page {
    pub entries: Vec<(Vec<u8>, Vec<u8>)>,
    /// Whether the range may have more after the last of these.
    pub has_more: bool,
}

pub(super) const ACTOR: &str = "SELECT version, state, map_bytes FROM waspnest_actors WHERE module = ?1 AND key = ?2";

const REMINDERS: &str = "SELECT name FROM waspnest_work WHERE module = ?1 AND key = ?2 AND name IS NOT NULL";

macro_rules! entries {
    ($order:literal) => {
        concat!(
            "SELECT name, value FROM waspnest_entries WHERE module = ?1 AND key = ?2 AND name >= ?3 AND name < ?4
             ORDER BY name ",
            $order,
            " LIMIT ?5"
        )
    };
}

const RECORD: &str = "
    SELECT fingerprint, expires, status, format, body FROM waspnest_answers
    WHERE module = ?1 AND key = ?2 AND name = ?3 AND expires > ?4";

/// Does these reads in one round trip. The outer error is the store's, and an inner one is that of a damaged row.
pub fn read(store: &mut Store, reads: &[(&Key, &Read)], now: WallTime) -> Result<Vec<Result<Found>>> {
    let (mut statements, mut counts) = (Vec::new(), Vec::new());
    for (key, read) in reads {
        let before = statements.len();
        read.write(key, now, &mut statements);
        counts.push(statements.len() - before);
    }
    let mut results = store.run_repeatable(&statements)?.into_iter();
    let decode = |((_, read), count): (&(_, &Read), _)| read.decode(results.by_ref().take(count).collect());
    Ok(reads.iter().zip(counts).map(decode).collect())
}

/// Reads the first two columns of [`ACTOR`].
pub(super) fn read_state(row: &mut Row) -> Result<Option<State>> {
    match (row.take()?, row.take::<Option<_>>()?) {
        (0, None) => Ok(None),
        (version, bytes) => {
            let bytes = bytes.filter(|_| version > 0).context("it is damaged: a state and its version disagree")?;
            Ok(Some(State { version, bytes }))
        }
    }
}

impl Read {
    fn write<'a>(&'a self, actor: &'a Key, now: WallTime, out: &mut Vec<Statement<'a>>) {
        let (module, key) = (actor.module(), actor.text().as_bytes());
        match self {
            Self::Actor => out.extend([sql!(ACTOR, module, key), sql!(REMINDERS, module, key)]),
            Self::Entries(Range { from, to, count, is_descending }) => {
                let text = if *is_descending { entries!("DESC") } else { entries!("ASC") };
                out.push(sql!(text, module, key, &from[..], &to[..], *count as i64).paged());
            }
            Self::Record(name) => out.push(sql!(RECORD, module, key, &name[..], now)),
            Self::Work(after) => out.extend(Fetched::statements(actor, after, now)),
        }
    }

    fn decode(&self, mut results: Vec<Rows>) -> Result<Found> {
        let first = results.remove(0);
        Ok(match self {
            Self::Actor => {
                let row = first.read_first(|row| Ok((read_state(row)?, row.take::<i64>()?.max(0) as usize)))?;
                let (state, map_bytes) = row.unwrap_or_default();
                Found::Actor(StoredActor { state, map_bytes, reminders: results.remove(0).read(Row::take)? })
            }
            Self::Entries(range) => {
                let has_more = first.is_full(range.count);
                Found::Entries(Page { entries: first.read(|row| Ok((row.take()?, row.take()?)))?, has_more })
            }
            Self::Record(_) => Found::Record(first.read_first(|row| {
                let (fingerprint, expires, status) = (row.take()?, row.take()?, row.take()?);
                Ok(Record { fingerprint, expires, status, format: row.take()?, body: row.take()? })
            })?),
            Self::Work(_) => Found::Work(Fetched::read(first, results.remove(0))?),
        })
    }
}
