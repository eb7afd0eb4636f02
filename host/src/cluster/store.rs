//! The cluster's records in JetStream's key-value store, as JSON. Every write names the revision that it
//! replaces, so of two that race, one fails.
//!
//! The bucket `waspnest_live_NAME` has `node.ID` and `name.HEX`. The server drops a record at [`RECORD_LIFE`],
//! so what the dead leave needs no cleaning. `waspnest_ids_NAME` keeps each id that has ever been taken.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use async_nats::jetstream::{self, kv, stream};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Settings;
use crate::actor::address::Address;

pub const RECORD_LIFE: Duration = Duration::from_secs(300);

/// One node, from a join until its lease ends. A term that is over never goes on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tenure {
    pub node: Address,
    pub term: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Lease {
    pub term: u64,
    pub is_over: bool,
    pub length: Duration,
    pub host: String,
    pub pid: u32,
    pub version: String,
}

impl Lease {
    pub fn over(term: u64) -> Self {
        Self { term, is_over: true, ..Self::default() }
    }

    /// However old this record is, it says so only of a term that is over.
    pub fn has_ended(&self, term: u64) -> bool {
        self.term > term || (self.term == term && self.is_over)
    }
}

pub enum Change {
    Node(Address, Lease),
    Name(String, Option<Tenure>),
}

impl Change {
    /// Returns nothing for a key or a record that is not understood.
    pub fn read(entry: &kv::Entry) -> Option<Self> {
        match entry.key.split_once('.')? {
            ("node", id) => Some(Self::Node(Address(u64::from_str_radix(id, 16).ok()?), value(entry)?)),
            ("name", name) => Some(Self::Name(String::from_utf8(hex::decode(name).ok()?).ok()?, value(entry))),
            _ => None,
        }
    }
}

fn value<T: DeserializeOwned>(entry: &kv::Entry) -> Option<T> {
    serde_json::from_slice(&entry.value).ok()
}

pub fn node_key(node: Address) -> String {
    format!("node.{:016x}", node.0)
}

pub fn name_key(name: &str) -> String {
    format!("name.{}", hex::encode(name))
}

pub struct Store {
    live: kv::Store,
    ids: kv::Store,
    /// When the server made the bucket. If that changes, all records have been lost.
    pub created: i128,
    patience: Duration,
}

/// The library's errors repeat their sources, and some of its requests have no deadline.
async fn within<T, E: std::fmt::Display>(time: Duration, request: impl Future<Output = Result<T, E>>) -> Result<T> {
    tokio::time::timeout(time, request).await.ok().context("NATS does not answer")?.map_err(|error| anyhow!("{error}"))
}

/// A bucket is a stream of this shape. The library's own way to make one cannot read the answers of NATS 2.9.
fn stream_of(bucket: &str, max_age: Duration) -> stream::Config {
    stream::Config {
        name: format!("KV_{bucket}"),
        subjects: vec![format!("$KV.{bucket}.>")],
        max_messages_per_subject: 1,
        max_age,
        allow_rollup: true,
        deny_delete: true,
        discard: stream::DiscardPolicy::New,
        ..stream::Config::default()
    }
}

impl Store {
    /// Makes the buckets, unless they are there.
    pub async fn open(client: &async_nats::Client, settings: &Settings) -> Result<Self> {
        let (jetstream, patience) = (jetstream::new(client.clone()), settings.lease() / 4);
        let open = async |purpose: &str, max_age| {
            let bucket = format!("waspnest_{purpose}_{}", settings.name);
            let find = || within(settings.lease(), jetstream.get_key_value(&bucket));
            if let Ok(found) = find().await {
                return Ok(found);
            }
            // Another node may be making it.
            let made = within(settings.lease(), jetstream.create_stream(stream_of(&bucket, max_age))).await;
            find()
                .await
                .map_err(|error| made.err().unwrap_or(error))
                .with_context(|| format!("cannot open the bucket {bucket} (is JetStream on, with -js?)"))
        };
        let (live, ids) = (open("live", RECORD_LIFE).await?, open("ids", Duration::ZERO).await?);
        let created = live.stream.cached_info().created.unix_timestamp_nanos();
        Ok(Self { live, ids, created, patience })
    }

    /// Draws an id that no node of this cluster has had.
    pub async fn take_id(&self, unfit: &[Address]) -> Result<Address> {
        for _ in 0..1000 {
            let id = Address::origin(getrandom::u64()?);
            if !unfit.contains(&id) && self.mark_id(id).await? {
                return Ok(id);
            }
        }
        bail!("nearly all node ids have been used: give the cluster a new name")
    }

    /// Returns whether it was new.
    pub async fn mark_id(&self, id: Address) -> Result<bool> {
        Ok(self.replace(&self.ids, &node_key(id), Vec::new(), 0).await?.is_some())
    }

    /// Every record, and then every change.
    pub async fn follow(&self) -> Result<kv::Watch> {
        within(self.patience, self.live.watch_all_from_revision(1)).await
    }

    /// The record, and the revision to write over. Both may be out of date.
    pub async fn read<T: DeserializeOwned>(&self, key: &str) -> Result<(Option<T>, u64)> {
        let entry = within(self.patience, self.live.entry(key)).await?;
        Ok(entry.map_or((None, 0), |entry| (value(&entry), entry.revision)))
    }

    /// Returns the new revision, or nothing if `revision` was not the latest.
    pub async fn write(&self, key: &str, record: &impl Serialize, revision: u64) -> Result<Option<u64>> {
        self.replace(&self.live, key, serde_json::to_vec(record)?, revision).await
    }

    async fn replace(&self, bucket: &kv::Store, key: &str, value: Vec<u8>, revision: u64) -> Result<Option<u64>> {
        let update = async {
            match bucket.update(key, value.into(), revision).await {
                Err(error) if error.kind() == kv::UpdateErrorKind::WrongLastRevision => Ok(None),
                done => done.map(Some),
            }
        };
        within(self.patience, update).await
    }

    /// Whether a term is certainly over. A node that has no record gets one that says so.
    pub async fn has_ended(&self, Tenure { node, term }: Tenure) -> Result<bool> {
        Ok(match self.read::<Lease>(&node_key(node)).await? {
            (Some(lease), _) => lease.has_ended(term),
            (None, revision) => self.write(&node_key(node), &Lease::over(term), revision).await?.is_some(),
        })
    }
}
