//! `waspnest nodes`

use anyhow::Result;

use super::{Control, print};
use crate::admin::NodeReport;
use crate::control::Request;
use crate::log::{plain, plain_json};

/// List the members of the cluster; a * marks the node that was asked
#[derive(clap::Args)]
#[command(after_help = "Example:\n  waspnest nodes --json")]
pub struct Nodes {
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

impl Nodes {
    pub fn execute(self, control: &Control) -> Result<()> {
        let answer = String::from_utf8(control.ask(&Request::Nodes, &[])?.whole()?)?;
        if self.json {
            return print(plain_json(&answer));
        }
        let row = |[mark, id, host, pid, version, names]: [&str; 6]| {
            print(plain(format!("{mark} {id:<17}  {host:<20} {pid:>7}  {version:<8} {names}").trim_end()))
        };
        row([" ", "ID", "HOST", "PID", "VERSION", "NAMES"])?;
        serde_json::from_str::<Vec<NodeReport>>(&answer)?.iter().try_for_each(|node| {
            row([
                if node.local { "*" } else { " " },
                &node.id,
                &node.host,
                &node.pid.to_string(),
                &node.version,
                &node.names.join(" "),
            ])
        })
    }
}
