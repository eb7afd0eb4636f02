//! Finds or makes the cluster's buckets in JetStream's key-value store.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use async_nats::jetstream::{self, kv, stream};
use serde_json::Value;

use super::settings::Settings;

/// The server drops a record of the live bucket at this age, so dead nodes' records need no cleanup.
pub const RECORD_LIFE: Duration = Duration::from_secs(300);

/// NATS elects a leader well within this time.
const ELECTION: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);

pub struct Bucket {
    purpose: &'static str,
    max_age: Duration,
    /// The bucket's size limit, if the NATS account demands one. It is enough for the most that a cluster can write.
    max_bytes: i64,
    /// In a small account, the bucket takes only `1 / share` of the storage.
    share: i64,
}

/// Leases and global names.
pub const LIVE: Bucket = Bucket { purpose: "live", max_age: RECORD_LIFE, max_bytes: 320 << 20, share: 4 };

/// Each node id that has ever been taken, and the list of releases.
pub const IDS: Bucket = Bucket { purpose: "ids", max_age: Duration::ZERO, max_bytes: 128 << 20, share: 16 };

/// The code and data of releases, and the states of singletons that move. It is made when it is first written to.
pub const BLOBS: Bucket = Bucket { purpose: "blobs", max_age: Duration::ZERO, max_bytes: 4 << 30, share: 4 };

/// Adds a timeout to a request and flattens its error. Some requests of `async_nats` have no deadline, and its errors
/// repeat their sources.
pub async fn within<T, E: std::fmt::Display>(time: Duration, request: impl Future<Output = Result<T, E>>) -> Result<T> {
    tokio::time::timeout(time, request).await.ok().context("NATS does not answer")?.map_err(|error| anyhow!("{error}"))
}

impl Bucket {
    fn name(&self, settings: &Settings) -> String {
        format!("waspnest_{}_{}", self.purpose, settings.name)
    }

    /// The bucket's stream, which may not exist.
    pub fn stream(&self, settings: &Settings) -> String {
        format!("KV_{}", self.name(settings))
    }

    pub fn subject(&self, settings: &Settings, key: &str) -> String {
        format!("$KV.{}.{key}", self.name(settings))
    }

    pub async fn open(&self, jetstream: &jetstream::Context, settings: &Settings) -> Result<kv::Store> {
        let name = self.name(settings);
        let find = || within(settings.lease(), jetstream.get_key_value(&name));
        if let Ok(found) = find().await {
            return Ok(found);
        }
        // Another node may be making the bucket.
        let made = self.make(&name, jetstream, settings).await;
        find()
            .await
            .map_err(|error| made.err().unwrap_or(error))
            .with_context(|| format!("cannot open the bucket {name} (is JetStream on, with -js?)"))
    }

    pub async fn try_to_replicate(&self, jetstream: &jetstream::Context, settings: &Settings) -> Result<()> {
        let stream::Info { config, cluster, .. } = self.open(jetstream, settings).await?.stream.cached_info().clone();
        let has_enough = config.num_replicas >= settings.replicas();
        if !has_enough {
            let raised = stream::Config { num_replicas: settings.replicas(), ..config };
            within(settings.lease(), jetstream.update_stream(raised)).await?;
        }
        ensure!(has_enough && is_settled(cluster, settings.replicas()), "NATS has not elected a leader for them");
        Ok(())
    }

    /// A bucket is a stream of this shape. The library's own way to make one cannot read the answers of NATS 2.9.
    async fn make(&self, name: &str, jetstream: &jetstream::Context, settings: &Settings) -> Result<()> {
        let account: Value = within(settings.lease(), jetstream.request("INFO", &Value::Null)).await?;
        let config = stream::Config {
            name: format!("KV_{name}"),
            subjects: vec![format!("$KV.{name}.>")],
            max_messages_per_subject: 1,
            max_age: self.max_age,
            max_bytes: self.size_in(&account, settings.replicas()),
            num_replicas: settings.replicas(),
            allow_rollup: true,
            deny_delete: true,
            discard: stream::DiscardPolicy::New,
            ..stream::Config::default()
        };
        within(settings.lease(), jetstream.create_stream(config)).await.map(drop)
    }

    /// Returns the bucket's size limit: -1, for none, unless the account demands one. `account` is the answer to
    /// `$JS.API.INFO`.
    fn size_in(&self, account: &Value, replicas: usize) -> i64 {
        let limits = account["tiers"][format!("R{replicas}")].get("limits").unwrap_or(&account["limits"]);
        if limits["max_bytes_required"] != true {
            return -1;
        }
        let limit = |key: &str| limits[key].as_i64().filter(|&bytes| bytes > 0);
        let share = limit("max_storage").map(|storage| storage / self.share / replicas as i64);
        share.into_iter().chain(limit("storage_max_stream_bytes")).fold(self.max_bytes, i64::min)
    }
}

/// Gives both buckets the replicas that the settings ask for, and waits until they take writes.
///
/// A bucket answers nothing while it elects a leader, and another node may be adding replicas too. So this tries again
/// and again.
pub async fn replicate(jetstream: &jetstream::Context, settings: &Settings) -> Result<()> {
    if settings.replicas() == 1 {
        return Ok(());
    }
    let account = within(settings.lease(), jetstream.request::<_, _, Value>("INFO", &Value::Null)).await;
    account.context("cannot reach JetStream (is it on, with -js?)")?;
    for bucket in [LIVE, IDS] {
        let began = Instant::now();
        while let Err(error) = bucket.try_to_replicate(jetstream, settings).await {
            if began.elapsed() > ELECTION {
                return Err(
                    error.context(format!("cannot give the cluster's buckets {} replicas", settings.replicas()))
                );
            }
            tokio::time::sleep(POLL).await;
        }
    }
    Ok(())
}

/// Whether a bucket has a leader, and a majority of its `replicas` are up to date.
fn is_settled(cluster: Option<stream::ClusterInfo>, replicas: usize) -> bool {
    cluster.is_some_and(|cluster| {
        cluster.leader.is_some() && cluster.replicas.iter().filter(|follower| follower.current).count() >= replicas / 2
    })
}
