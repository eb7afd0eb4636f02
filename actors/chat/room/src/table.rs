//! A room's lines in PostgreSQL.

use chat_protocol::Line;
use waspnest_sdk::names;
use waspnest_sdk::postgres::Pool;
use waspnest_sdk::prelude::*;

/// The name of the pool. Without a URL, the pool ends as the node starts.
const POOL: &str = "postgres";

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

#[derive(Clone)]
pub struct Table {
    pool: Pool,
    room: String,
}

/// Whether the values caused the error, as a character that the database's encoding lacks does. Retrying cannot fix
/// that.
fn is_rejection(error: &Error) -> bool {
    error.code().is_some_and(|code| code.starts_with("22") || code.starts_with("23"))
}

impl Table {
    /// The table for `room`, or `None` if there is no database.
    pub async fn of(room: String) -> Option<Self> {
        names::lookup(POOL).await.ok().map(|_| Self { pool: Pool::at(POOL).timeout(Duration::from_secs(2)), room })
    }

    pub async fn latest(&self, count: usize, bytes: usize) -> Result<Vec<Line>> {
        match self.pool.query(SELECT, (&self.room, count, bytes)).await {
            Err(error) if error.code() == Some(UNDEFINED_TABLE) => self.pool.script(SCHEMA).await.map(|()| Vec::new()),
            Err(error) if is_rejection(&error) => Ok(Vec::new()),
            rows => Ok(rows?.into_iter().map(|(id, time, name, text)| Line { id, time, name, text }).collect()),
        }
    }

    /// A line that the database rejects is left out, so that it holds up no other.
    pub async fn store(&self, lines: &[Line]) -> Result<()> {
        match self.insert(lines).await {
            Err(error) if is_rejection(&error) => {}
            done => return done,
        }
        for line in lines.chunks(1) {
            match self.insert(line).await {
                Err(error) if is_rejection(&error) => warn!("a line is not stored: {error}"),
                done => done?,
            }
        }
        Ok(())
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
