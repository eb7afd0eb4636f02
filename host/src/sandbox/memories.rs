//! The two kinds of memory, and how many guarded ones and spare instances a node may have.
//!
//! Code runs faster in a guarded memory, but one is dearer to make, and the kernel allows only some thousands. The arena has
//! room for all other instances, so a node that has met a limit here refuses nothing.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};

use super::arena::Arena;
use super::engine::Layout;
use super::prepare::Facts;
use super::semaphore::{Permit, Semaphore};
use crate::system;

/// This many instances of a module are guarded from their start. An actor that has few of its kind is likely to be a service,
/// whose first callback may already be a long one.
pub const FIRST_INSTANCES: usize = 16;

/// The most of the kernel's mappings that a guarded memory takes, or the code of a build.
const MAPPINGS_FOR_EACH: usize = 4;

/// These take 32 TiB, which is a quarter of the address space on x86-64.
const MAX_GUARDED: usize = 8192;

/// Each mapped image takes a file descriptor, of those that sockets leave to the rest of the node.
const MAX_IMAGES: usize = 256;

const MAX_BUILD_BYTES: usize = 1 << 30;
const MAX_SPARE_BYTES: usize = 32 << 20;

/// After this many instances have been dropped, it is worth giving back the memory that they leave behind.
const DROPPED_FOR_A_TRIM: usize = 1000;

/// What all of a node's modules share.
pub struct Memories {
    pub arena: Arena,
    guarded: Semaphore,
    /// The modules that have a build for guarded memories, and those of them that map their data.
    builds: Semaphore,
    images: Semaphore,
    /// What those builds take. No budget pays for them, so that they never cause a refusal.
    build_bytes: Semaphore,
    pub spare_bytes: Semaphore,
    dropped: AtomicUsize,
}

/// Why an instance should have a guarded memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// It is one of its module's [`FIRST_INSTANCES`], has large data to share, or has a large memory.
    Likely,
    /// It has been seen to use the processor.
    Busy,
}

impl Memories {
    /// Guarded memories get half of the process's mappings, and their builds an eighth. Under `ulimit -v`, there is no address
    /// space for them.
    pub fn new() -> Self {
        let room = if system::address_space_limit().is_some() { 0 } else { system::max_mappings() / MAPPINGS_FOR_EACH };
        let descriptors = getrlimit(Resource::Nofile).maximum.map_or(usize::MAX, |max| max as usize);
        let memory = system::memory_for_actors().unwrap_or(usize::MAX);
        Self {
            arena: Arena::default(),
            guarded: Semaphore::new(MAX_GUARDED.min(room / 2)),
            builds: Semaphore::new(room / 8),
            images: Semaphore::new(MAX_IMAGES.min(descriptors / 16)),
            build_bytes: Semaphore::new(MAX_BUILD_BYTES.min(memory / 12)),
            spare_bytes: Semaphore::new(MAX_SPARE_BYTES.min(memory / 64)),
            dropped: AtomicUsize::new(0),
        }
    }

    /// Allows a module its build for guarded memories, which is about as large as the `code_bytes` of its other one.
    pub fn grant_build(&self, facts: &Facts, code_bytes: usize, is_operators: bool) -> Option<(Layout, Vec<Permit>)> {
        let image = facts.has_large_data().then(|| self.images.take_fairly(1, is_operators)).flatten();
        let (layout, image_bytes) = match (&image, &facts.data_span) {
            (Some(_), Some(span)) => (Layout::Mapped, span.len()),
            _ => (Layout::Guarded, 0),
        };
        let build = self.builds.take_fairly(1, is_operators)?;
        let bytes = self.build_bytes.take_fairly(code_bytes + image_bytes, is_operators)?;
        Some((layout, [build, bytes].into_iter().chain(image).collect()))
    }

    /// Allows an instance a guarded memory.
    pub fn grant(&self, need: Need) -> Option<Permit> {
        self.guarded.take_fairly(1, need == Need::Busy)
    }

    pub fn count_dropped(&self) {
        self.dropped.fetch_add(1, Relaxed);
    }

    /// Gives memory back to the system, if many instances have been dropped.
    pub fn trim(&self) {
        if self.dropped.load(Relaxed) >= DROPPED_FOR_A_TRIM {
            self.dropped.store(0, Relaxed);
            self.arena.trim();
        }
    }
}
