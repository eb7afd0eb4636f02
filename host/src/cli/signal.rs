//! `waspnest signal`

use anyhow::Result;

use super::Control;
use crate::control::Request;

/// Run an actor's `signal` callback, ahead of its mail
#[derive(clap::Args)]
#[command(after_help = "Example:\n  waspnest signal counter 1")]
pub struct Signal {
    /// A name, or an address as `ps` shows it
    target: String,
    /// Any number; the actor decides what it means
    #[arg(value_name = "N")]
    number: u32,
}

impl Signal {
    pub fn execute(self, control: &Control) -> Result<()> {
        control.ask(&Request::Signal { target: self.target, number: self.number }, &[]).map(drop)
    }
}
