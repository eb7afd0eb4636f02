//! `waspnest stats`

use anyhow::Result;
use serde_json::{Map, Value};

use super::{Control, print, tenant};
use crate::control::Request;

/// Show the node's totals, and what each tenant uses
#[derive(clap::Args)]
#[command(after_help = "Example:\n  waspnest stats --json")]
pub struct Stats {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Stats {
    pub fn execute(self, control: &Control) -> Result<()> {
        let mut stats: Map<String, Value> = serde_json::from_slice(&control.ask(&Request::Stats, &[])?.whole()?)?;
        if self.json {
            return print(Value::Object(stats));
        }
        let tenants = stats.remove("tenants").map(serde_json::from_value).transpose()?;
        stats.iter().try_for_each(|(name, value)| print(format_args!("{name:<18} {value}")))?;
        tenants.map_or(Ok(()), |tenants| print("").and_then(|()| tenant::print_table(&tenants)))
    }
}
