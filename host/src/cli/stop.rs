//! `waspnest stop`

use anyhow::{Result, ensure};

use super::Control;
use crate::control::Request;

/// Stop the node gracefully, and wait until it has ended
#[derive(clap::Args)]
#[command(after_help = "Example:\n  waspnest stop --control game.sock")]
pub struct Stop {}

impl Stop {
    pub fn execute(self, control: &Control) -> Result<()> {
        let cause = control.ask(&Request::Stop, &[])?.whole()?;
        ensure!(cause.is_empty(), "the node has stopped, but not cleanly: {}", String::from_utf8_lossy(&cause));
        Ok(())
    }
}
