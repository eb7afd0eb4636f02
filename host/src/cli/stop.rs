//! `waspnest stop`

use anyhow::Result;

use super::Control;
use crate::control::Request;

/// Stop the node gracefully, and wait until it has ended
#[derive(clap::Args)]
#[command(after_help = "Example:\n  waspnest stop --control game.sock")]
pub struct Stop {}

impl Stop {
    pub fn execute(self, control: &Control) -> Result<()> {
        control.ask(&Request::Stop, &[])?.whole().map(drop)
    }
}
