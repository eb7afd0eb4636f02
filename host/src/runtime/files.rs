//! Reads files for guests. A disk can be slow, so each family has a thread for that, for as long as it has reads that wait.
//! The kernel keeps each path below its granted folder, whatever links there are.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::{self, ErrorKind, Read as _, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat2};
use rustix::io::Errno;

use super::Runtime;
use crate::actor::envelope::{Payload, Ticket, format};
use crate::actor::failure::{Failure, Outcome, Status};
use crate::actor::grants::plain;
use crate::application::{FamilyId, Role};
use crate::clock;

const MAX_WAITING: usize = 1024;

pub(super) struct Read {
    /// The granted folder that the read must stay in.
    folder: PathBuf,
    /// The path as the guest wrote it, and the part of that below the folder.
    path: String,
    below: PathBuf,
    offset: u64,
    max_bytes: u64,
}

impl Read {
    /// Checks the grant. `base` is the folder that granted paths start from.
    pub fn new(base: &Path, role: &Role, path: &str, offset: u64, max_bytes: u32) -> Outcome<Self> {
        let granted = role.grants.folder_of(Path::new(path))?;
        let below = plain(Path::new(path)).components().skip(plain(granted).components().count()).collect();
        let max_bytes = role.limits.message_size.0.min(max_bytes as usize) as u64;
        Ok(Self { folder: base.join(granted), path: path.into(), below, offset, max_bytes })
    }

    fn bytes(&self) -> io::Result<Vec<u8>> {
        let folder = open(&self.folder, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        // Opening a pipe would otherwise wait for a writer.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
        let mut file = File::from(openat2(folder, Path::new(".").join(&self.below), flags, Mode::empty(), resolve)?);
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(self.offset))?;
        file.take(self.max_bytes).read_to_end(&mut bytes).map(|_| bytes)
    }

    fn explain(&self, error: &io::Error) -> Failure {
        if Errno::from_io_error(error) == Some(Errno::XDEV) {
            return Status::DENIED.because(format!("{} leads out of the granted folder", self.path));
        }
        let status = if error.kind() == ErrorKind::NotFound { Status::NO_SUCH_FILE } else { Status::FILE };
        status.because(format!("cannot read {}: {error}", self.path))
    }

    fn answer(self, runtime: &Runtime, ticket: Ticket) {
        let delivery = runtime.delivery();
        match self.bytes() {
            Ok(body) => {
                delivery.local.wake(delivery.reply(ticket, ticket.caller, Payload { format: format::RAW, body: &body }))
            }
            Err(error) => delivery.fail(ticket, ticket.caller, &self.explain(&error)),
        }
    }
}

/// The reads that wait. A family has a queue only while a thread serves it.
#[derive(Default)]
pub(super) struct FileReads(Mutex<FxHashMap<FamilyId, VecDeque<(Ticket, Read)>>>);

impl FileReads {
    pub fn start(&'static self, runtime: &'static Runtime, family: FamilyId, ticket: Ticket, read: Read) -> Outcome {
        // A virtual clock would not wait for another thread.
        if clock::is_virtual() {
            read.answer(runtime, ticket);
            return Ok(());
        }
        match self.0.lock().entry(family) {
            Entry::Occupied(queue) if queue.get().len() == MAX_WAITING => {
                return Err(Status::LIMIT.because(format!("its family has {MAX_WAITING} reads that wait")));
            }
            Entry::Occupied(mut queue) => queue.get_mut().push_back((ticket, read)),
            Entry::Vacant(queue) => {
                let serve = move || {
                    std::iter::from_fn(|| self.next(family)).for_each(|(ticket, read)| read.answer(runtime, ticket))
                };
                let started = std::thread::Builder::new().name("files".into()).spawn(serve);
                started.map_err(|error| Status::FILE.because(format!("cannot start a thread to read: {error}")))?;
                queue.insert([(ticket, read)].into());
            }
        }
        Ok(())
    }

    /// When this returns `None`, the family's thread ends.
    fn next(&self, family: FamilyId) -> Option<(Ticket, Read)> {
        let mut queues = self.0.lock();
        let next = queues.get_mut(&family)?.pop_front();
        if next.is_none() {
            queues.remove(&family);
        }
        next
    }
}
