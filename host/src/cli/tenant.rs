//! `waspnest tenant`

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use bytesize::ByteSize;

use super::{Control, print};
use crate::admin::{Stats, Usage};
use crate::control::Request;
use crate::log::{plain, plain_json};

/// List, suspend and remove tenants
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  waspnest tenant list
  waspnest tenant suspend acme
  waspnest tenant remove acme --data")]
pub struct Tenant {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the tenants, and what each uses of this node
    List {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Give a tenant's actors no more turns, on any node. They keep their state
    Suspend { name: String },
    /// Let a suspended tenant go on
    Resume { name: String },
    /// Kill all of a tenant's actors on every node, and forget its releases
    Remove {
        name: String,
        /// Also delete all that its durable actors have stored
        #[arg(long)]
        data: bool,
    },
}

impl Tenant {
    pub fn execute(self, control: Control) -> Result<()> {
        ensure!(control.tenant.is_none(), "this command takes no --tenant: give the name as its argument");
        let (name, request) = match self.command {
            Command::List { json } => {
                let Stats { tenants, .. } = serde_json::from_slice(&control.ask(&Request::Stats, &[])?.whole()?)?;
                return if json { print(plain_json(&serde_json::to_string(&tenants)?)) } else { print_table(&tenants) };
            }
            Command::Suspend { name } => (name, Request::Suspend { is_suspended: true }),
            Command::Resume { name } => (name, Request::Suspend { is_suspended: false }),
            Command::Remove { name, data } => (name, Request::Remove { deletes_data: data }),
        };
        let warnings = Control { tenant: Some(name), ..control }.ask(&request, &[])?.whole()?;
        String::from_utf8(warnings)?.lines().for_each(|warning| eprintln!("warning: {}", plain(warning)));
        Ok(())
    }
}

pub fn print_table(tenants: &BTreeMap<String, Usage>) -> Result<()> {
    let row = |[state, share, actors, cpu, messages, memory, stored, name]: [&str; 8]| {
        print(plain(&format!(
            "{state:<9} {share:>5} {actors:>7} {cpu:>10} {messages:>11} {memory:>10} {stored:>10}  {name}"
        )))
    };
    row(["STATE", "SHARE", "ACTORS", "CPU", "MESSAGES", "MEMORY", "STORED", "TENANT"])?;
    tenants.iter().try_for_each(|(name, usage)| {
        let [memory, stored] = [usage.memory_bytes, usage.stored_bytes].map(|bytes| ByteSize(bytes as u64).to_string());
        let (state, cpu) = (serde_json::json!(usage.state), format!("{:.3}s", usage.cpu_seconds));
        let (share, actors, messages) = (usage.share.to_string(), usage.actors.to_string(), usage.messages.to_string());
        row([state.as_str().unwrap_or_default(), &share, &actors, &cpu, &messages, &memory, &stored, name])
    })
}
