//! `waspnest releases`

use anyhow::Result;

use super::{Control, print};
use crate::control::Request;
use crate::log::{plain, plain_json};
use crate::release::{Listed, Listing};

/// List the recent releases, newest first; a * marks the one that the node runs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  waspnest releases --json")]
pub struct Releases {
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

pub fn ask(control: &Control) -> Result<Listing> {
    Ok(serde_json::from_slice(&control.ask(&Request::Releases, &[])?.whole()?)?)
}

impl Releases {
    pub fn execute(self, control: &Control) -> Result<()> {
        let releases = ask(control)?.releases;
        if self.json {
            return print(plain_json(&serde_json::to_string(&releases)?));
        }
        let row = |[mark, number, time, kind, package, upgraded]: [&str; 6]| {
            print(plain(format!("{mark} {number:>7}  {time:<20}  {kind:<8}  {package:<12.12}  {upgraded}").trim_end()))
        };
        row([" ", "RELEASE", "TIME", "BY", "PACKAGE", "UPGRADED"])?;
        releases.iter().try_for_each(|Listed { number, current, time, kind, package, upgraded }| {
            let package = package.as_deref().unwrap_or("-");
            row([if *current { "*" } else { " " }, &number.to_string(), time, kind, package, &upgraded.join(" ")])
        })
    }
}
