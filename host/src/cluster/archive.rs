//! What outlasts every node: small records, and blobs of any size. Each method blocks its caller.
//!
//! A blob is cut into the keys `NAME.0`, `NAME.1` and so on. `NAME.end` has their count and is written last.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream::RawMessage;
use async_nats::jetstream::{self, ErrorCode, kv, message::StreamMessage};
use futures_util::TryStreamExt;
use serde::Deserialize;
use serde_json::json;

use super::buckets::{BLOBS, Bucket, IDS, within};
use super::{Cluster, wait};

const MAX_CHUNK_BYTES: usize = 256 << 10;

/// The part of a NATS message that is left for its headers.
const HEADER_BYTES: usize = 512;

#[derive(Clone)]
pub struct Archive(pub Arc<Cluster>);

impl Archive {
    /// Returns a record, and the revision to write over.
    pub fn read(&self, key: String) -> Result<(Option<Vec<u8>>, u64)> {
        let found = self.run(|this| async move { this.fetch(&IDS, &key).await })?;
        Ok(found.map_or((None, 0), |found| (Some(found.payload.into()), found.sequence)))
    }

    /// Returns the new revision, or `None` if `revision` was not the latest.
    pub fn write(&self, key: String, record: Vec<u8>, revision: u64) -> Result<Option<u64>> {
        self.run(move |this| async move {
            let bucket = this.open(&IDS).await?;
            let update = async {
                match bucket.update(key, record.into(), revision).await {
                    Err(error) if error.kind() == kv::UpdateErrorKind::WrongLastRevision => Ok(None),
                    done => done.map(Some),
                }
            };
            within(this.0.settings.lease(), update).await
        })
    }

    pub fn has(&self, name: &str) -> Result<bool> {
        let key = format!("{name}.end");
        self.run(|this| async move { Ok(this.fetch(&BLOBS, &key).await?.is_some()) })
    }

    pub fn get(&self, name: &str, max_bytes: usize) -> Result<Option<Vec<u8>>> {
        let name = name.to_owned();
        self.run(move |this| async move {
            let Some(end) = this.fetch(&BLOBS, &format!("{name}.end")).await? else { return Ok(None) };
            let mut blob = Vec::new();
            for index in 0..serde_json::from_slice::<u32>(&end.payload)? {
                blob.extend(
                    this.fetch(&BLOBS, &format!("{name}.{index}")).await?.context("a part is missing")?.payload,
                );
                ensure!(blob.len() <= max_bytes, "it is too large");
            }
            Ok(Some(blob))
        })
    }

    pub fn put(&self, name: &str, blob: Arc<[u8]>) -> Result<()> {
        let name = name.to_owned();
        self.run(move |this| async move {
            let (bucket, settings) = (this.open(&BLOBS).await?, &this.0.settings);
            if bucket.stream.cached_info().config.num_replicas < settings.replicas() {
                BLOBS.try_to_replicate(&jetstream::new(this.0.client.clone()), settings).await?;
            }
            let chunks = blob.chunks(chunk_bytes(&this.0));
            let end = (format!("{name}.end"), chunks.len().to_string().into_bytes());
            for (key, value) in
                chunks.enumerate().map(|(index, chunk)| (format!("{name}.{index}"), chunk.into())).chain([end])
            {
                let context = || format!("cannot write to {}", BLOBS.subject(settings, ">"));
                within(settings.lease(), bucket.put(key, value.into()))
                    .await
                    .map_err(|error| this.0.events.explain(error))
                    .with_context(context)?;
            }
            Ok(())
        })
    }

    /// Deletes each blob whose name `keep` refuses.
    pub fn retain(&self, keep: impl Fn(&str) -> bool + Send + 'static) -> Result<()> {
        let keys = self.run(|this| async move {
            let (bucket, patience) = (this.open(&BLOBS).await?, this.0.settings.lease());
            within(patience, within(patience, bucket.keys()).await?.try_collect::<Vec<_>>()).await
        })?;
        let names: BTreeSet<_> = keys.iter().filter_map(|key| Some(key.split_once('.')?.0)).collect();
        names.into_iter().filter(|name| !keep(name)).try_for_each(|name| self.remove(name))
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let keys = format!("{name}.*");
        self.run(|this| async move {
            let (bucket, settings) = (this.open(&BLOBS).await?, &this.0.settings);
            within(settings.lease(), bucket.stream.purge().filter(BLOBS.subject(settings, &keys)).into_future())
                .await
                .map(drop)
        })
    }

    fn run<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Self) -> F,
    ) -> Result<T> {
        wait(self.0.driver.handle(), work(self.clone()))
    }

    async fn open(&self, bucket: &Bucket) -> Result<kv::Store> {
        bucket.open(&jetstream::new(self.0.client.clone()), &self.0.settings).await
    }

    /// Asks the bucket's leader, in one request. A bucket that does not exist counts as empty.
    async fn fetch(&self, bucket: &Bucket, key: &str) -> Result<Option<StreamMessage>> {
        #[derive(Deserialize)]
        struct Found {
            message: RawMessage,
        }
        let (jetstream, settings) = (jetstream::new(self.0.client.clone()), &self.0.settings);
        let (subject, request) = (
            format!("STREAM.MSG.GET.{}", bucket.stream(settings)),
            json!({"last_by_subj": bucket.subject(settings, key)}),
        );
        match within(settings.lease(), jetstream.request(subject, &request)).await? {
            Response::Ok(Found { message }) => message.try_into().map(Some).map_err(|error| anyhow::anyhow!("{error}")),
            Response::Err { error }
                if [ErrorCode::NO_MESSAGE_FOUND, ErrorCode::STREAM_NOT_FOUND].contains(&error.error_code()) =>
            {
                Ok(None)
            }
            Response::Err { error } => Err(error.into()),
        }
    }
}

/// The most that one NATS message can carry.
pub(super) fn chunk_bytes(cluster: &Cluster) -> usize {
    cluster.client.server_info().max_payload.saturating_sub(HEADER_BYTES).clamp(1, MAX_CHUNK_BYTES)
}
