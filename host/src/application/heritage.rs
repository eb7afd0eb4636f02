//! The role of a child on another node than its parent's.
//!
//! Such a child has its module's limits and grants on its own node, within those of its parent. A family has a branch on
//! each node that it reaches, and the family's limits hold for each branch apart.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Tenant;
use super::catalog::ModuleSpec;
use super::family::{Family, Founder};
use super::role::Role;
use crate::actor::address::Address;
use crate::actor::failure::{Outcome, Status};
use crate::actor::grants::Grants;
use crate::actor::limits::{Limits, StoredLimits};

/// What a child gets from its parent. It crosses the link as JSON.
#[derive(Serialize, Deserialize)]
struct Heritage {
    family: (Address, u64),
    #[serde(default)]
    founder: Founder,
    family_limits: StoredLimits,
    limits: StoredLimits,
    grants: Grants,
}

/// This node's branches of the families that span nodes.
#[derive(Default)]
pub struct Branches {
    families: Mutex<WeakMap<(Address, u64), Family>>,
    /// Keyed by the address of the module's spec, which a living role keeps in place, and by the heritage.
    roles: Mutex<WeakMap<(usize, String), Role>>,
}

impl Branches {
    /// Returns the heritage for a child of an actor that has this role on the node `origin`.
    pub fn heritage_of(&self, Role { family, limits, grants, .. }: &Role, origin: Address) -> String {
        let id = *family.cluster_id.get_or_init(|| (origin, family.id.0));
        self.families.lock().get_or(id, || family.clone());
        let heritage = Heritage {
            family: id,
            founder: family.founder.get().cloned().unwrap_or_default(),
            family_limits: family.limits().export(),
            limits: limits.export(),
            grants: grants.clone(),
        };
        serde_json::to_string(&heritage).expect("it is numbers, and text from a manifest")
    }

    pub fn role_of_child(&self, module: &Arc<ModuleSpec>, text: &str, tenant: &'static Tenant) -> Outcome<Arc<Role>> {
        let heritage: Heritage = serde_json::from_str(text).map_err(|error| {
            Status::INVALID.because(format!("the parent's limits and grants cannot be read: {error}"))
        })?;
        let family = self.families.lock().get_or(heritage.family, || {
            let founder = Founder { is_elsewhere: true, ..heritage.founder.clone() };
            let branch = Family::new(founder, Limits::import(&heritage.family_limits), tenant);
            branch.cluster_id.get_or_init(|| heritage.family);
            branch
        });
        if family.tenant != tenant {
            return Err(Status::INVALID.because("the parent's family is another tenant's"));
        }
        let make =
            || Role::within(module, &Limits::import(&heritage.limits), &heritage.grants, family, module.generation);
        Ok(self.roles.lock().get_or((Arc::as_ptr(module).addr(), text.into()), make))
    }
}

/// A map that keeps none of its values alive.
struct WeakMap<K, T>(HashMap<K, Weak<T>>);

impl<K, T> Default for WeakMap<K, T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Hash + Eq, T> WeakMap<K, T> {
    fn get_or(&mut self, key: K, make: impl FnOnce() -> Arc<T>) -> Arc<T> {
        self.0.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            if self.0.len() == self.0.capacity() {
                self.0.retain(|_, value| value.strong_count() > 0);
                self.0.reserve(self.0.len());
            }
            let made = make();
            self.0.insert(key, Arc::downgrade(&made));
            made
        })
    }
}
