//! `waspnest checkpoint`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;

use super::{Control, print};
use crate::admin::Saved;
use crate::control::Request;

/// Save the whole node to a file, from which `run --restore` goes on
#[derive(clap::Args)]
#[command(after_help = "Example:\n  waspnest checkpoint game.checkpoint")]
pub struct Checkpoint {
    file: PathBuf,
    /// How long callbacks that are running have to end
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Print the number of actors, the size and the pause as JSON
    #[arg(long)]
    json: bool,
}

impl Checkpoint {
    pub fn execute(self, control: &Control) -> Result<()> {
        let request = Request::Checkpoint { file: std::path::absolute(self.file)?, timeout: self.timeout };
        let answer = control.ask(&request, &[])?.whole()?;
        if self.json {
            return print(String::from_utf8(answer)?);
        }
        let Saved { actors, bytes, pause_seconds } = serde_json::from_slice(&answer)?;
        eprintln!("saved {actors} actors in {}, with a pause of {pause_seconds:.3}s", ByteSize(bytes));
        Ok(())
    }
}
