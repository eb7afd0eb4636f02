//! `waspnest drain`

use std::time::Duration;

use anyhow::Result;

use super::{Control, print};
use crate::control::Request;
use crate::log::plain;

/// Stop being ready, and hand durable actors and singletons to the other nodes
#[derive(clap::Args)]
#[command(after_help = "Example:\n  waspnest drain && waspnest stop")]
pub struct Drain {
    /// How long each singleton, and the durable actors, have to move
    #[arg(long, default_value = "30s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

impl Drain {
    pub fn execute(self, control: &Control) -> Result<()> {
        let answer = String::from_utf8(control.ask(&Request::Drain { timeout: self.timeout }, &[])?.whole()?)?;
        answer.lines().try_for_each(|line| print(plain(line)))
    }
}
