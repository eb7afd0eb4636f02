//! A room's latest lines, and their way into PostgreSQL. The room never waits for the database: lines queue for it.

use std::collections::VecDeque;

use chat_protocol::Line;
use waspnest_sdk::names;
use waspnest_sdk::postgres::Pool;
use waspnest_sdk::prelude::*;

use crate::Hall;

/// Without a URL, it ends as the node starts.
const POOL: &str = "postgres";

const RECENT_LINES: usize = 100;
const RECENT_BYTES: usize = 256 << 10;

/// The most that one statement writes, and the most that waits.
const BATCH_BYTES: usize = 256 << 10;
const UNSTORED_BYTES: usize = 8 << 20;

/// The lock keeps two rooms from making the table at once.
const SCHEMA: &str = "
    SELECT pg_advisory_xact_lock(hashtext('chat_lines'));
    CREATE TABLE IF NOT EXISTS chat_lines (
        place bigint GENERATED ALWAYS AS IDENTITY,
        room text NOT NULL,
        id bigint NOT NULL,
        said_at timestamptz NOT NULL,
        name text NOT NULL,
        text text NOT NULL,
        PRIMARY KEY (room, place),
        UNIQUE (room, id)
    )";

const SELECT: &str = "
    SELECT id, (extract(epoch FROM said_at) * 1000)::bigint, name, text FROM (
        SELECT *, sum(octet_length(text)) OVER (ORDER BY place DESC) AS bytes
        FROM chat_lines WHERE room = $1 ORDER BY place DESC LIMIT $2
    ) AS latest WHERE bytes <= $3 ORDER BY place";

/// After an error, nobody knows whether a line is stored. With its id, it can be sent again all the same.
const INSERT: &str = "
    INSERT INTO chat_lines (room, id, said_at, name, text)
    SELECT $1, id, to_timestamp(time / 1000.0), name, text
    FROM unnest($2::bigint[], $3::bigint[], $4::text[], $5::text[]) AS line (id, time, name, text)
    ON CONFLICT DO NOTHING";

const UNDEFINED_TABLE: &str = "42P01";

pub struct History {
    /// Nothing without a database.
    table: Option<Table>,
    recent: VecDeque<(u64, Line)>,
    recent_bytes: usize,
    forgotten: u64,
    /// While there are any, a task stores them.
    unstored: VecDeque<Line>,
    unstored_bytes: usize,
}

impl History {
    pub async fn load(room: String) -> Self {
        let pool = Pool::at(POOL).timeout(Duration::from_secs(2));
        let (table, mut lines) = (names::lookup(POOL).await.is_ok().then_some(Table { pool, room }), Vec::new());
        if let Some(table) = &table {
            match table.latest().await {
                Ok(latest) => lines = latest,
                Err(error) => warn!("this room starts without its history: {error}"),
            }
        }
        let recent_bytes = lines.iter().map(|line| line.text.len()).sum();
        let recent = lines.into_iter().map(|line| (0, line)).collect();
        Self { table, recent, recent_bytes, forgotten: 0, unstored: VecDeque::new(), unstored_bytes: 0 }
    }

    pub fn is_stored(&self) -> bool {
        self.table.is_some()
    }

    pub fn is_settled(&self) -> bool {
        self.unstored.is_empty()
    }

    /// With the number of the last line before them.
    pub fn recent(&self) -> (Vec<(u64, Line)>, u64) {
        (self.recent.iter().cloned().collect(), self.forgotten)
    }

    pub fn add(&mut self, number: u64, line: Line) {
        if let Some(table) = &self.table {
            if self.unstored.is_empty() {
                task::spawn(keep_storing(table.clone()));
            }
            if self.unstored_bytes < UNSTORED_BYTES {
                self.unstored_bytes += weight(&line);
                self.unstored.push_back(line.clone());
            } else {
                warn!("a line is not stored: the database is too far behind");
            }
        }
        self.recent_bytes += line.text.len();
        self.recent.push_back((number, line));
        while (self.recent.len() > RECENT_LINES || self.recent_bytes > RECENT_BYTES)
            && let Some((number, line)) = self.recent.pop_front()
        {
            (self.forgotten, self.recent_bytes) = (number, self.recent_bytes - line.text.len());
        }
    }

    /// A last try, as the node stops.
    pub async fn store_the_rest(&mut self) {
        while let Some(table) = self.table.as_ref().filter(|_| !self.is_settled()) {
            let batch = self.batch();
            match table.insert(&batch).await {
                Ok(()) => self.settle(batch.len()),
                Err(error) => return warn!("{} lines are not stored: {error}", self.unstored.len()),
            }
        }
    }

    fn batch(&self) -> Vec<Line> {
        let mut bytes = 0;
        let fits = |line: &&Line| {
            bytes += weight(line);
            bytes <= BATCH_BYTES
        };
        self.unstored.iter().take_while(fits).cloned().collect()
    }

    fn settle(&mut self, count: usize) {
        let stored = self.unstored.drain(..count.min(self.unstored.len()));
        self.unstored_bytes -= stored.map(|line| weight(&line)).sum::<usize>();
    }
}

fn weight(line: &Line) -> usize {
    size_of::<Line>() + line.name.len() + line.text.len()
}

async fn keep_storing(table: Table) {
    let (mut batch, mut pause) = (Hall::this().with(|hall| hall.history.batch()).await, Duration::from_millis(100));
    while !batch.is_empty() {
        let stored = match table.insert(&batch).await {
            Ok(()) => batch.len(),
            Err(error) => {
                warn!("lines wait for the database: {error}");
                sleep(pause).await;
                pause = Duration::from_secs(5).min(2 * pause);
                0
            }
        };
        let go_on = |hall: &mut Hall| {
            hall.history.settle(stored);
            hall.close_if_empty();
            hall.history.batch()
        };
        batch = Hall::this().with(go_on).await;
    }
}

#[derive(Clone)]
struct Table {
    pool: Pool,
    room: String,
}

impl Table {
    async fn latest(&self) -> Result<Vec<Line>> {
        match self.pool.query(SELECT, (&self.room, RECENT_LINES, RECENT_BYTES)).await {
            Err(error) if error.code() == Some(UNDEFINED_TABLE) => self.pool.script(SCHEMA).await.map(|()| Vec::new()),
            rows => Ok(rows?.into_iter().map(|(id, time, name, text)| Line { id, time, name, text }).collect()),
        }
    }

    async fn insert(&self, lines: &[Line]) -> Result<()> {
        // PostgreSQL's text cannot have U+0000.
        let columns = lines.iter().map(|line| (line.id, line.time, &line.name, line.text.replace('\0', "\u{fffd}")));
        let (ids, times, names, texts): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = columns.collect();
        let insert = || self.pool.execute(INSERT, (&self.room, &ids, &times, &names, &texts));
        match insert().await {
            Err(error) if error.code() == Some(UNDEFINED_TABLE) => self.pool.script(SCHEMA).await?,
            done => return done.map(drop),
        }
        insert().await.map(drop)
    }
}
