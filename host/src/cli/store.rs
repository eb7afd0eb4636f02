//! `waspnest store`

use std::io::{BufRead, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Control;
use crate::control::client::CUT_OFF;
use crate::control::{Request, StoreRequest};
use crate::log::{plain, plain_json};
use crate::store::{self, Access, Location, Parked};

/// Look into the store of durable actors, and look after it
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  waspnest store keys account
  waspnest store parked
  waspnest store retry 17
  waspnest store backup monday.db
  waspnest store copy waspnest.db postgres://app@localhost/shop")]
pub struct Store {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the keys of a durable module
    Keys {
        module: String,
        /// List only the keys that start with this
        #[arg(default_value = "")]
        prefix: String,
        /// Print a JSON list
        #[arg(long)]
        json: bool,
    },
    /// List the reminders and durable messages that have used up their tries
    Parked {
        /// Print a JSON list
        #[arg(long)]
        json: bool,
    },
    /// Give parked work all its tries again
    Retry(Which),
    /// Delete parked work
    Drop(Which),
    /// Write all of the running node's store, as of one instant, to a new SQLite file
    Backup { file: PathBuf },
    /// Copy a store into an empty one. It needs no running node
    Copy {
        /// A file's path, or a postgres:// URL
        from: String,
        /// A file's path, or a postgres:// URL
        to: String,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Which {
    /// As `parked` shows it
    id: Option<i64>,
    /// All parked work
    #[arg(long)]
    all: bool,
}

impl Store {
    pub fn execute(self, control: &Control) -> Result<()> {
        let report = |request, what| {
            each(control, request, |count: u64| {
                eprintln!("{count} {what}");
                Ok(())
            })
        };
        match self.command {
            Command::Keys { module, prefix, json } => {
                list(control, StoreRequest::Keys { module, prefix }, json, |key: &String| plain(key))
            }
            Command::Parked { json } => list(control, StoreRequest::Parked, json, describe),
            Command::Retry(Which { id, .. }) => report(StoreRequest::Retry { id }, "due again"),
            Command::Drop(Which { id, .. }) => report(StoreRequest::Drop { id }, "dropped"),
            Command::Backup { file } => {
                report(StoreRequest::Backup { file: std::path::absolute(file)? }, "actors backed up")
            }
            Command::Copy { .. } if control.tenant.is_some() => {
                bail!("a copy is of the whole store, and takes no --tenant")
            }
            Command::Copy { from, to } => {
                let open = |text: &str, access| store::Store::open(&Location::parse(text, Path::new(""))?, access);
                let mut source = open(&from, Access::Source)?;
                eprintln!("{} actors copied", store::copy(&mut source, &mut open(&to, Access::Target)?)?);
                Ok(())
            }
        }
    }
}

/// Shows `take` each item of the answer as it comes.
fn each<T: DeserializeOwned>(
    control: &Control,
    request: StoreRequest,
    mut take: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    for line in control.ask(&Request::Store(request), &[])?.body.lines() {
        let line = line.context(CUT_OFF)?;
        if line.is_empty() {
            return Ok(());
        }
        take(serde_json::from_str::<Result<T, String>>(&line).context(CUT_OFF)?.map_err(|cause| anyhow!(cause))?)?;
    }
    bail!(CUT_OFF)
}

fn list<T: Serialize + DeserializeOwned>(
    control: &Control,
    request: StoreRequest,
    is_json: bool,
    describe: impl Fn(&T) -> String,
) -> Result<()> {
    let (mut out, mut is_first) = (BufWriter::new(std::io::stdout().lock()), true);
    each(control, request, |item: T| {
        if is_json {
            let separator = if std::mem::take(&mut is_first) { "[" } else { ",\n " };
            return Ok(write!(out, "{separator}{}", plain_json(&serde_json::to_string(&item)?))?);
        }
        Ok(writeln!(out, "{}", describe(&item))?)
    })?;
    if is_json {
        writeln!(out, "{}]", if is_first { "[" } else { "" })?;
    }
    Ok(out.flush()?)
}

fn describe(Parked { id, actor, reminder, sender, tries, error, message }: &Parked) -> String {
    let what = match (reminder, sender) {
        (Some(name), _) => format!("reminder {name}"),
        (_, sender) => format!("message from {}", sender.as_deref().unwrap_or_default()),
    };
    format!("{id}  {}: {}, after {tries} tries\n  {}\n  {}", plain(actor), plain(&what), plain(message), plain(error))
}
