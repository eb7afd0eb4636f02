//! Where releases outlast a process: in NATS for a cluster, and in a folder for a node that runs alone.
//!
//! The folder has `history.json`, and a file for each blob under its hash. Each is renamed into place once it is on the disk.
//! Each tenant has such a folder of its own, as `tenants/NAME` within it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::history::{Hash, History, Index};
use crate::cluster;
use crate::manifest::MAX_PACKAGE_BYTES;

const HISTORY: &str = "history.json";
const RECORD: &str = "releases";
const TENANTS: &str = "tenants";

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub history: History,
    /// What the node's own PATH had when it was last read. A change there is news, and an old package there is not.
    pub path: Option<Index>,
}

pub enum Archive {
    /// The folder is made by the first write.
    Folder(PathBuf),
    Cluster(Shared),
}

pub struct Shared {
    nats: cluster::Archive,
    /// What the key of the record and the name of each blob start with.
    prefix: String,
    /// The revision that was last read or written.
    revision: Mutex<u64>,
}

impl Archive {
    pub fn of_cluster(nats: cluster::Archive) -> Self {
        Self::Cluster(Shared { nats, prefix: String::new(), revision: Mutex::default() })
    }

    /// The place of a tenant's releases, beside the operator's.
    pub fn of_tenant(&self, tenant: &str) -> Self {
        match self {
            Self::Folder(folder) => Self::Folder(folder.join(TENANTS).join(tenant)),
            Self::Cluster(Shared { nats, .. }) => {
                // No tenant's name has a `=`, so no prefix starts with another.
                Self::Cluster(Shared {
                    nats: nats.clone(),
                    prefix: format!("{TENANTS}={tenant}="),
                    revision: Mutex::default(),
                })
            }
        }
    }

    pub fn read(&self) -> Result<Option<Record>> {
        let read = || {
            let bytes = match self {
                Self::Folder(folder) => read_file(&folder.join(HISTORY))?,
                Self::Cluster(Shared { nats, prefix, revision }) => {
                    let (bytes, found) = nats.read(format!("{prefix}{RECORD}"))?;
                    *revision.lock() = found;
                    bytes
                }
            };
            anyhow::Ok(bytes.map(|bytes| serde_json::from_slice(&bytes)).transpose()?)
        };
        let remedy =
            if matches!(self, Self::Folder(_)) { " (without that folder, the node starts from its PATH)" } else { "" };
        read().with_context(|| format!("cannot read the releases in {self}{remedy}"))
    }

    /// In a cluster, this fails if another node has written since this one has read.
    pub fn write(&self, history: &History, path: Option<&Index>) -> Result<()> {
        let encode =
            |path: Option<&Index>| serde_json::to_vec(&Record { history: history.clone(), path: path.cloned() });
        let write = || match self {
            Self::Folder(folder) => write_file(folder, HISTORY, &encode(path)?),
            Self::Cluster(Shared { nats, prefix, revision }) => {
                let last = *revision.lock();
                let written = nats
                    .write(format!("{prefix}{RECORD}"), encode(None)?, last)?
                    .context("another deploy is under way")?;
                *revision.lock() = written;
                Ok(())
            }
        };
        write().with_context(|| format!("cannot write the releases in {self}"))
    }

    pub fn get(&self, hash: &str) -> Result<Option<Vec<u8>>> {
        match self {
            Self::Folder(folder) => read_file(&folder.join(hash)),
            Self::Cluster(Shared { nats, prefix, .. }) => nats.get(&format!("{prefix}{hash}"), MAX_PACKAGE_BYTES),
        }
    }

    pub fn has(&self, hash: &str) -> Result<bool> {
        match self {
            Self::Folder(folder) => Ok(folder.join(hash).exists()),
            Self::Cluster(Shared { nats, prefix, .. }) => nats.has(&format!("{prefix}{hash}")),
        }
    }

    pub fn put(&self, hash: &str, blob: Arc<[u8]>) -> Result<()> {
        let put = match self {
            Self::Folder(folder) => write_file(folder, hash, &blob),
            Self::Cluster(Shared { nats, prefix, .. }) => nats.put(&format!("{prefix}{hash}"), blob),
        };
        put.with_context(|| format!("cannot keep the release in {self}"))
    }

    /// Deletes this archive's other blobs.
    pub fn retain(&self, kept: BTreeSet<Hash>) -> Result<()> {
        match self {
            Self::Folder(folder) => fs::read_dir(folder)?.try_for_each(|entry| {
                let name = entry?.file_name().to_string_lossy().into_owned();
                if is_hash(&name) && !kept.contains(&name) { Ok(fs::remove_file(folder.join(name))?) } else { Ok(()) }
            }),
            Self::Cluster(Shared { nats, prefix, .. }) => {
                let prefix = prefix.clone();
                nats.retain(move |name| {
                    name.strip_prefix(&prefix).is_none_or(|hash| !is_hash(hash) || kept.contains(hash))
                })
            }
        }
    }
}

impl std::fmt::Display for Archive {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Cluster(..) => f.write_str("NATS"),
        }
    }
}

pub fn is_hash(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn read_file(file: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(file) {
        Err(error) if [ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&error.kind()) => Ok(None),
        read => Ok(Some(read?)),
    }
}

fn write_file(folder: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    // Each folder that is made here must reach the disk in its parent.
    let made = folder.ancestors().take_while(|folder| !Path::new(".").join(folder).exists()).count();
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = File::create(folder.join("partial"))?;
    file.write_all(bytes).and_then(|()| file.sync_all())?;
    fs::rename(folder.join("partial"), folder.join(name))?;
    let mut folders =
        std::iter::successors(Some(folder.to_owned()), |folder| Some(folder.join(".."))).take(made.max(1) + 1);
    folders.try_for_each(|folder| Ok(File::open(folder)?.sync_all()?))
}
