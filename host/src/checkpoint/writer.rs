//! Writes a checkpoint. The node is paused while it hands over its records, so hashing and writing happen on another
//! thread, and the wait for the disk comes after the pause.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use cbor4ii::serde::EncodeError;
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_bytes::Bytes;
use sha2::{Digest, Sha256};

use super::Image;
use super::records::Record;
use super::replacement::Replacement;
use super::{MAGIC, VERSION};
use crate::stored::Index;

/// The stream goes to the thread in blocks of this size, of which at most `QUEUED_BLOCKS` wait.
const BLOCK_BYTES: usize = 64 << 10;
const QUEUED_BLOCKS: usize = 64;

/// A published body that is shorter than this is written for each subscriber.
const MIN_SHARED_BYTES: usize = 64;

pub struct Writer {
    stream: BufWriter<Blocks>,
    replacement: Replacement,
    /// The published bodies that have been written, by their place in memory, each with its number.
    bodies: FxHashMap<usize, (Index, Arc<[u8]>)>,
}

/// [`Record::Part`], without a copy of its bytes.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Borrowed<'a> {
    Part(&'a Bytes),
}

impl Writer {
    pub fn create(path: &Path) -> io::Result<Self> {
        let (replacement, file) = Replacement::begin(path)?;
        let (queue, blocks) = sync_channel(QUEUED_BLOCKS);
        let thread = std::thread::Builder::new().name("checkpoint".into()).spawn(move || write_blocks(blocks, file))?;
        let mut stream = BufWriter::with_capacity(BLOCK_BYTES, Blocks { queue, thread: Some(thread) });
        stream.write_all(&[MAGIC, &VERSION.to_le_bytes()].concat())?;
        Ok(Self { stream, replacement, bodies: FxHashMap::default() })
    }

    pub fn record(&mut self, record: &Record) -> io::Result<()> {
        self.encode(record)
    }

    /// Writes an actor. A published body that an earlier actor has too is not written again.
    pub fn actor(&mut self, mut image: Box<Image>) -> io::Result<()> {
        for envelope in image.mailbox.mail.iter_mut().filter(|envelope| envelope.is_published) {
            let body = &mut envelope.body.0;
            if body.len() < MIN_SHARED_BYTES {
                continue;
            }
            let next = self.bodies.len();
            let &mut (number, _) = self.bodies.entry(body.as_ptr().addr()).or_insert_with(|| (next, body.clone()));
            envelope.body_number = Some(number);
            if number < next {
                *body = Arc::default();
            }
        }
        self.encode(&Record::Actor(image))
    }

    /// Adds to the `source` or `memory` of the next record.
    pub fn part(&mut self, bytes: &[u8]) -> io::Result<()> {
        bytes.chunks(BLOCK_BYTES).try_for_each(|part| self.encode(&Borrowed::Part(Bytes::new(part))))
    }

    fn encode(&mut self, value: &impl Serialize) -> io::Result<()> {
        cbor4ii::serde::to_writer(&mut self.stream, value).map_err(|error| match error {
            EncodeError::Core(cbor4ii::core::error::EncodeError::Write(error)) => error,
            other => io::Error::other(other.to_string()),
        })
    }

    /// Ends the stream, and puts the file in place. Returns its size.
    pub fn finish(mut self) -> io::Result<u64> {
        self.record(&Record::End)?;
        let Blocks { queue, thread } = self.stream.into_inner()?;
        drop(queue);
        let file = join(thread)?;
        self.replacement.commit(&file)?;
        Ok(file.metadata()?.len())
    }
}

/// The way to the writing thread.
struct Blocks {
    queue: SyncSender<Vec<u8>>,
    thread: Option<JoinHandle<io::Result<File>>>,
}

impl Write for Blocks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let block = &bytes[..bytes.len().min(BLOCK_BYTES)];
        if self.queue.send(block.into()).is_err() {
            // The thread ends early only with an error.
            join(self.thread.take())?;
        }
        Ok(block.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn join(thread: Option<JoinHandle<io::Result<File>>>) -> io::Result<File> {
    thread.and_then(|thread| thread.join().ok()).unwrap_or_else(|| Err(io::Error::other("an earlier write failed")))
}

fn write_blocks(blocks: Receiver<Vec<u8>>, mut file: File) -> io::Result<File> {
    let mut checksum = Sha256::new();
    for block in blocks {
        checksum.update(&block);
        file.write_all(&block)?;
    }
    file.write_all(&checksum.finalize()).map(|()| file)
}
