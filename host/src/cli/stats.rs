//! `waspnest stats`

use anyhow::Result;
use serde_json::{Map, Value};

use super::{Control, print};
use crate::control::Request;

/// Show the node's totals
#[derive(clap::Args)]
#[command(after_help = "Example:\n  waspnest stats --json")]
pub struct Stats {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Stats {
    pub fn execute(self, control: &Control) -> Result<()> {
        let stats: Map<String, Value> = serde_json::from_slice(&control.ask(&Request::Stats, &[])?.whole()?)?;
        if self.json {
            return print(Value::Object(stats));
        }
        stats.iter().try_for_each(|(name, value)| print(format_args!("{name:<18} {value}")))
    }
}
