//! An operator's commands from node to node. They can take minutes, so they go beside the links, and each has a thread.
//!
//! A request is one NATS message: a random id, and a body. Its answer is a row of messages, with its length at the end, and
//! then an empty one. NATS can lose any of those, so a request is sent again until its answer is complete, each time with a
//! new subject for that. The id keeps it from being carried out twice.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use async_nats::Subject;
use futures_util::StreamExt;
use parking_lot::Mutex;

use super::archive::chunk_bytes;
use super::{Cluster, wait};
use crate::actor::address::Address;

const MAX_THREADS: usize = 32;
const MAX_ANSWER_BYTES: usize = 16 << 20;

/// The latest answers are kept, in case they were lost.
const KEPT_ANSWERS: usize = 4;

const SEND_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// The subjects of answers. No node sends an answer anywhere else.
const ANSWER: &str = "answer";

type Id = [u8; 8];

/// The requests of one kind.
#[derive(Clone)]
pub struct Requests {
    pub cluster: Arc<Cluster>,
    pub topic: &'static str,
}

#[derive(Default)]
struct Seen {
    /// Each request that has a thread, with the latest subject for its answer.
    in_hand: HashMap<Id, Subject>,
    answered: VecDeque<(Id, Arc<[u8]>)>,
}

impl Requests {
    /// From now on, `answer` gets each request that comes for this node.
    pub fn serve(&self, answer: impl Fn(&[u8]) -> Vec<u8> + Send + Sync + 'static) -> Result<()> {
        let (cluster, answer, seen) = (self.cluster.clone(), Arc::new(answer), Arc::<Mutex<Seen>>::default());
        let subject = cluster.settings.side_subject(self.topic, cluster.id.0);
        wait(self.cluster.driver.handle(), async move {
            let mut requests = cluster.client.subscribe(subject).await?;
            let prefix = cluster.settings.side_subject(ANSWER, 0);
            tokio::spawn(async move {
                while let Some(request) = requests.next().await {
                    let reply = request.reply.filter(|reply| reply.starts_with(prefix.trim_end_matches('0')));
                    let Some((reply, &id)) = reply.zip(request.payload.first_chunk()) else { continue };
                    let kept =
                        seen.lock().answered.iter().find(|(known, _)| *known == id).map(|(_, bytes)| bytes.clone());
                    if let Some(bytes) = kept {
                        send_answer(cluster.clone(), reply, bytes).await;
                    } else if seen.lock().begin(id, reply) {
                        let (cluster, answer, own) = (cluster.clone(), answer.clone(), seen.clone());
                        let work = move || {
                            let bytes = Arc::<[u8]>::from(answer(&request.payload[id.len()..]));
                            let (reply, runtime) = (own.lock().end(id, bytes.clone()), cluster.driver.handle().clone());
                            if let Some(reply) = reply {
                                runtime.spawn(send_answer(cluster, reply, bytes));
                            }
                        };
                        if std::thread::Builder::new().name("request".into()).spawn(work).is_err() {
                            seen.lock().in_hand.remove(&id);
                        }
                    }
                }
            });
            Ok(())
        })
    }

    /// Blocks until the node has answered, has left the cluster, or `timeout` is over.
    pub fn ask(&self, node: Address, request: Vec<u8>, timeout: Duration) -> Result<Vec<u8>> {
        let (cluster, subject, began) =
            (self.cluster.clone(), self.cluster.settings.side_subject(self.topic, node.0), Instant::now());
        let request = [&getrandom::u64()?.to_le_bytes()[..], &request].concat();
        wait(self.cluster.driver.handle(), async move {
            loop {
                let reply = cluster.settings.side_subject(ANSWER, getrandom::u64()?);
                let (mut chunks, mut answer) = (cluster.client.subscribe(reply.clone()).await?, Vec::new());
                cluster.client.publish_with_reply(subject.clone(), reply, request.clone().into()).await?;
                while let Ok(Some(chunk)) = tokio::time::timeout(SEND_AGAIN_AFTER, chunks.next()).await {
                    if chunk.status.is_some() {
                        bail!("it has gone, is starting, or is of an older version");
                    } else if chunk.payload.is_empty() {
                        match answer.split_last_chunk() {
                            Some((body, &len)) if u64::from_le_bytes(len) == body.len() as u64 => {
                                return Ok(body.into());
                            }
                            _ => continue,
                        }
                    }
                    answer.extend(chunk.payload);
                    ensure!(answer.len() <= MAX_ANSWER_BYTES, "its answer is too long");
                }
                ensure!(cluster.view().home(node).is_some(), "it has left the cluster");
                ensure!(began.elapsed() < timeout, "it has not answered in time");
            }
        })
    }
}

impl Seen {
    /// Returns whether the request needs a thread. With too many threads it gets none, and comes again later.
    fn begin(&mut self, id: Id, reply: Subject) -> bool {
        let is_new = !self.in_hand.contains_key(&id);
        if is_new && (self.in_hand.len() == MAX_THREADS || self.answered.iter().any(|(known, _)| *known == id)) {
            return false;
        }
        self.in_hand.insert(id, reply);
        is_new
    }

    /// Returns where the answer goes.
    fn end(&mut self, id: Id, answer: Arc<[u8]>) -> Option<Subject> {
        self.answered.push_front((id, answer));
        self.answered.truncate(KEPT_ANSWERS);
        self.in_hand.remove(&id)
    }
}

async fn send_answer(cluster: Arc<Cluster>, reply: Subject, answer: Arc<[u8]>) {
    for chunk in answer.chunks(chunk_bytes(&cluster)).chain([&(answer.len() as u64).to_le_bytes()[..], &[]]) {
        _ = cluster.client.publish(reply.clone(), chunk.to_vec().into()).await;
    }
}

#[test]
fn a_request_that_comes_again_gets_no_second_thread_and_its_latest_subject_gets_the_answer() {
    let mut seen = Seen::default();
    assert_eq!(["first", "second"].map(|reply| seen.begin([1; 8], reply.into())), [true, false]);
    assert_eq!(seen.end([1; 8], Arc::from([])), Some("second".into()));
    assert!(!seen.begin([1; 8], "third".into()));
    assert_eq!((2..99).filter(|&id| seen.begin([id; 8], "other".into())).count(), MAX_THREADS);
}
