//! The tables, and the version that says how to read them.
//!
//! A released version never changes. A change adds a step to [`MIGRATIONS`], and a fixture to `tests/fixtures`.

use anyhow::{Context, Result, ensure};

use super::sql::{Connection, Dialect, begin_writing, sql};

/// Step N takes a store from version N to N + 1. Times are milliseconds since 1970.
const MIGRATIONS: [&[&str]; 1] = [&[
    "CREATE TABLE waspnest_store (version BIGINT NOT NULL, id TEXT NOT NULL)",
    "CREATE TABLE waspnest_shards (
        module TEXT NOT NULL, shard BIGINT NOT NULL, epoch BIGINT NOT NULL,
        PRIMARY KEY (module, shard)) {clustered}",
    // The version is zero while there is no state.
    "CREATE TABLE waspnest_actors (
        module TEXT NOT NULL, key {bytes} NOT NULL, version BIGINT NOT NULL, map_bytes BIGINT NOT NULL, state {bytes},
        PRIMARY KEY (module, key)) {clustered}",
    "CREATE TABLE waspnest_entries (
        module TEXT NOT NULL, key {bytes} NOT NULL, name {bytes} NOT NULL, value {bytes} NOT NULL,
        PRIMARY KEY (module, key, name)) {clustered}",
    // A reminder has a name, and a durable message has a sender. Work without a due time is parked.
    "CREATE TABLE waspnest_work (
        id {serial}, module TEXT NOT NULL, key {bytes} NOT NULL, name {bytes}, sender {bytes}, due BIGINT,
        period BIGINT NOT NULL, tries BIGINT NOT NULL, error {bytes}, format BIGINT NOT NULL, body {bytes} NOT NULL)",
    "CREATE INDEX waspnest_work_due ON waspnest_work (module, due, id)",
    "CREATE UNIQUE INDEX waspnest_reminders ON waspnest_work (module, key, name) WHERE name IS NOT NULL",
    "CREATE INDEX waspnest_messages ON waspnest_work (module, key, sender, id) WHERE name IS NULL",
    "CREATE INDEX waspnest_failures ON waspnest_work (module, key, sender) WHERE tries > 0",
    // The first answer to each idempotency key. A call that has begun, and has no answer yet, has no status.
    "CREATE TABLE waspnest_answers (
        module TEXT NOT NULL, key {bytes} NOT NULL, name {bytes} NOT NULL, expires BIGINT NOT NULL,
        fingerprint BIGINT NOT NULL, status BIGINT, format BIGINT NOT NULL, body {bytes} NOT NULL,
        PRIMARY KEY (module, key, name)) {clustered}",
    "CREATE INDEX waspnest_answers_expiry ON waspnest_answers (expires)",
]];

const VERSION: i64 = MIGRATIONS.len() as i64;

fn in_dialect(definition: &str, dialect: Dialect) -> String {
    let (bytes, serial, clustered) = match dialect {
        Dialect::Sqlite => ("BLOB", "INTEGER PRIMARY KEY AUTOINCREMENT", "WITHOUT ROWID"),
        Dialect::Postgres => ("BYTEA", "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", ""),
    };
    definition.replace("{bytes}", bytes).replace("{serial}", serial).replace("{clustered}", clustered)
}

/// Returns the store's id. With `may_change`, it first makes the tables or brings them up to date.
pub fn prepare(connection: &mut dyn Connection, may_change: bool) -> Result<String> {
    if may_change && read(connection)?.is_none_or(|(version, _)| version < VERSION) {
        migrate(connection)?;
    }
    let (version, id) = read(connection)?.context("it has none of waspnest's tables")?;
    ensure!(version <= VERSION, "it has version {version}, from a newer waspnest: this one reads up to {VERSION}");
    ensure!(version == VERSION, "it has the older version {version}: run a node on it once");
    Ok(id)
}

/// Returns the version and the id, unless the store is new.
fn read(connection: &mut dyn Connection) -> Result<Option<(i64, String)>> {
    let find = match connection.dialect() {
        Dialect::Sqlite => "SELECT name FROM sqlite_schema WHERE name = 'waspnest_store'",
        Dialect::Postgres => {
            "SELECT relname FROM pg_class WHERE relname = 'waspnest_store' AND pg_table_is_visible(oid)"
        }
    };
    if connection.run(&[sql!(find)])?[0].rows.is_empty() {
        return Ok(None);
    }
    let rows = connection.run(&[sql!("SELECT version, id FROM waspnest_store")])?.remove(0);
    let found = rows.read_first(|row| Ok((row.take()?, row.take()?)))?;
    found.filter(|&(version, _)| version > 0).map(Some).context("it is damaged: it does not say its version")
}

/// Nodes that start together take turns here, and the later ones find nothing left to do.
fn migrate(connection: &mut dyn Connection) -> Result<()> {
    let dialect = connection.dialect();
    connection.run(&[begin_writing(dialect)])?;
    if dialect == Dialect::Postgres {
        connection.run(&[sql!("SELECT pg_advisory_xact_lock(hashtext('waspnest_store'))::text")])?;
    }
    let found = read(connection)?;
    let version = found.as_ref().map_or(0, |&(version, _)| version);
    for definition in MIGRATIONS.iter().skip(version as usize).copied().flatten() {
        connection.run(&[sql!(in_dialect(definition, dialect))])?;
    }
    let id = format!("{:016x}", getrandom::u64()?);
    let stamp = match found {
        Some(_) => sql!("UPDATE waspnest_store SET version = ?1 WHERE version < ?1", VERSION),
        None => sql!("INSERT INTO waspnest_store VALUES (?1, ?2)", VERSION, &*id),
    };
    connection.run(&[stamp, sql!("COMMIT")]).map(drop)
}
