//! Copies a whole store into an empty one, of either kind. The source is read as of one instant, and the target is written
//! in one transaction.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::sql::{Dialect, Row, Statement, Value, begin_writing, sql};
use super::{Access, Location, Store};

struct Table {
    name: &'static str,
    /// The columns of its primary key.
    order: &'static str,
    /// The columns to copy. The target gives work new ids, in the same order.
    columns: &'static str,
}

const TABLES: [Table; 5] = [
    Table { name: "waspnest_shards", order: "module, shard", columns: "module, shard, epoch" },
    Table { name: "waspnest_actors", order: "module, key", columns: "module, key, version, map_bytes, state" },
    Table { name: "waspnest_entries", order: "module, key, name", columns: "module, key, name, value" },
    Table {
        name: "waspnest_work",
        order: "id",
        columns: "module, key, name, sender, due, period, tries, error, format, body",
    },
    Table {
        name: "waspnest_answers",
        order: "module, key, name",
        columns: "module, key, name, expires, fingerprint, status, format, body",
    },
];

/// Returns how many actors there are.
pub fn copy(from: &mut Store, to: &mut Store) -> Result<i64> {
    let reading = format!("cannot read the store {}", from.location);
    let writing = format!("cannot write to the store {}", to.location);
    let count = "SELECT count(*) FROM waspnest_actors";
    let begun = from.run(&[sql!("BEGIN /*pg ISOLATION LEVEL REPEATABLE READ READ ONLY */"), sql!(count)]);
    let actors = begun.and_then(|mut results| results.remove(1).read_first(|row| row.take()));
    let actors = actors.context(reading.clone())?.unwrap_or_default();
    begin_filling(to).context(writing.clone())?;
    for table in &TABLES {
        let mut after = Vec::new();
        loop {
            let page = from.run(&[table.select(after)]).context(reading.clone())?.remove(0);
            after = Vec::new();
            let insert = |mut row: Row| {
                after = row.0.by_ref().take(count_of(table.order)).collect();
                Statement::new(table.insert(), row.0.collect())
            };
            let inserts: Vec<_> = page.rows.into_iter().map(insert).collect();
            if inserts.is_empty() {
                break;
            }
            to.run(&inserts).context(writing.clone())?;
        }
    }
    from.run(&[sql!("COMMIT")]).context(reading)?;
    to.run(&[sql!("COMMIT")]).context(writing).map(|_| actors)
}

fn begin_filling(store: &mut Store) -> Result<()> {
    let dialect = store.connection.dialect();
    store.run(&[begin_writing(dialect)])?;
    if dialect == Dialect::Postgres {
        // No node can take an epoch meanwhile, and so none can write.
        store.run(&[sql!("LOCK TABLE waspnest_shards")])?;
    }
    for Table { name, .. } in &TABLES {
        let rows = store.run(&[sql!(format!("SELECT module FROM {name} LIMIT 1"))])?;
        ensure!(rows[0].rows.is_empty(), "it is not empty");
    }
    Ok(())
}

/// Copies a store into a new SQLite file, which appears only once it is whole. Returns how many actors there are.
pub fn back_up(from: &mut Store, file: &Path) -> Result<i64> {
    ensure!(!file.exists(), "{} exists already: a backup replaces nothing", file.display());
    let partial = file.with_added_extension(format!("{:08x}.partial", getrandom::u32()?));
    let mut write = || -> Result<_> {
        let actors = copy(from, &mut Store::open(&Location::File(partial.clone()), Access::Target)?)?;
        // Closing a store moves its log into its file, and fails in silence on a full disk.
        ensure!(!sidecar(&partial, "-wal").exists(), "the disk has no room for it");
        fs::rename(&partial, file)?;
        File::open(file.with_file_name("."))?.sync_all()?;
        Ok(actors)
    };
    let written = write().with_context(|| format!("cannot write {}", file.display()));
    ["", "-wal", "-shm", ".lock"].into_iter().for_each(|suffix| _ = fs::remove_file(sidecar(&partial, suffix)));
    written
}

fn sidecar(file: &Path, suffix: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn count_of(columns: &str) -> usize {
    columns.split(',').count()
}

fn parameters(columns: &str) -> String {
    (1..=count_of(columns)).map(|number| format!("?{number}")).collect::<Vec<_>>().join(", ")
}

impl Table {
    /// Reads the rows that follow the primary key `after`, or the first if that is empty.
    fn select<'a>(&self, after: Vec<Value<'a>>) -> Statement<'a> {
        let Self { name, order, columns } = self;
        let filter =
            if after.is_empty() { String::new() } else { format!("WHERE ({order}) > ({})", parameters(order)) };
        Statement::new(format!("SELECT {order}, {columns} FROM {name} {filter} ORDER BY {order} LIMIT 500"), after)
            .paged()
    }

    fn insert(&self) -> String {
        format!("INSERT INTO {} ({}) VALUES ({})", self.name, self.columns, parameters(self.columns))
    }
}
