//! Loads modules, and keeps the engines that run them. Loading blocks its caller, which is never a worker.
//!
//! A module lives for as long as an actor, a supervisor or the application refers to it. Its code is then freed.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};
use sha2::{Digest, Sha256};
use wasmtime::{Engine, ProfilingStrategy};

use super::arena::Arena;
use super::blob::Blob;
use super::cache::Entry;
use super::compiler::{self, Artifact, CompileLimits};
use super::host::Host;
use super::module::{Link, Module, link};
use super::prepare::Facts;
use super::{engine, ticks};
use crate::actor::budget::Budget;

/// For the operator, and for all tenants. A tenant's deploys take turns, so each has at most one.
const MAX_COMPILERS: [usize; 2] = [1, 4];

/// A module's hash, the size of its stack, and its owner.
type Identity = ([u8; 32], usize, Box<str>);

/// A module to load.
pub struct Source<'a> {
    /// The module's path, for errors.
    pub file: &'a Path,
    /// WebAssembly, as binary or text.
    pub bytes: Vec<u8>,
    pub stack: usize,
    /// `None` for a module that a node has accepted before, and so must accept again.
    pub limits: Option<CompileLimits>,
    /// The budget that pays for the code while it is loaded, if any.
    pub budget: Option<&'a Arc<Budget>>,
    /// A tenant's name. Tenants share no loaded code, so each pays for its own.
    pub owner: &'a str,
}

pub struct Sandbox {
    link: Link,
    arena: Arena,
    /// One engine for each stack size.
    engines: RwLock<HashMap<usize, Engine>>,
    modules: Mutex<HashMap<Identity, Weak<Module>>>,
    /// How many compilers run for the operator, and for tenants. Their number bounds the memory that they take.
    compilers: Mutex<[usize; 2]>,
    has_free_compiler: Condvar,
}

impl Sandbox {
    /// A sandbox whose instances have hosts of the type `H`.
    pub fn new<H: Host>() -> Self {
        Self {
            link: link::<H>,
            arena: Arena::default(),
            engines: RwLock::default(),
            modules: Mutex::default(),
            compilers: Mutex::default(),
            has_free_compiler: Condvar::new(),
        }
    }

    /// Compiles a module, unless it is loaded already or the cache has it.
    pub fn load(&self, Source { file, bytes, stack, limits, budget, owner }: Source<'_>) -> Result<Arc<Module>> {
        let source = Blob::from(bytes);
        let hash = Sha256::digest(&*source).into();
        if let Some(module) = self.modules.lock().get(&(hash, stack, owner.into())).and_then(Weak::upgrade) {
            return Ok(module);
        }
        let engine = self.engine(stack)?;
        let entry = Entry::find(&engine, hash);
        let cached = entry.as_ref().and_then(Entry::read).and_then(|artifact| map_code(&engine, &artifact).ok());
        let (facts, code) = cached.map_or_else(
            || {
                let is_for_tenant = limits.is_some_and(|limits| limits.is_for_tenant);
                let artifact = self.in_turn(is_for_tenant, || compiler::compile(file, &source, stack, limits))?;
                _ = entry.map(|entry| entry.write(&artifact));
                map_code(&engine, &artifact)
            },
            Ok,
        )?;
        let mut module = Module::new(&code, self.link, facts, self.arena.clone(), source, hash, stack)?;
        budget.map_or(Ok(()), |budget| module.charge_to(budget)).context("there is no room for its code")?;
        let mut modules = self.modules.lock();
        modules.retain(|_, module| module.strong_count() > 0);
        let known = modules.entry((hash, stack, owner.into())).or_default();
        Ok(known.upgrade().unwrap_or_else(|| {
            let module = Arc::new(module);
            *known = Arc::downgrade(&module);
            module
        }))
    }

    /// The operator's code waits for no tenant's.
    fn in_turn<T>(&self, is_for_tenant: bool, compile: impl FnOnce() -> T) -> T {
        let (kind, mut running) = (usize::from(is_for_tenant), self.compilers.lock());
        self.has_free_compiler.wait_while(&mut running, |running| running[kind] == MAX_COMPILERS[kind]);
        running[kind] += 1;
        let compiled = MutexGuard::unlocked(&mut running, compile);
        running[kind] -= 1;
        self.has_free_compiler.notify_all();
        compiled
    }

    /// The number of modules whose code is in memory.
    pub fn loaded(&self) -> usize {
        self.modules.lock().values().filter(|module| module.strong_count() > 0).count()
    }

    /// Makes every running guest call [`Host::tick`].
    pub fn tick(&self) {
        ticks::advance();
        self.engines.read().values().for_each(Engine::increment_epoch);
    }

    /// The loop of the thread that takes page faults ahead of new instances.
    pub fn prefault(&self) -> ! {
        self.arena.prefault()
    }

    /// Gives memory that no instance uses any more back to the system.
    pub fn trim(&self) {
        self.arena.trim();
    }

    fn engine(&self, stack: usize) -> Result<Engine> {
        if let Some(engine) = self.engines.read().get(&stack) {
            return Ok(engine.clone());
        }
        let mut config = engine::config(stack, self.arena.clone());
        if std::env::var_os("WASPNEST_PERF_MAP").is_some() {
            config.profiler(ProfilingStrategy::PerfMap);
        }
        let engine = Engine::new(&config)?;
        Ok(self.engines.write().entry(stack).or_insert(engine).clone())
    }
}

#[allow(unsafe_code)]
fn map_code(engine: &Engine, artifact: &Artifact) -> Result<(Facts, wasmtime::Module)> {
    let (facts, code) = artifact.parts()?;
    // SAFETY: an artifact comes from this executable's own compiler process, or from a cache that only this user can
    // write, with a hash that shows it to be what that process made for this module and these settings.
    Ok((facts, unsafe { wasmtime::Module::deserialize(engine, code) }?))
}
