//! The node's end of `waspnest store`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::server::write_line;
use crate::actor::scope;
use crate::admin::{self, Operator};
use crate::application::Tenant;
use crate::durable;
use crate::store::{self, Parked, Store};

/// The answer's body is lines, each with a `Result` in JSON, and then an empty line.
#[derive(Clone, Serialize, Deserialize)]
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
    pub fn answer(self, operator: Operator, out: &mut impl Write) -> std::io::Result<()> {
        if let Err(error) =
            admin::open_store(operator.runtime).and_then(|mut store| self.perform(operator, &mut store, out))
        {
            write_line(out, &Err::<(), _>(format!("{error:#}")))?;
        }
        out.write_all(b"\n")
    }

    fn perform(self, Operator { runtime, tenant }: Operator, store: &mut Store, out: &mut impl Write) -> Result<()> {
        let (id, count) = match self {
            Self::Keys { module, prefix } => {
                let application = tenant.application();
                let known: Vec<_> = application
                    .modules()
                    .filter(|module| module.is_durable)
                    .map(|module| module.name.clone())
                    .collect();
                let mut is_known = known.contains(&module);
                // A module that has left the manifest can still have keys.
                store::keys(store, &tenant.qualify(&module), &prefix, |key| {
                    is_known = true;
                    item(out, key)
                })?;
                ensure!(
                    is_known || !known.is_empty(),
                    "no durable module {module}, nor any other: a tenant's need --tenant"
                );
                ensure!(is_known, "no durable module {module}; the durable modules are: {}", known.join(", "));
                return Ok(());
            }
            Self::Parked => return parked(store, tenant, |parked| item(out, parked)),
            Self::Backup { file } => return item(out, store::back_up(store, &file)?),
            Self::Retry { id } => (
                id,
                change_parked(store, tenant, id, |store, id| store::retry_parked(store, id, durable::wall_time()))?,
            ),
            Self::Drop { id } => (id, change_parked(store, tenant, id, store::drop_parked)?),
        };
        ensure!(count > 0 || id.is_none(), "no parked work has that id: `waspnest store parked` lists it");
        runtime.keys.queue.sweep_now();
        item(out, count)
    }
}

/// The operator sees all parked work, and a tenant its own, under the names that it knows.
fn parked(store: &mut Store, tenant: &Tenant, mut each: impl FnMut(&Parked) -> Result<()>) -> Result<()> {
    store::parked(store, |parked| match scope::split(&parked.actor) {
        _ if tenant.is_operator() => each(parked),
        (owner, actor) if owner == &*tenant.name => {
            let sender = parked.sender.as_deref().map(|sender| scope::local(sender).into());
            each(&Parked { actor: actor.into(), sender, ..parked.clone() })
        }
        _ => Ok(()),
    })
}

/// Returns how many rows `change` has found. With no id, it gets all that [`parked`] shows.
fn change_parked(
    store: &mut Store,
    tenant: &Tenant,
    id: Option<i64>,
    change: impl Fn(&mut Store, Option<i64>) -> Result<usize>,
) -> Result<usize> {
    if tenant.is_operator() {
        return change(store, id);
    }
    let mut own = Vec::new();
    parked(store, tenant, |parked| {
        own.extend(Some(parked.id).filter(|&own| id.is_none_or(|id| id == own)));
        Ok(())
    })?;
    own.into_iter().map(|id| change(store, Some(id))).sum()
}

fn item(out: &mut impl Write, value: impl Serialize) -> Result<()> {
    Ok(write_line(out, &Ok::<_, ()>(value))?)
}
