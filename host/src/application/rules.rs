//! What a manifest says beside its modules' code, limits and grants. A checkpoint stores this as JSON, so no name can change.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::actor::limits::Overrides;
use crate::actor::restart::Policy;
use crate::manifest::{ActorEntry, Durability, Exposure, Manifest, TenantEntry};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    pub limits: Overrides,
    pub supervisors: BTreeMap<String, Policy>,
    /// The actors in the order of their starts, each under a key that stands for it in every release. The key is its
    /// name, or else its module with a count, in a form that no name has.
    pub actors: Vec<(String, ActorEntry)>,
    /// What HTTP requests can reach: by durable module, and by the name of an actor.
    pub exposed_modules: BTreeMap<String, Exposure>,
    pub exposed_actors: BTreeMap<String, Exposure>,
    /// The modules that have `restart_on_deploy`.
    pub restartable: BTreeSet<String>,
    /// Only the operator's application has these.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tenants: BTreeMap<String, TenantEntry>,
}

impl Rules {
    pub fn new(manifest: &Manifest) -> Self {
        let mut rules =
            Self { limits: manifest.limits.clone(), supervisors: manifest.supervisor.clone(), ..Self::default() };
        rules.tenants = manifest.tenant.iter().map(|(name, terms)| (name.clone(), terms.without_token())).collect();
        for (name, entry) in &manifest.module {
            if entry.durable != Durability::No && entry.expose != Exposure::None {
                rules.exposed_modules.insert(name.clone(), entry.expose.clone());
            }
            rules.restartable.extend(entry.restart_on_deploy.then(|| name.clone()));
        }
        let mut unnamed = BTreeMap::<&str, usize>::new();
        for entry in &manifest.actor {
            let key = entry.name.clone().unwrap_or_else(|| {
                let count = unnamed.entry(&entry.module).and_modify(|count| *count += 1).or_insert(1);
                format!(":{count} of {}", entry.module)
            });
            rules.actors.push((key, entry.clone()));
            let exposure = entry.expose.as_ref().or(manifest.module.get(&entry.module).map(|module| &module.expose));
            rules
                .exposed_actors
                .extend(entry.name.clone().zip(exposure.filter(|&found| *found != Exposure::None).cloned()));
        }
        rules
    }

    pub fn actor(&self, key: &str) -> Option<&ActorEntry> {
        self.actors.iter().find_map(|(known, entry)| (known == key).then_some(entry))
    }

    /// `module` is the target's, if that is durable.
    pub fn exposes(&self, target: &str, module: Option<&str>, method: &str) -> bool {
        let exposure =
            module.map_or_else(|| self.exposed_actors.get(target), |module| self.exposed_modules.get(module));
        exposure.is_some_and(|exposure| exposure.allows(method))
    }
}
