//! An operator's commands from node to node. They can take minutes, so they go beside the links, and each has a thread.
//!
//! A request is one NATS message. Its answer is a row of messages, and then an empty one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures_util::StreamExt;
use tokio::sync::Semaphore;

use super::archive::chunk_bytes;
use super::{Cluster, wait};
use crate::actor::address::Address;

const MAX_THREADS: usize = 8;
const MAX_ANSWER_BYTES: usize = 16 << 20;

/// The subjects of answers. No node sends an answer anywhere else.
const ANSWER: &str = "answer";

/// The requests of one kind.
#[derive(Clone)]
pub struct Requests {
    pub cluster: Arc<Cluster>,
    pub topic: &'static str,
}

impl Requests {
    /// From now on, `answer` gets each request that comes for this node.
    pub fn serve(&self, answer: impl Fn(&[u8]) -> Vec<u8> + Send + Sync + 'static) -> Result<()> {
        let (cluster, answer) = (self.cluster.clone(), Arc::new(answer));
        let subject = cluster.settings.side_subject(self.topic, cluster.id.0);
        wait(self.cluster.driver.handle(), async move {
            let mut requests = cluster.client.subscribe(subject).await?;
            let (places, prefix) = (Arc::new(Semaphore::new(MAX_THREADS)), cluster.settings.side_subject(ANSWER, 0));
            tokio::spawn(async move {
                while let Some(request) = requests.next().await {
                    let reply = request.reply.filter(|reply| reply.starts_with(prefix.trim_end_matches('0')));
                    let Some((reply, place)) = reply.zip(places.clone().try_acquire_owned().ok()) else { continue };
                    let (cluster, answer) = (cluster.clone(), answer.clone());
                    _ = std::thread::Builder::new().name("request".into()).spawn(move || {
                        let (bytes, runtime) = (answer(&request.payload), cluster.driver.handle().clone());
                        wait(&runtime, async move {
                            for chunk in bytes.chunks(chunk_bytes(&cluster)).chain([&[][..]]) {
                                _ = cluster.client.publish(reply.clone(), chunk.to_vec().into()).await;
                            }
                        });
                        drop(place);
                    });
                }
            });
            Ok(())
        })
    }

    /// Blocks until the node has answered, has left the cluster, or `timeout` is over.
    pub fn ask(&self, node: Address, request: Vec<u8>, timeout: Duration) -> Result<Vec<u8>> {
        let (cluster, topic, began) = (self.cluster.clone(), self.topic, Instant::now());
        wait(self.cluster.driver.handle(), async move {
            let reply = cluster.settings.side_subject(ANSWER, getrandom::u64()?);
            let mut chunks = cluster.client.subscribe(reply.clone()).await?;
            cluster
                .client
                .publish_with_reply(cluster.settings.side_subject(topic, node.0), reply, request.into())
                .await?;
            let mut answer = Vec::new();
            loop {
                match tokio::time::timeout(cluster.settings.beat().min(Duration::from_millis(100)), chunks.next()).await
                {
                    Ok(Some(chunk)) if chunk.status.is_some() => {
                        bail!("it has gone, is starting, or is of an older version")
                    }
                    Ok(Some(chunk)) if chunk.payload.is_empty() => return Ok(answer),
                    Ok(Some(chunk)) => answer.extend(chunk.payload),
                    Ok(None) => bail!("the connection to NATS has closed"),
                    Err(_) => ensure!(cluster.view().home(node).is_some(), "it has left the cluster"),
                }
                ensure!(began.elapsed() < timeout, "it has not answered in time");
                ensure!(answer.len() <= MAX_ANSWER_BYTES, "its answer is too long");
            }
        })
    }
}
