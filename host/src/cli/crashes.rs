//! `waspnest crashes`

use anyhow::Result;

use super::{Control, print};
use crate::actor::scope;
use crate::control::Request;
use crate::log::{plain, plain_json};
use crate::runtime::Crash;

/// Show the node's last crashes, the newest last
#[derive(clap::Args)]
#[command(after_help = "Example:\n  waspnest crashes --json")]
pub struct Crashes {
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

impl Crashes {
    pub fn execute(self, control: &Control) -> Result<()> {
        let answer = String::from_utf8(control.ask(&Request::Crashes, &[])?.whole()?)?;
        if self.json {
            return print(plain_json(&answer));
        }
        serde_json::from_str::<Vec<Crash>>(&answer)?
            .into_iter()
            .flat_map(lines)
            .try_for_each(|line| print(plain(&line)))
    }
}

fn lines(crash: Crash) -> Vec<String> {
    let Crash { number, time, address, tenant, name, module, module_hash, cause, callback, method, source, backtrace } =
        crash;
    let module = if tenant.is_empty() { module } else { scope::qualify(&tenant, &module).into() };
    let after = |word: &str, text: Option<String>| text.map_or_else(String::new, |text| format!("{word}{text}"));
    let mut lines = vec![format!("#{number} {time} {address} {module}@{module_hash:.12}{}", after(" ", name))];
    lines.push(format!("  {cause}"));
    lines.extend(callback.map(|callback| format!("  in {callback}{}{}", after(" ", method), after(" from ", source))));
    lines.extend(backtrace.iter().map(|frame| format!("    at {frame}")));
    lines
}
