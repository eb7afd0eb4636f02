//! What the lobby and its players share.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use waspnest_sdk::net::{Connection, Handover};
use waspnest_sdk::prelude::*;

#[protocol]
pub trait Lobby {
    /// Everyone hears of it at the next tick.
    async fn step(&mut self, name: String, east: i32, north: i32);
    async fn say(&self, name: String, text: String);
    /// Where each player is.
    async fn players(&self) -> BTreeMap<String, (i32, i32)>;
    /// The ten who have made the most steps, ever.
    async fn top(this: This<Self>) -> Result<Vec<(String, u64)>>;
}

/// What a player's actor starts with.
#[derive(Serialize, Deserialize)]
pub struct Arrival {
    pub name: String,
    pub lobby: LobbyRef,
    pub connection: Handover<Connection>,
}
