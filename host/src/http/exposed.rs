//! What the manifest lets HTTP requests reach.

use std::collections::HashMap;

use crate::manifest::{Durability, Exposure, Manifest};

#[derive(Default)]
pub struct Exposed {
    /// By durable module, for all of its keys.
    modules: HashMap<String, Exposure>,
    /// By the name of an `[[actor]]`.
    actors: HashMap<String, Exposure>,
}

impl Exposed {
    pub fn new(manifest: &Manifest) -> Self {
        let mut exposed = Self::default();
        for (name, entry) in manifest.module.iter().filter(|(_, entry)| entry.durable != Durability::No) {
            exposed.modules.insert(name.clone(), entry.expose.clone());
        }
        for entry in &manifest.actor {
            let of_module = || manifest.module.get(&entry.module).map(|module| module.expose.clone());
            exposed.actors.extend(entry.name.clone().zip(entry.expose.clone().or_else(of_module)));
        }
        exposed
    }

    pub fn is_empty(&self) -> bool {
        self.modules.values().chain(self.actors.values()).all(|exposure| *exposure == Exposure::None)
    }

    /// `module` is the target's, if that is durable.
    pub fn allows(&self, target: &str, module: Option<&str>, method: &str) -> bool {
        let exposure = module.map_or_else(|| self.actors.get(target), |module| self.modules.get(module));
        exposure.is_some_and(|exposure| exposure.allows(method))
    }
}
