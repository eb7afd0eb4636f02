//! `waspnest kill`

use anyhow::Result;

use super::Control;
use crate::control::Request;

/// End an actor at once, without its `stop` callback
#[derive(clap::Args)]
#[command(after_help = "Example:\n  waspnest kill counter")]
pub struct Kill {
    /// A name, or an address as `ps` shows it
    target: String,
}

impl Kill {
    pub fn execute(self, control: &Control) -> Result<()> {
        control.ask(&Request::Kill { target: self.target }, &[]).map(drop)
    }
}
