//! Wasmtime's engines, and the modules that they have compiled. Compiling blocks its caller, which is
//! never a worker.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use anyhow::Result;
use parking_lot::{Mutex, RwLock};
use sha2::{Digest, Sha256};
use wasmtime::{Config, Engine, ProfilingStrategy, WasmFeatures};

use super::arena::Arena;
use super::host::Host;
use super::module::Module;
use crate::actor::limits::MOST_STACK;

/// A module's `stack` is the one in its linear memory. Calls also use the thread's own stack, which
/// costs an actor nothing while it waits, so that one is larger.
const NATIVE_STACK_FACTOR: usize = 8;

const BACKTRACE_FRAMES: usize = 32;

/// Beyond this many, modules that no actor uses are forgotten.
const KEPT_MODULES: usize = 64;

/// The engines' epoch, for the imports to read. Wasmtime shows it only to compiled code.
static TICKS: AtomicU32 = AtomicU32::new(0);

#[inline]
pub(super) fn ticks() -> u32 {
    TICKS.load(Relaxed)
}

/// A module's hash, and the size of its stack.
type Identity = ([u8; 32], usize);

pub struct Sandbox<H: Host> {
    arena: Arena,
    /// Wasmtime sets the size of the stack for a whole engine, so each size has one.
    engines: RwLock<HashMap<usize, Engine>>,
    modules: Mutex<HashMap<Identity, Arc<Module<H>>>>,
}

impl<H: Host> Default for Sandbox<H> {
    fn default() -> Self {
        Self { arena: Arena::default(), engines: RwLock::default(), modules: Mutex::default() }
    }
}

impl<H: Host> Sandbox<H> {
    /// Compiles a module in binary or text, unless that has been done.
    pub fn load(&self, file: &Path, source: &[u8], stack: usize) -> Result<Arc<Module<H>>> {
        let hash = Sha256::digest(source).into();
        if let Some(module) = self.modules.lock().get(&(hash, stack)) {
            return Ok(module.clone());
        }
        let module = Arc::new(Module::compile(&self.engine(stack)?, self.arena.clone(), file, source, hash, stack)?);
        let mut modules = self.modules.lock();
        if modules.len() >= KEPT_MODULES {
            modules.retain(|_, module| Arc::strong_count(module) > 1);
        }
        Ok(modules.entry((hash, stack)).or_insert(module).clone())
    }

    /// Has every guest that is running call [`Host::tick`].
    pub fn tick(&self) {
        TICKS.fetch_add(1, Relaxed);
        self.engines.read().values().for_each(Engine::increment_epoch);
    }

    /// The loop of the thread that takes page faults ahead of new instances.
    pub fn prepare_memories(&self) -> ! {
        self.arena.prepare_slots()
    }

    /// Gives memory that no instance uses any more back to the system.
    pub fn trim(&self) {
        self.arena.trim();
    }

    fn engine(&self, stack: usize) -> Result<Engine> {
        if let Some(engine) = self.engines.read().get(&stack) {
            return Ok(engine.clone());
        }
        let mut config = Config::new();
        config
            .with_host_memory(Arc::new(self.arena.clone()))
            .memory_reservation(0)
            .memory_reservation_for_growth(0)
            .memory_guard_size(0)
            .guard_before_linear_memory(false)
            .memory_may_move(true)
            .memory_init_cow(false)
            .epoch_interruption(true)
            .max_wasm_stack((stack * NATIVE_STACK_FACTOR).min(MOST_STACK))
            .async_stack_size(MOST_STACK)
            .generate_address_map(false)
            .wasm_backtrace_max_frames(NonZeroUsize::new(BACKTRACE_FRAMES))
            .wasm_features(WasmFeatures::MULTI_MEMORY | WasmFeatures::MEMORY64, false);
        if std::env::var_os("WASPNEST_PERF_MAP").is_some() {
            config.profiler(ProfilingStrategy::PerfMap);
        }
        let engine = Engine::new(&config)?;
        Ok(self.engines.write().entry(stack).or_insert(engine).clone())
    }
}
