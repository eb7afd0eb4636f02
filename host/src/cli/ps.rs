//! `waspnest ps`. It prints each actor as it comes, so a million take no memory.

use std::io::{BufRead, BufWriter, Write};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde_json::value::RawValue;

use super::Control;
use crate::admin::{ActorReport, Filter};
use crate::control::Request;
use crate::control::client::CUT_OFF;
use crate::log::{plain, plain_json};

const STATES: [&str; 8] =
    ["starting", "idle", "running", "running-long", "waiting", "upgrading", "stopping", "hibernated"];

/// List the actors
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  waspnest ps --json
  waspnest ps --cluster --module room --min-mailbox 100")]
pub struct Ps {
    /// Only actors of this module
    #[arg(long)]
    module: Option<String>,
    /// Only actors with a name that contains this text
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// Only actors in this state
    #[arg(long, value_parser = STATES)]
    state: Option<String>,
    /// Only actors with at least this many messages and requests queued
    #[arg(long, value_name = "N")]
    min_mailbox: Option<u32>,
    /// List the actors of all nodes
    #[arg(long)]
    cluster: bool,
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

impl Ps {
    pub fn execute(self, control: &Control) -> Result<()> {
        let Self { module, name, state, min_mailbox, cluster, json } = self;
        let filter = Filter { tenant: None, module, name, state, min_mailbox: min_mailbox.unwrap_or(0) };
        // A node of an earlier version knows only `Ps`.
        let is_plain = filter == Filter::default() && !cluster;
        let request = if is_plain { Request::Ps } else { Request::Actors { filter, is_of_cluster: cluster } };
        let mut lines = control.ask(&request, &[])?.body.lines();
        let mut out = BufWriter::new(std::io::stdout().lock());
        let heads = ["ADDRESS", "STATE", "MAILBOX", "MESSAGES", "CPU", "MEMORY", "MODULE", "NAME"];
        write!(out, "{}", if json { "[".into() } else { row(cluster.then_some("NODE"), heads) })?;
        for index in 0_usize.. {
            let line = lines.next().context(CUT_OFF)?.context(CUT_OFF)?;
            if line.is_empty() {
                break;
            } else if json {
                let actor = plain_json(serde_json::from_str::<&RawValue>(&line).context(CUT_OFF)?.get());
                write!(out, "{}{actor}", if index == 0 { "" } else { ",\n " })?;
            } else {
                write!(out, "{}", describe(&serde_json::from_str(&line).context(CUT_OFF)?))?;
            }
        }
        write!(out, "{}", if json { "]\n" } else { "" })?;
        out.flush()?;
        let faults: Vec<_> = lines.map_while(Result::ok).collect();
        ensure!(faults.is_empty(), faults.join("\n"));
        Ok(())
    }
}

fn describe(actor: &ActorReport) -> String {
    let cells = [
        &*actor.address,
        &actor.state,
        &actor.mailbox.to_string(),
        &actor.messages.to_string(),
        &format!("{:.3}s", actor.cpu_seconds),
        &ByteSize(actor.memory_bytes).to_string(),
        &actor.qualify(&actor.module),
        &actor.name.as_deref().map_or("-".into(), |name| actor.qualify(name)),
    ];
    row(actor.node.as_deref(), cells)
}

fn row(node: Option<&str>, [address, state, mailbox, messages, cpu, memory, module, name]: [&str; 8]) -> String {
    let node = node.map_or_else(String::new, |node| format!("{node:<17}  "));
    let numbers = format!("{mailbox:>7} {messages:>10} {cpu:>9} {memory:>10}");
    plain(&format!("{node}{address:<17}  {state:<12} {numbers}  {module:<12} {name}")) + "\n"
}
