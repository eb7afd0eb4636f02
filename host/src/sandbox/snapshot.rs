//! An actor between two callbacks, without its instance: its memory and its mutable globals, each as a difference from
//! the module's baseline.

use std::io;

use super::blob::Blob;
use super::difference::Changes;
use super::fault::at_waking;
use super::host::Host;
use super::module::{Baseline, Module};
use super::pages::{WASM_PAGE, touched};
use super::shell::Shell;
use super::ticks::ticks;
use super::{batch, difference, globals, unused};
use crate::actor::failure::{Exit, Failure, Status};
use crate::stored::stored;

pub struct Snapshot {
    memory: Blob,
    pages: u32,
    /// The globals that have changed, each with its index among the mutable ones.
    globals: Box<[(usize, u128)]>,
    inbox: Option<(u32, u32)>,
    batch: Option<u32>,
    last_error: Option<Failure>,
}

stored! {
    pub struct SnapshotImage {
        /// The difference from the module's pristine memory. It can be large, so it travels apart from the image.
        #[serde(skip)]
        pub memory: Vec<u8>,
        pub pages: u32,
        pub globals: Vec<(usize, u128)>,
        pub inbox: Option<(u32, u32)>,
        pub batch: Option<u32>,
        pub last_error: Option<(u32, String)>,
    }
}

impl Snapshot {
    /// Hands `sink` the memory's difference, and returns the rest for a checkpoint.
    pub fn export(&self, mut sink: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<SnapshotImage> {
        sink(&self.memory).map(|()| self.image())
    }

    fn image(&self) -> SnapshotImage {
        let Self { pages, inbox, batch, .. } = *self;
        let last_error = self.last_error.as_ref().map(|error| (error.status().0, error.text().into()));
        SnapshotImage { memory: Vec::new(), globals: self.globals.to_vec(), pages, inbox, batch, last_error }
    }

    pub fn import(SnapshotImage { memory, pages, globals, inbox, batch, last_error }: SnapshotImage) -> Self {
        let last_error = last_error.map(|(status, text)| Status(status).because(text));
        Self { memory: memory.into(), globals: globals.into(), pages, inbox, batch, last_error }
    }

    /// The size that the memory has when the actor is awake.
    pub(super) fn memory_size(&self) -> usize {
        self.pages as usize * WASM_PAGE
    }

    pub fn bytes(&self) -> usize {
        self.memory.len() + size_of_val(&*self.globals)
    }
}

/// An instance between two callbacks, of a module whose whole state a snapshot can reach.
pub struct Live<'a, H: Host> {
    pub(super) shell: &'a mut Shell<H>,
    pub(super) module: &'a Module,
    pub(super) baseline: &'a Baseline,
}

impl<H: Host> Live<'_, H> {
    /// Returns `None` if the memory differs from the baseline by more than `max_bytes`, or the heap has no space for
    /// it.
    pub(super) fn snapshot(mut self, max_bytes: usize) -> Option<(Snapshot, Changes)> {
        // A vector that grew would leave its earlier buffers in the heap. These parts give their pages back.
        let (mut parts, mut len) = (Vec::new(), 0);
        let keep = |part: &[u8]| {
            len += part.len();
            parts.push(Blob::join(&[part]).filter(|_| len <= max_bytes).ok_or(())?);
            Ok::<_, ()>(())
        };
        let (snapshot, changes) = self.capture(keep).ok()?;
        let memory = if parts.len() == 1 { parts.pop() } else { Blob::join(&parts) }?;
        Some((Snapshot { memory, ..snapshot }, changes))
    }

    /// Like [`Snapshot::export`]. It makes no copy of the memory.
    pub fn export(mut self, sink: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<SnapshotImage> {
        self.capture(sink).map(|(snapshot, _)| snapshot.image())
    }

    /// Hands `sink` the memory's difference, and returns a snapshot of all else.
    fn capture<E>(&mut self, sink: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(Snapshot, Changes), E> {
        let (dead_stack, baseline) = (self.dead_stack(), self.baseline);
        let globals = self.shell.globals(self.module).into_iter().enumerate();
        let changed = globals.filter(|&(index, bits)| bits != baseline.globals[index]);
        let (memory, guest) = (self.shell.memory.data(&self.shell.store), self.shell.store.data());
        // The buffer for batches has only messages that have been handled.
        let batch = guest.batch.map_or(0..0, |start| start as usize..start as usize + batch::BYTES);
        let unused = unused::ranges(memory, baseline.free_lists, [0..dead_stack, batch]);
        let changes = baseline.memory.changes(memory, &touched(memory));
        baseline.memory.write_difference(memory, &changes, &unused, sink)?;
        let snapshot = Snapshot {
            memory: Blob::default(),
            pages: (memory.len() / WASM_PAGE) as u32,
            globals: changed.collect(),
            inbox: guest.inbox,
            batch: guest.batch,
            last_error: guest.last_error.clone(),
        };
        Ok((snapshot, changes))
    }

    /// Gives a new instance the state of a snapshot. Applying a large snapshot can be preempted, and the time counts
    /// toward no limit.
    pub(super) fn apply(self, snapshot: Snapshot) -> Result<(), Exit> {
        let exports = self.shell.exports(self.module);
        let Shell { ref mut store, instance, memory, .. } = *self.shell;
        let misfit = || at_waking("its snapshot does not fit its module");
        if let more @ 1.. = u64::from(snapshot.pages).saturating_sub(memory.size(&*store)) {
            let grown = memory.grow(&mut *store, more);
            grown.map_err(|error| store.data_mut().refusal.take().map_or_else(|| at_waking(error), at_waking))?;
        }
        for &(index, bits) in &snapshot.globals {
            let export = exports.globals.get(index);
            export.and_then(|export| globals::write(store, instance, export, bits)).ok_or_else(misfit)?;
        }
        let (bytes, guest) = memory.data_and_store_mut(store);
        (guest.inbox, guest.batch, guest.last_error) = (snapshot.inbox, snapshot.batch, snapshot.last_error);
        let check_for_tick = || {
            if guest.ticks == ticks() {
                return Ok(());
            }
            guest.host.excuse_time();
            guest.tick()
        };
        if difference::apply(snapshot.memory, bytes, check_for_tick)? { Ok(()) } else { Err(misfit()) }
    }

    /// The number of bytes of unused stack at the start of memory. LLVM can put the stack before all data, and nothing
    /// below the stack pointer is then in use.
    fn dead_stack(&mut self) -> usize {
        let export = self.shell.exports(self.module).stack_pointer;
        let top = globals::address(&mut self.shell.store, self.shell.instance, export).unwrap_or(0) as usize;
        if self.module.data_span.as_ref().is_some_and(|data| top <= data.start) { top } else { 0 }
    }
}
