//! Fencing. A node takes a new epoch of a shard before it loads any of the shard's actors, and each commit checks inside
//! its transaction that the epoch is still the latest. So of two nodes that both believe a key theirs, only one can write.
//!
//! A commit keeps its shards' rows locked until it ends, and taking an epoch waits for that. Whoever has taken one therefore
//! reads all that any earlier owner will ever have written. Both lock rows in the same order, so they cannot deadlock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};

use super::changes::{Changes, Receipt};
use super::sql::{Statement, Value, begin_writing, sql};
use super::{Store, WallTime};
use crate::actor::key::{Key, Shard};

/// Counts from 1, and never starts again.
pub type Epoch = i64;

const TAKE: &str = "
    INSERT INTO waspnest_shards AS old (module, shard, epoch) VALUES (?1, ?2, 1)
    ON CONFLICT (module, shard) DO UPDATE SET epoch = old.epoch + 1 RETURNING epoch";

/// `?4` has a character for each shard, and `1` selects it.
macro_rules! check {
    ($lock:literal) => {
        concat!(
            "SELECT shard, epoch FROM waspnest_shards WHERE module = ?1 AND shard BETWEEN ?2 AND ?3
             AND substr(?4, CAST(shard + 1 AS INTEGER), 1) = '1' ORDER BY shard",
            $lock
        )
    };
}

pub struct Commit<'a> {
    pub key: &'a Key,
    /// The epoch under which the actor was loaded.
    pub epoch: Epoch,
    /// If there are none, the commit only checks that the key is still this node's.
    pub changes: &'a Changes,
}

#[derive(Clone, Copy)]
struct Taken {
    epoch: Epoch,
    /// This node has had every epoch from this one on, so the actors that it loaded under those are current.
    since: Epoch,
    /// Whether a load needs a new epoch first.
    is_in_doubt: bool,
}

/// The epochs that this node has taken, by module and shard.
#[derive(Default)]
pub struct Epochs {
    held: BTreeMap<String, BTreeMap<Shard, Taken>>,
    /// Counts the transactions that have written, each with one sync.
    syncs: Arc<AtomicU64>,
}

impl Epochs {
    pub fn new(syncs: Arc<AtomicU64>) -> Self {
        Self { held: BTreeMap::new(), syncs }
    }

    fn held(&self, key: &Key) -> Option<Taken> {
        self.held.get(key.module())?.get(&key.shard()).copied()
    }

    /// The epoch to load a key under, unless one must be taken first.
    pub fn for_load(&self, key: &Key) -> Option<Epoch> {
        self.held(key).filter(|held| !held.is_in_doubt).map(|held| held.epoch)
    }

    /// Another node may have taken any shard, or a write of unknown outcome may still be under way.
    pub fn doubt_all(&mut self) {
        self.held.values_mut().flat_map(BTreeMap::values_mut).for_each(|held| held.is_in_doubt = true);
    }

    /// Takes new epochs for the shards of these keys.
    pub fn take<'a>(&mut self, store: &mut Store, keys: impl Iterator<Item = &'a Key>) -> Result<()> {
        let shards: BTreeSet<_> = keys.map(|key| (key.module(), key.shard())).collect();
        if shards.is_empty() {
            return Ok(());
        }
        let mut statements = vec![begin_writing(store.connection.dialect())];
        statements.extend(shards.iter().map(|&(module, shard)| sql!(TAKE, module, u32::from(shard))));
        statements.push(sql!("COMMIT"));
        let results = store.run_repeatable(&statements)?;
        self.syncs.fetch_add(1, Relaxed);
        for ((module, shard), rows) in shards.into_iter().zip(results.into_iter().skip(1)) {
            let epoch = rows.read_first(|row| row.take())?.context("it has issued no epoch")?;
            let of_module = self.held.entry(module.into()).or_default();
            let since = of_module.get(&shard).filter(|old| old.epoch + 1 == epoch).map_or(epoch, |old| old.since);
            of_module.insert(shard, Taken { epoch, since, is_in_doubt: false });
        }
        Ok(())
    }

    /// Writes these commits in one transaction. A commit whose key another node has taken is left out, and gets `None`.
    /// After an error, the outcome of all is unknown.
    pub fn commit(&mut self, store: &mut Store, commits: &[Commit<'_>], now: WallTime) -> Result<Vec<Option<Receipt>>> {
        let mut attempt = || -> Result<_> {
            let is_writing = commits.iter().any(|commit| !commit.changes.is_empty());
            self.check(store, commits, is_writing)?;
            let mut statements = Vec::new();
            let mut write = |&Commit { key, epoch, changes }: &_| {
                let is_current = self.held(key).is_some_and(|held| held.since <= epoch);
                is_current.then(|| changes.write(key, now, &mut statements))
            };
            let written: Vec<_> = commits.iter().map(&mut write).collect();
            statements.push(sql!("COMMIT"));
            let mut results = if is_writing { store.run(&statements)? } else { Vec::new() };
            self.syncs.fetch_add(is_writing.into(), Relaxed);
            written
                .into_iter()
                .map(|written| written.map(|written| written.receipt(&mut results)).transpose())
                .collect()
        };
        attempt().inspect_err(|_| self.doubt_all())
    }

    /// Forgets each shard of these commits that another node has taken. For a write, it also begins the transaction.
    fn check(&mut self, store: &mut Store, commits: &[Commit<'_>], is_writing: bool) -> Result<()> {
        let mut wanted: BTreeMap<_, BTreeSet<Shard>> = BTreeMap::new();
        commits.iter().for_each(|commit| _ = wanted.entry(commit.key.module()).or_default().insert(commit.key.shard()));
        let mut statements = Vec::from_iter(is_writing.then(|| begin_writing(store.connection.dialect())));
        statements.extend(wanted.iter().map(|(module, shards)| check_statement(module, shards, is_writing)));
        let results = store.run_repeatable(&statements)?.into_iter().skip(is_writing.into());
        for ((module, shards), rows) in wanted.into_iter().zip(results) {
            // A row that cannot be read confirms nothing.
            let latest = rows.read(|row| Ok((row.take::<i64>()?, row.take::<Epoch>()?))).unwrap_or_default();
            let Some(held) = self.held.get_mut(module) else { continue };
            for shard in shards {
                if held.get(&shard).is_some_and(|own| latest.binary_search(&(shard.into(), own.epoch)).is_err()) {
                    held.remove(&shard);
                }
            }
        }
        Ok(())
    }
}

fn check_statement<'a>(module: &'a str, shards: &BTreeSet<Shard>, is_locking: bool) -> Statement<'a> {
    let [first, last] = [shards.first(), shards.last()].map(|shard| shard.copied().unwrap_or_default());
    let mask: String = (0..=last).map(|shard| if shards.contains(&shard) { '1' } else { '0' }).collect();
    let text = if is_locking { check!(" /*pg FOR SHARE */") } else { check!("") };
    sql!(text, module, u32::from(first), u32::from(last), Value::Text(mask.into()))
}
