//! The node's end of `waspnest store`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::server::write_line;
use crate::runtime::Runtime;
use crate::store::{self, Store};
use crate::{admin, durable};

/// The answer's body is lines, each with a `Result` in JSON, and then an empty line.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoreRequest {
    Keys {
        module: String,
        prefix: String,
    },
    Parked,
    /// With no id, this and `Drop` take all parked work. They answer with a count.
    Retry {
        id: Option<i64>,
    },
    Drop {
        id: Option<i64>,
    },
    /// It answers with the number of actors.
    Backup {
        file: PathBuf,
    },
}

impl StoreRequest {
    pub fn answer(self, runtime: &Runtime, out: &mut impl Write) -> std::io::Result<()> {
        if let Err(error) = admin::open_store(runtime).and_then(|mut store| self.perform(runtime, &mut store, out)) {
            write_line(out, &Err::<(), _>(format!("{error:#}")))?;
        }
        out.write_all(b"\n")
    }

    fn perform(self, runtime: &Runtime, store: &mut Store, out: &mut impl Write) -> Result<()> {
        let (id, count) = match self {
            Self::Keys { module, prefix } => {
                let known = runtime.keys.modules();
                let mut is_known = known.contains(&module);
                // A module that has left the manifest can still have keys.
                store::keys(store, &module, &prefix, |key| {
                    is_known = true;
                    item(out, key)
                })?;
                ensure!(is_known, "no durable module {module}; the durable modules are: {}", known.join(", "));
                return Ok(());
            }
            Self::Parked => return store::parked(store, |parked| item(out, parked)),
            Self::Backup { file } => return item(out, store::back_up(store, &file)?),
            Self::Retry { id } => (id, store::retry_parked(store, id, durable::wall_time())?),
            Self::Drop { id } => (id, store::drop_parked(store, id)?),
        };
        ensure!(count > 0 || id.is_none(), "no parked work has that id: `waspnest store parked` lists it");
        runtime.keys.queue.sweep_now();
        item(out, count)
    }
}

fn item(out: &mut impl Write, value: impl Serialize) -> Result<()> {
    Ok(write_line(out, &Ok::<_, ()>(value))?)
}
