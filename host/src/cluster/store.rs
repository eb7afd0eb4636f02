//! The cluster's records in JetStream's key-value store, as JSON. Every write names the revision that it
//! replaces, so of two that race, one fails.
//!
//! The live bucket has the keys `node.ID` and `name.HEX`. The bucket of ids has a `node.ID` for each id ever taken.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use async_nats::jetstream::stream::{LastRawMessageError, LastRawMessageErrorKind};
use async_nats::jetstream::{self, kv, message::StreamMessage};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::buckets::{self, IDS, LIVE, within};
use super::revisions::Revisions;
use super::settings::Settings;
use crate::actor::address::Address;

/// One node, from a join until its lease ends. A term that is over never resumes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Incarnation {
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
    /// Whether the node is about to take its last checkpoint, and asks the others to send it no more mail.
    #[serde(default)]
    pub refuses_mail: bool,
    /// The node's durable modules, and the id of the store that it keeps them in.
    #[serde(default)]
    pub durable: Vec<String>,
    #[serde(default)]
    pub store: Option<String>,
    /// Whether the node serves only the keys that no other can.
    #[serde(default)]
    pub declines_keys: bool,
    /// The singletons that the node stands by for.
    #[serde(default)]
    pub singletons: Vec<String>,
    /// Whether the node reads frames that are sent on a tenant's behalf.
    #[serde(default)]
    pub knows_tenants: bool,
}

impl Lease {
    pub fn over(term: u64) -> Self {
        Self { term, is_over: true, ..Self::default() }
    }

    /// Whether `term` is over. A `true` is reliable even if this record is out of date.
    pub fn has_ended(&self, term: u64) -> bool {
        self.term > term || (self.term == term && self.is_over)
    }
}

pub enum Change {
    Node(Address, Lease),
    Name(String, Option<Incarnation>),
}

impl Change {
    /// Returns `None` for a key or a record that is not understood.
    pub fn read(key: &str, record: &[u8]) -> Option<Self> {
        match key.split_once('.')? {
            ("node", id) => Some(Self::Node(Address(u64::from_str_radix(id, 16).ok()?), decode(record)?)),
            ("name", name) => Some(Self::Name(String::from_utf8(hex::decode(name).ok()?).ok()?, decode(record))),
            _ => None,
        }
    }
}

fn decode<T: DeserializeOwned>(record: &[u8]) -> Option<T> {
    serde_json::from_slice(record).ok()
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
    pub revisions: Arc<Revisions>,
    /// The key and revision of this node's latest claim, until a renewal has confirmed that the store still has it.
    unconfirmed: Mutex<Option<(String, u64)>>,
    patience: Duration,
}

impl Store {
    /// Makes the buckets, unless they exist.
    pub async fn open(client: &async_nats::Client, settings: &Settings) -> Result<Self> {
        let jetstream = jetstream::new(client.clone());
        buckets::replicate(&jetstream, settings).await?;
        let (live, ids) = (LIVE.open(&jetstream, settings).await?, IDS.open(&jetstream, settings).await?);
        let created = live.stream.cached_info().created.unix_timestamp_nanos();
        let patience = settings.lease() / 4;
        Ok(Self { live, ids, created, revisions: Arc::default(), unconfirmed: Mutex::default(), patience })
    }

    /// Picks a random id that no node of this cluster has had.
    pub async fn take_id(&self, unfit: &[Address]) -> Result<Address> {
        for _ in 0..1000 {
            let id = Address::origin(getrandom::u64()?);
            if !unfit.contains(&id) && self.mark_id(id).await? {
                return Ok(id);
            }
        }
        bail!("nearly all node ids have been used: give the cluster a new name")
    }

    /// Records a node id as taken, and returns whether it was unused.
    pub async fn mark_id(&self, id: Address) -> Result<bool> {
        Ok(self.replace(&self.ids, &node_key(id), Vec::new(), 0).await?.is_some())
    }

    /// Watches every record that is newer than `revision`, and then every change.
    pub async fn watch_after(&self, revision: u64) -> Result<kv::Watch> {
        within(self.patience, self.live.watch_all_from_revision(revision + 1)).await
    }

    /// The oldest record that is newer than `revision`, with its own revision.
    pub async fn change_after(&self, revision: u64) -> Result<Option<(u64, Option<Change>)>> {
        let all = format!("{}>", self.live.prefix);
        let found = self.fetch(self.live.stream.get_first_raw_message_by_subject(all, revision + 1)).await?;
        Ok(found.map(|found| {
            let key = found.subject.strip_prefix(&self.live.prefix);
            (found.sequence, key.and_then(|key| Change::read(key, &found.payload)))
        }))
    }

    /// Returns the record, and the revision to write over. Both may be out of date.
    pub async fn read<T: DeserializeOwned>(&self, key: &str) -> Result<(Option<T>, u64)> {
        let subject = format!("{}{key}", self.live.prefix);
        let found = self.fetch(self.live.stream.get_last_raw_message_by_subject(&subject)).await?;
        Ok(found.map_or((None, 0), |found| (decode(&found.payload), found.sequence)))
    }

    /// These requests go to the bucket's leader.
    async fn fetch(
        &self,
        request: impl Future<Output = Result<StreamMessage, LastRawMessageError>>,
    ) -> Result<Option<StreamMessage>> {
        let found = async {
            match request.await {
                Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
                found => found.map(Some),
            }
        };
        within(self.patience, found).await
    }

    /// Returns the new revision, or `None` if `revision` was not the latest.
    pub async fn write(&self, key: &str, record: &impl Serialize, revision: u64) -> Result<Option<u64>> {
        let highest = self.revisions.highest();
        match self.replace(&self.live, key, serde_json::to_vec(record)?, revision).await? {
            Some(written) if written <= highest => Err(self.revisions.report_loss()),
            written => Ok(written.inspect(|&written| self.revisions.note(written))),
        }
    }

    /// Like [`write`](Self::write), for the record that gives this node a name.
    pub async fn write_claim(&self, key: &str, own: Incarnation, revision: u64) -> Result<Option<u64>> {
        let written = self.write(key, &own, revision).await?;
        let mut unconfirmed = self.unconfirmed.lock();
        if let Some(written) = written.filter(|&written| unconfirmed.as_ref().is_none_or(|claim| claim.1 < written)) {
            *unconfirmed = Some((key.into(), written));
        }
        Ok(written)
    }

    /// Like [`write`](Self::write), for this node's lease. It also fails if the store has lost one of the node's
    /// claims.
    ///
    /// A store loses only its latest writes. So if the last claim is there after this renewal, all are, and none can be
    /// lost later unless this renewal is lost too, which the next one notices.
    pub async fn write_renewal(&self, key: &str, lease: &Lease, revision: u64) -> Result<Option<u64>> {
        let claim = self.unconfirmed.lock().clone();
        let written = self.write(key, lease, revision).await?;
        if let Some(claim) = claim.filter(|_| written.is_some()) {
            if self.read::<Incarnation>(&claim.0).await?.1 < claim.1 {
                return Err(self.revisions.report_loss());
            }
            self.unconfirmed.lock().take_if(|latest| *latest == claim);
        }
        Ok(written)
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
    pub async fn has_ended(&self, Incarnation { node, term }: Incarnation) -> Result<bool> {
        Ok(match self.read::<Lease>(&node_key(node)).await? {
            (Some(lease), _) => lease.has_ended(term),
            (None, revision) => self.write(&node_key(node), &Lease::over(term), revision).await?.is_some(),
        })
    }
}
