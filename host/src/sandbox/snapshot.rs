//! An actor between two callbacks, without its instance: its memory and its mutable globals.

use std::sync::Arc;

use wasmtime::{Global, V128, Val};

use super::batch;
use super::difference::{self, Pristine};
use super::engine::ticks;
use super::host::Host;
use super::instance::Instance;
use super::module::Module;
use crate::actor::failure::{Exit, Failure, Reason, Status};
use crate::checkpoint::records;

const WASM_PAGE: usize = 1 << 16;

pub struct Snapshot {
    memory: Box<[u8]>,
    pages: u32,
    /// Those that have changed, by their place among the mutable ones.
    globals: Box<[(usize, u128)]>,
    inbox: Option<(u32, u32)>,
    batch: Option<u32>,
    last_error: Option<Failure>,
}

/// What every new instance of a module has.
pub(super) struct Origin {
    pub memory: Pristine,
    globals: Vec<u128>,
}

impl Snapshot {
    pub fn save(&self) -> records::Snapshot {
        let Self { pages, inbox, batch, .. } = *self;
        let last_error = self.last_error.as_ref().map(|error| (error.status().0, error.text().into()));
        records::Snapshot {
            difference: self.memory.to_vec(),
            globals: self.globals.to_vec(),
            pages,
            inbox,
            batch,
            last_error,
        }
    }

    pub fn restore(
        records::Snapshot { difference, pages, globals, inbox, batch, last_error }: records::Snapshot,
    ) -> Self {
        let last_error = last_error.map(|(status, text)| Status(status).because(text));
        Self { memory: difference.into(), globals: globals.into(), pages, inbox, batch, last_error }
    }

    pub fn bytes(&self) -> usize {
        self.memory.len() + size_of_val(&*self.globals)
    }
}

impl<H: Host> Instance<H> {
    /// For an instance in which no code has run.
    pub(super) fn origin(&mut self) -> Origin {
        Origin { globals: self.globals(), memory: Pristine::of(self.memory.data(&self.store)) }
    }

    pub fn memory_size(&self) -> usize {
        self.memory.data_size(&self.store)
    }

    /// Returns nothing if its module has other state, or its memory differs by over `most` bytes.
    pub fn snapshot(&mut self, most: usize) -> Option<Snapshot> {
        batch::wipe(&mut self.store);
        let (globals, dead_stack) = (self.globals(), self.dead_stack());
        let origin = self.module.origin.get()?;
        let guest = self.store.data();
        Some(Snapshot {
            memory: origin.memory.difference(self.memory.data(&self.store), dead_stack, most)?,
            pages: (self.memory_size() / WASM_PAGE) as u32,
            globals: globals.into_iter().enumerate().filter(|&(index, bits)| bits != origin.globals[index]).collect(),
            inbox: guest.inbox,
            batch: guest.batch,
            last_error: guest.last_error.clone(),
        })
    }

    /// Makes the instance again. A large one can be preempted. On failure the host comes back.
    pub fn restore(module: &Arc<Module<H>>, host: H, snapshot: Snapshot) -> Result<Box<Self>, Box<(H, Exit)>> {
        let mut instance = Self::new(module, host)?;
        match instance.apply(snapshot) {
            Ok(()) => Ok(instance),
            Err(exit) => Err(Box::new((instance.into_host(), exit))),
        }
    }

    fn apply(&mut self, snapshot: Snapshot) -> Result<(), Exit> {
        let failed = |error| Reason::Trapped.because(format!("it cannot be woken: {error}"));
        if let more @ 1.. = u64::from(snapshot.pages) - self.memory.size(&self.store) {
            self.memory.grow(&mut self.store, more).map_err(failed)?;
        }
        for &(index, bits) in &snapshot.globals {
            let global = self.global(index);
            let value = match global.get(&mut self.store) {
                Val::I32(_) => Val::I32(bits as i32),
                Val::I64(_) => Val::I64(bits as i64),
                Val::F32(_) => Val::F32(bits as u32),
                Val::F64(_) => Val::F64(bits as u64),
                _ => Val::V128(V128::from(bits)),
            };
            global.set(&mut self.store, value).map_err(failed)?;
        }
        let (memory, guest) = self.memory.data_and_store_mut(&mut self.store);
        (guest.inbox, guest.batch, guest.last_error) = (snapshot.inbox, snapshot.batch, snapshot.last_error);
        for (at, bytes) in difference::runs(&snapshot.memory) {
            memory[at..][..bytes.len()].copy_from_slice(bytes);
            if guest.ticks != ticks() {
                guest.host.excuse_time();
                guest.tick()?;
            }
        }
        Ok(())
    }

    fn global(&mut self, index: usize) -> Global {
        let export = self.instance.get_module_export(&mut self.store, &self.module.exports.globals[index]);
        export.and_then(wasmtime::Extern::into_global).expect("exported at load")
    }

    fn globals(&mut self) -> Vec<u128> {
        let count = self.module.exports.globals.len();
        let bits = |index| match self.global(index).get(&mut self.store) {
            Val::I32(bits) => bits as u128,
            Val::I64(bits) => bits as u128,
            Val::F32(bits) => bits.into(),
            Val::F64(bits) => bits.into(),
            Val::V128(bits) => bits.as_u128(),
            _ => unreachable!("a module with a mutable reference stays awake"),
        };
        (0..count).map(bits).collect()
    }

    /// LLVM can put the stack before all data. Nothing below its pointer is then in use.
    fn dead_stack(&mut self) -> usize {
        let top = self.stack_pointer().unwrap_or(0);
        if self.module.first_data.is_some_and(|first| top <= first) { top as usize } else { 0 }
    }
}
