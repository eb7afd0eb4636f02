//! Reading files. A disk can be slow, so each family has a thread for it, for as long as it has reads
//! that wait. The kernel keeps each path below its folder, whatever links there are.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read as _, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat2};
use rustix::io::Errno;

use crate::actor::envelope::{Envelope, Kind, Ticket, format};
use crate::actor::failure::{Failure, Status};
use crate::actor::grants::plain;
use crate::clock;
use crate::node::Node;
use crate::node::context::Context;
use crate::sandbox::host::{Files, Outcome, Wait};

const MOST_WAITING: usize = 1024;

/// A family's reads that wait. There is a queue only while a thread serves it.
#[derive(Default)]
pub struct Reads(Mutex<Option<VecDeque<Read>>>);

struct Read {
    ticket: Ticket,
    folder: PathBuf,
    /// As the guest wrote it, and from the folder on.
    path: String,
    below: PathBuf,
    offset: u64,
    most: u64,
}

impl Read {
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
        file.take(self.most).read_to_end(&mut bytes).map(|_| bytes)
    }

    fn explain(&self, error: &io::Error) -> Failure {
        if Errno::from_io_error(error) == Some(Errno::XDEV) {
            return Status::DENIED.because(format!("{} leads out of the granted folder", self.path));
        }
        let status = if error.kind() == ErrorKind::NotFound { Status::NO_SUCH_FILE } else { Status::FILE };
        status.because(format!("cannot read {}: {error}", self.path))
    }

    fn answer(self, node: &Node) {
        let Ticket { caller, call } = self.ticket;
        match self.bytes() {
            Ok(bytes) => node.wake(node.answer(caller, Envelope::new(Kind::Reply, caller, call, format::RAW, &bytes))),
            Err(error) => node.fail(self.ticket, caller, &self.explain(&error)),
        }
    }
}

impl Reads {
    fn next(&self) -> Option<Read> {
        let mut waiting = self.0.lock();
        waiting.take_if(|queue| queue.is_empty());
        waiting.as_mut()?.pop_front()
    }
}

impl Context {
    fn enqueue(&self, read: Read) -> Outcome {
        let mut waiting = self.role.family.reads.0.lock();
        if waiting.is_none() {
            let (node, family) = (self.node.clone(), self.role.family.clone());
            let serve = move || std::iter::from_fn(|| family.reads.next()).for_each(|read| read.answer(&node));
            let started = std::thread::Builder::new().name("files".into()).spawn(serve);
            started.map_err(|error| Status::FILE.because(format!("cannot start a thread to read: {error}")))?;
        }
        let queue = waiting.get_or_insert_default();
        if queue.len() == MOST_WAITING {
            return Err(Status::LIMIT.because(format!("its family has {MOST_WAITING} reads that wait")));
        }
        queue.push_back(read);
        Ok(())
    }
}

impl Files for Context {
    fn read_file(&mut self, path: &str, offset: u64, most: u32, wait: Wait) -> Outcome {
        let granted = self.role.grants.folder_of(Path::new(path))?;
        let below = plain(Path::new(path)).components().skip(plain(granted).components().count()).collect();
        let (folder, most) =
            (self.node.folder.join(granted), self.role.limits.message_size.0.min(most as usize) as u64);
        self.with_call(wait, |this, call| {
            let read =
                Read { ticket: Ticket { caller: this.address, call }, folder, path: path.into(), below, offset, most };
            // A virtual clock would not wait for another thread.
            if clock::is_virtual() {
                read.answer(&this.node);
                return Ok(());
            }
            this.enqueue(read)
        })
    }
}
