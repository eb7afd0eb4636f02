//! Loads modules, and gives each a name that no other module of the node has.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

use super::Generation;
use super::ledger::{Ledger, ModuleMeters};
use crate::actor::budget::Budget;
use crate::actor::grants::Granted;
use crate::actor::limits::{Limits, Size};
use crate::manifest::{ModuleEntry, Package, Settings};
use crate::sandbox::{CompileLimits, Module, Sandbox, Source};

/// One version of a module's code under the module's name, with what the manifest says about it.
#[derive(Clone)]
pub struct ModuleSpec {
    pub name: String,
    /// The file that the manifest names, or that the CLI has spawned.
    pub file: Option<PathBuf>,
    pub code: Arc<Module>,
    pub limits: Limits,
    pub granted: Granted,
    /// Whether the module has an actor for every key, and no others.
    pub is_durable: bool,
    /// The application that this spec is from. A file that the CLI has spawned is from none, and no release touches it.
    pub generation: Option<Generation>,
    /// If an operator has chosen this code for single actors: the hash of the release's code that it stands in for.
    pub pinned_over: Option<String>,
    /// All versions of the module share these.
    pub meters: Arc<ModuleMeters>,
}

impl ModuleSpec {
    /// The same module with code that holds until a release changes the module's own, which is `current`.
    pub fn pinned_to(&self, code: &Arc<Module>, current: &Module) -> Arc<Self> {
        Arc::new(Self { code: code.clone(), pinned_over: Some(current.hash().into()), ..self.clone() })
    }
}

pub struct Catalog {
    pub sandbox: Sandbox,
    pub ledger: Ledger,
    max_file_size: Size,
    compile_limits: CompileLimits,
    /// The name of each file that the CLI has spawned, by its canonical path.
    file_names: Mutex<HashMap<PathBuf, String>>,
}

impl Catalog {
    pub fn new(sandbox: Sandbox, settings: &Settings) -> Self {
        Self {
            sandbox,
            ledger: Ledger::default(),
            max_file_size: settings.module_size,
            compile_limits: CompileLimits { memory: settings.compile_memory, time: settings.compile_time },
            file_names: Mutex::default(),
        }
    }

    /// Compiles a file. `budget` pays for the code for as long as anything uses it.
    pub fn compile(&self, file: &Path, stack: usize, budget: Option<&Arc<Budget>>) -> Result<Arc<Module>> {
        self.compile_bytes(file, Package::read_module(file, self.max_file_size)?, stack, budget)
    }

    /// `file` is what errors call the code.
    pub fn compile_bytes(
        &self,
        file: &Path,
        bytes: Vec<u8>,
        stack: usize,
        budget: Option<&Arc<Budget>>,
    ) -> Result<Arc<Module>> {
        let load = || {
            let max = self.max_file_size;
            ensure!(bytes.len() <= max.0, "it is over the limit `node.module_size` ({max})");
            self.sandbox.load(Source { file, bytes, stack, limits: Some(self.compile_limits), budget })
        };
        load().with_context(|| format!("cannot load {}", file.display()))
    }

    /// Loads a file for the CLI, with no grants. Its path says which module it is. The module is called `stem` if no other
    /// has been, and otherwise by that path.
    pub fn load_file(&self, stem: &str, file: &Path, limits: &Limits, budget: &Arc<Budget>) -> Result<Arc<ModuleSpec>> {
        let code = self.compile(file, ModuleEntry::default().stack().0, Some(budget))?;
        let path = std::fs::canonicalize(file)?;
        let name = {
            let mut names = self.file_names.lock();
            let pick = |path: &PathBuf| if self.ledger.claim(stem) { stem.into() } else { path.display().to_string() };
            names.entry(path.clone()).or_insert_with_key(pick).clone()
        };
        Ok(Arc::new(ModuleSpec { file: Some(path), ..self.add(&name, code, limits.clone()) }))
    }

    /// Notes a file that the CLI had spawned before a checkpoint.
    pub fn remember_file(&self, path: PathBuf, name: String) {
        self.file_names.lock().insert(path, name);
    }

    /// A module that has no grants, and belongs to no application.
    pub fn add(&self, name: &str, code: Arc<Module>, limits: Limits) -> ModuleSpec {
        ModuleSpec {
            name: name.into(),
            file: None,
            code,
            limits,
            granted: Granted::default(),
            is_durable: false,
            generation: None,
            pinned_over: None,
            meters: self.ledger.meters_of(name),
        }
    }
}
