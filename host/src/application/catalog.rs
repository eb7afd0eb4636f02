//! Loads modules, and gives each a name that no other module of the node has.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

use super::ledger::{Ledger, Totals};
use crate::actor::budget::Budget;
use crate::actor::grants::Granted;
use crate::actor::limits::{Limits, Size};
use crate::manifest::{ModuleEntry, Settings};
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
    /// CPU time and message counts of this module's dead actors.
    pub dead: Arc<Mutex<Totals>>,
}

impl ModuleSpec {
    pub fn with_code(&self, code: &Arc<Module>) -> Arc<Self> {
        Arc::new(Self { code: code.clone(), ..self.clone() })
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
        let load = || {
            let (found, max) = (std::fs::metadata(file)?, self.max_file_size);
            ensure!(found.is_file(), "it is not a file");
            ensure!(found.len() <= max.0 as u64, "it is over the limit `node.module_size` ({max})");
            let limits = Some(self.compile_limits);
            self.sandbox.load(Source { file, bytes: std::fs::read(file)?, stack, limits, budget })
        };
        load().with_context(|| format!("cannot load {}", file.display()))
    }

    /// Loads a module of the manifest, whose crate has been built if it has one.
    pub fn load(
        &self,
        name: &str,
        entry: &ModuleEntry,
        defaults: &Limits,
        is_durable: bool,
    ) -> Result<Arc<ModuleSpec>> {
        let file = entry.file.as_deref().context("a crate has not been built")?;
        let code = self.compile(file, entry.stack().0, None)?;
        if is_durable {
            code.check_durable().with_context(|| format!("the module {name} cannot be durable"))?;
        }
        Ok(self.add(name, entry.file.clone(), code, defaults.with(&entry.limits), entry.grants.clone(), is_durable))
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
        Ok(self.add(&name, Some(path), code, limits.clone(), Granted::default(), false))
    }

    /// Notes a file that the CLI had spawned before a checkpoint.
    pub fn remember_file(&self, path: PathBuf, name: String) {
        self.file_names.lock().insert(path, name);
    }

    pub fn add(
        &self,
        name: &str,
        file: Option<PathBuf>,
        code: Arc<Module>,
        limits: Limits,
        granted: Granted,
        is_durable: bool,
    ) -> Arc<ModuleSpec> {
        Arc::new(ModuleSpec {
            name: name.into(),
            file,
            code,
            limits,
            granted,
            is_durable,
            dead: self.ledger.dead_of(name),
        })
    }
}
