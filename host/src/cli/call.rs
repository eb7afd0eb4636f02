//! `waspnest call`

use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::value::RawValue;

use super::message::Message;
use super::{Control, print};
use crate::control::Request;
use crate::log;

/// Call an actor's method, and print the reply as JSON
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  waspnest call counter add -5
  waspnest call counter slow_total 8000 --timeout 10s
  waspnest call shop order '{"item": "tea", "count": 2}'
  printf hello | waspnest call mirror --raw"#)]
pub struct Call {
    #[command(flatten)]
    message: Message,
    /// How long to wait for the reply [default: the manifest's `call_timeout`, or 5s]
    #[arg(long, value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
}

impl Call {
    pub fn execute(self, control: &Control) -> Result<()> {
        let (format, body) = self.message.encode()?;
        let request = Request::Call { target: self.message.target, format, timeout: self.timeout };
        let reply = control.ask(&request, &body)?.whole()?;
        let mut out = std::io::stdout();
        match self.message.raw {
            true if out.is_terminal() => print(log::plain(&String::from_utf8_lossy(&reply))),
            true => Ok(out.write_all(&reply).and_then(|()| out.flush())?),
            false if reply.is_empty() => print("null"),
            false => {
                let reply: &RawValue =
                    serde_json::from_slice(&reply).ok().context("the reply is not JSON: use --raw")?;
                print(log::plain_json(reply.get()))
            }
        }
    }
}
