//! `waspnest trace`

use std::io::BufRead;

use anyhow::{Context, Result, bail};

use super::{Control, print};
use crate::control::Request;
use crate::control::client::CUT_OFF;
use crate::control::trace::Line;
use crate::log::{plain, plain_json};

/// Show each envelope that an actor is handed, until it ends
#[derive(clap::Args)]
#[command(after_help = "Example:\n  waspnest trace counter")]
pub struct Trace {
    /// A name, or an address as `ps` shows it
    target: String,
    /// Print a line of JSON for each
    #[arg(long)]
    json: bool,
}

impl Trace {
    pub fn execute(self, control: &Control) -> Result<()> {
        let lines = control.ask(&Request::Trace { target: self.target.clone() }, &[])?.body.lines();
        eprintln!("tracing {}", plain(&self.target));
        for line in lines {
            match line.context(CUT_OFF)?.trim() {
                "" => {
                    eprintln!("{} has ended", plain(&self.target));
                    return Ok(());
                }
                line if self.json => print(plain_json(line))?,
                line => show(serde_json::from_str(line).context(CUT_OFF)?)?,
            }
        }
        bail!(CUT_OFF)
    }
}

fn show(Line { time, kind, source, method, bytes, body, missed }: Line) -> Result<()> {
    if missed > 0 {
        print(format_args!("{missed} missed: they come faster than they are read"))?;
    }
    let method = method.map(|name| name + " ").unwrap_or_default();
    print(plain(format!("{time} {kind:<7} from {source} {bytes:>5} B  {method}{body}").trim_end()))
}
