//! `waspnest nodes`

use anyhow::Result;

use super::{Control, print};
use crate::admin::NodeReport;
use crate::control::Request;
use crate::log::{plain, plain_json};

/// The table shows this many of a node's names.
const SHOWN_NAMES: usize = 5;

/// List the members of the cluster; a * marks the node that was asked
#[derive(clap::Args)]
#[command(after_help = "Example:\n  waspnest nodes --json")]
pub struct Nodes {
    /// Print a JSON list, with all global names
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
                &abridge(&node.names),
            ])
        })
    }
}

fn abridge(names: &[String]) -> String {
    match names.split_at_checked(SHOWN_NAMES) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(" "), rest.len()),
        _ => names.join(" "),
    }
}
