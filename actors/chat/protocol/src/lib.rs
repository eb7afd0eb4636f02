//! What the chat's actors share.

use serde::{Deserialize, Serialize};
use waspnest_sdk::prelude::*;

/// The most bytes in a message.
pub const TEXT_BYTES: usize = 64 << 10;

/// How long a call may queue behind those of a crowd. The end of its callee ends it at once.
pub const PATIENCE: Duration = Duration::from_secs(120);

#[protocol]
pub trait Chat {
    /// Where it listens, which tells the port if it was given as 0.
    async fn address(&self) -> String;
    /// The actor of a room, on whichever node. It is started if there is none.
    async fn room(this: This<Self>, room: String) -> Result<Address, Error>;
}

#[protocol]
pub trait Room {
    /// Makes the caller a member until it leaves or ends.
    async fn join(&mut self, name: String) -> Result<Welcome>;
    async fn leave(&mut self);
    async fn say(&mut self, text: String) -> Result<()>;
    async fn present(&self) -> Present;
}

/// What a room publishes.
#[protocol]
pub trait Member {
    /// On its [`global`] topic. It numbers these from 1.
    async fn hear(&mut self, number: u64, line: Line);
    /// On its [`presence`] topic, soon after members have come or gone.
    async fn see(&mut self, present: Present);
}

/// The topic of a room's lines, and the name of its actor if that is not durable.
pub fn global(room: &str) -> String {
    format!("@room/{room}")
}

pub fn presence(room: &str) -> String {
    format!("@present/{room}")
}

/// Who is there, with each name once. A crowd has only its first names listed.
#[derive(Serialize, Deserialize)]
pub struct Present {
    pub count: usize,
    pub names: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Line {
    /// Random, and small enough for JavaScript.
    pub id: i64,
    /// Milliseconds since 1970.
    pub time: i64,
    pub name: String,
    pub text: String,
}

/// A room as it is after the line `number`.
#[derive(Serialize, Deserialize)]
pub struct Welcome {
    pub number: u64,
    pub present: Present,
    /// The latest lines, each with its number, or zero if it is from the table `chat_lines`.
    pub lines: Vec<(u64, Line)>,
    /// The number of the last line that is no longer among them.
    pub forgotten: u64,
    /// Whether lines outlast the room's actor.
    pub is_stored: bool,
    /// Whether their numbers do too.
    pub is_durable: bool,
}
