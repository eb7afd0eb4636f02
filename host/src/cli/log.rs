//! `waspnest log`

use std::io::BufRead;

use anyhow::{Context, Result, bail};

use super::{Control, print};
use crate::control::Request;
use crate::control::client::CUT_OFF;

/// Print a tenant's latest lines of this node's log
#[derive(clap::Args)]
#[command(after_help = "Example:\n  waspnest log --tenant acme --follow")]
pub struct Log {
    /// Go on, and print each line as it comes
    #[arg(long, short)]
    follow: bool,
}

impl Log {
    pub fn execute(self, control: &Control) -> Result<()> {
        for line in control.ask(&Request::Log { follows: self.follow }, &[])?.body.lines() {
            match &*line.context(CUT_OFF)? {
                "" => return Ok(()),
                " " => {}
                line => print(line)?,
            }
        }
        bail!(CUT_OFF)
    }
}
