//! `waspnest ps`. It prints each actor as it comes, so a million take no memory.

use std::io::{BufRead, BufWriter, Write};

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use serde_json::value::RawValue;

use super::Control;
use crate::admin::ActorReport;
use crate::control::Request;
use crate::control::client::CUT_OFF;
use crate::log::{plain, plain_json};

/// List the actors
#[derive(clap::Args)]
#[command(after_help = "Example:\n  waspnest ps --json")]
pub struct Ps {
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

impl Ps {
    pub fn execute(self, control: &Control) -> Result<()> {
        let lines = control.ask(&Request::Ps, &[])?.body.lines();
        let mut out = BufWriter::new(std::io::stdout().lock());
        let heads = ["ADDRESS", "STATE", "MAILBOX", "MESSAGES", "CPU", "MEMORY", "MODULE", "NAME"];
        write!(out, "{}", if self.json { "[".into() } else { row(heads) })?;
        for (index, line) in lines.enumerate() {
            let line = line.context(CUT_OFF)?;
            if line.is_empty() {
                write!(out, "{}", if self.json { "]\n" } else { "" })?;
                return Ok(out.flush()?);
            } else if self.json {
                let actor = plain_json(serde_json::from_str::<&RawValue>(&line).context(CUT_OFF)?.get());
                write!(out, "{}{actor}", if index == 0 { "" } else { ",\n " })?;
            } else {
                write!(out, "{}", describe(&serde_json::from_str(&line).context(CUT_OFF)?))?;
            }
        }
        bail!(CUT_OFF)
    }
}

fn describe(actor: &ActorReport) -> String {
    row([
        &actor.address,
        &actor.state,
        &actor.mailbox.to_string(),
        &actor.messages.to_string(),
        &format!("{:.3}s", actor.cpu_seconds),
        &ByteSize(actor.memory_bytes).to_string(),
        &plain(&actor.module),
        &plain(actor.name.as_deref().unwrap_or("-")),
    ])
}

fn row([address, state, mailbox, messages, cpu, memory, module, name]: [&str; 8]) -> String {
    format!("{address:<17}  {state:<12} {mailbox:>7} {messages:>10} {cpu:>9} {memory:>10}  {module:<12} {name}\n")
}
