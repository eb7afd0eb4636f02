//! `waspnest send`

use anyhow::Result;

use super::Control;
use super::message::Message;
use crate::control::Request;

/// Put a message in an actor's mailbox, and wait for no reply
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  waspnest send counter add 2
  printf hello | waspnest send mirror --raw")]
pub struct Send {
    #[command(flatten)]
    message: Message,
}

impl Send {
    pub fn execute(self, control: &Control) -> Result<()> {
        let (format, body) = self.message.encode()?;
        control.ask(&Request::Send { target: self.message.target, format }, &body).map(drop)
    }
}
