//! All that one tenant has in a store. Its rows are those of the modules whose qualified names are its own.

use std::collections::BTreeSet;

use anyhow::Result;

use super::sql::{Row, sql};
use super::{ENTRY_BYTES, Store, inspect};
use crate::actor::scope;

/// A purge deletes this many rows at a time, so that commits get their turns in between.
const PURGE_ROWS: i64 = 500;

/// Each table's name, its primary key, and the bytes in one of its rows.
const TABLES: [(&str, &str, &str); 4] = [
    ("waspnest_work", "id", "length(key) + coalesce(length(name), 0) + length(body)"),
    ("waspnest_answers", "module, key, name", "length(key) + length(name) + length(body)"),
    ("waspnest_entries", "module, key, name", "length(key) + length(name) + length(value)"),
    ("waspnest_actors", "module, key", "length(key) + coalesce(length(state), 0)"),
];

/// Each row counts [`ENTRY_BYTES`] beside its own bytes.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Usage {
    pub rows: usize,
    pub bytes: usize,
}

impl Usage {
    pub fn of_row(bytes: usize) -> Self {
        Self { rows: 1, bytes: bytes + ENTRY_BYTES }
    }
}

/// Reads every row of these modules.
pub fn measure<'a>(store: &mut Store, modules: impl Iterator<Item = &'a String>) -> Result<Usage> {
    let mut usage = Usage::default();
    for (module, (table, _, bytes)) in modules.flat_map(|module| TABLES.map(|table| (module, table))) {
        let sum = format!("SELECT count(*), CAST(coalesce(sum({bytes}), 0) AS BIGINT) FROM {table} WHERE module = ?1");
        let found =
            store.query(sql!(sum, &**module))?.read_first(|row| Ok((row.take::<i64>()?, row.take::<i64>()?)))?;
        let (rows, bytes) = found.unwrap_or_default();
        usage.rows += rows as usize;
        usage.bytes += bytes as usize + rows as usize * ENTRY_BYTES;
    }
    Ok(usage)
}

/// Deletes all that a tenant has, and returns how many rows that was. Its epochs go up first, so no actor that is still in
/// memory somewhere can write again.
pub fn purge(store: &mut Store, tenant: &str) -> Result<usize> {
    // A module can have been sent durable messages, and never have been activated.
    let receivers: Vec<String> = store.query(sql!("SELECT DISTINCT module FROM waspnest_work"))?.read(Row::take)?;
    let modules = inspect::modules(store)?.into_iter().chain(receivers);
    let modules: BTreeSet<_> = modules.filter(|module| scope::tenant(module) == tenant).collect();
    for module in &modules {
        store.query(sql!("UPDATE waspnest_shards SET epoch = epoch + 1 WHERE module = ?1", &**module))?;
    }
    let mut deleted = 0;
    for (module, (table, key, _)) in modules.iter().flat_map(|module| TABLES.map(|table| (module, table))) {
        let delete = format!(
            "DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM {table} WHERE module = ?1 LIMIT ?2) RETURNING module"
        );
        loop {
            let began = std::time::Instant::now();
            let count = store.query(sql!(delete.clone(), &**module, PURGE_ROWS))?.rows.len();
            deleted += count;
            if count == 0 {
                break;
            }
            std::thread::sleep(began.elapsed());
        }
    }
    Ok(deleted)
}
