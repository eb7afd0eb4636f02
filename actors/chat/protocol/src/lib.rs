//! What the chat's actors share.

use serde::{Deserialize, Serialize};
use waspnest_sdk::prelude::*;

/// The most bytes in a message.
pub const TEXT_BYTES: usize = 64 << 10;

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
    /// The members' names.
    async fn members(&self) -> Vec<String>;
}

/// What a room publishes on its topic. It numbers these from 1.
#[protocol]
pub trait Member {
    async fn hear(&mut self, number: u64, event: Event);
}

/// Both the name of a room's actor and its topic.
pub fn global(room: &str) -> String {
    format!("@room/{room}")
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Said(Line),
    Joined(String),
    Left(String),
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

/// A room as it is after the event `number`.
#[derive(Serialize, Deserialize)]
pub struct Welcome {
    pub number: u64,
    pub members: Vec<String>,
    /// The latest lines, each with the number of its event, or zero if it is from the database.
    pub lines: Vec<(u64, Line)>,
    /// The number of the last line that is no longer among them.
    pub forgotten: u64,
    /// Whether there is a database.
    pub is_stored: bool,
}
