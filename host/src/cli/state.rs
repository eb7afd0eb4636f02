//! `waspnest state`

use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;

use super::{Control, print};
use crate::control::Request;
use crate::log;

/// Print the state of a durable or upgradable actor as JSON
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  waspnest state account/alice\n  waspnest state counter")]
pub struct State {
    /// A name, MODULE/KEY, or an address as `ps` shows it
    target: String,
    /// Print the bytes as they are, for a guest that does not use the SDK
    #[arg(long)]
    raw: bool,
    /// How long the handlers of an upgradable actor have to end
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

impl State {
    pub fn execute(self, control: &Control) -> Result<()> {
        let Self { target, raw, timeout } = self;
        let state = control.ask(&Request::State { target, is_raw: raw, timeout }, &[])?.whole()?;
        let mut out = std::io::stdout();
        match raw {
            true if out.is_terminal() => print(log::plain(&String::from_utf8_lossy(&state))),
            true => Ok(out.write_all(&state).and_then(|()| out.flush())?),
            false => print(log::plain_json(&String::from_utf8(state)?)),
        }
    }
}
