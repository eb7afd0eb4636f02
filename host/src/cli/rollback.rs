//! `waspnest rollback`

use anyhow::Result;

use super::Control;
use super::deploy::Flags;
use crate::control::Request;

/// Deploy an earlier release again
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  waspnest rollback
  waspnest rollback 7 --dry-run")]
pub struct Rollback {
    /// A number that `releases` shows [default: the release before the current one]
    release: Option<u64>,
    #[command(flatten)]
    flags: Flags,
}

impl Rollback {
    pub fn execute(self, control: &Control) -> Result<()> {
        self.flags.ask(control, &Request::Rollback { release: self.release, options: self.flags.options() }, &[])
    }
}
