//! An application: one manifest's modules, limits, grants and budgets.
//!
//! An [`Application`] never changes. An upgrade makes a new one, which replaces it for all later spawns. A living actor
//! keeps the [`Role`] that it has.

mod catalog;
mod family;
mod heritage;
mod ledger;
mod role;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::catalog::{Catalog, ModuleSpec};
pub use self::family::{Budgets, Family, FamilyId};
pub use self::heritage::Branches;
pub use self::ledger::Totals;
pub use self::role::Role;
use crate::actor::failure::{Outcome, Status};
use crate::actor::limits::Limits;
use crate::manifest::{ActorEntry, Manifest};

#[derive(Clone)]
pub struct Application {
    modules: BTreeMap<String, Arc<ModuleSpec>>,
    /// The limits of a module that sets none.
    limits: Limits,
    budgets: Budgets,
    /// Empty on a node that runs alone, where such an actor starts like any other.
    singletons: Vec<ActorEntry>,
    folder: PathBuf,
}

impl Application {
    /// An application that has no modules yet.
    pub fn new(manifest: &Manifest, budgets: Budgets, is_clustered: bool) -> std::io::Result<Self> {
        Ok(Self {
            modules: BTreeMap::new(),
            limits: Limits::default().with(&manifest.limits),
            budgets,
            singletons: manifest.actor.iter().filter(|entry| is_clustered && entry.is_singleton()).cloned().collect(),
            folder: std::path::absolute(manifest.folder.join("."))?,
        })
    }

    /// The same application with this module added, or in place of the one that has its name.
    pub fn with_module(&self, module: Arc<ModuleSpec>) -> Self {
        let mut changed = self.clone();
        changed.modules.insert(module.name.clone(), module);
        changed
    }

    pub fn module(&self, name: &str) -> Outcome<Arc<ModuleSpec>> {
        self.modules.get(name).cloned().ok_or_else(|| {
            let known = self.modules.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            Status::NO_SUCH_MODULE.because(format!("no module {name}; the modules are: {known}"))
        })
    }

    pub fn modules(&self) -> impl Iterator<Item = &Arc<ModuleSpec>> {
        self.modules.values()
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn budgets(&self) -> &Budgets {
        &self.budgets
    }

    pub fn singletons(&self) -> &[ActorEntry] {
        &self.singletons
    }

    pub fn singleton_names(&self) -> impl Iterator<Item = &str> {
        self.singletons.iter().filter_map(|entry| entry.name.as_deref())
    }

    pub fn is_singleton(&self, name: &str) -> bool {
        self.singleton_names().any(|singleton| singleton == name)
    }

    /// The folder that the manifest's paths start from.
    pub fn folder(&self) -> &Path {
        &self.folder
    }
}
