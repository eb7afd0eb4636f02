//! A role is an actor's module, limits, grants and family. Actors that have the same share one, so a million children
//! cost one role.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::catalog::ModuleSpec;
use super::family::{Budgets, Family};
use crate::actor::grants::{Granted, Grants};
use crate::actor::limits::Limits;
use crate::actor::mailbox::Bounds;
use crate::sandbox::Module;

pub struct Role {
    pub module: Arc<ModuleSpec>,
    pub limits: Limits,
    pub grants: Grants,
    pub family: Arc<Family>,
    /// The roles that living children of this role's actors have.
    child_roles: Mutex<Vec<Weak<Role>>>,
}

impl Role {
    pub fn new(module: Arc<ModuleSpec>, limits: Limits, grants: Grants, family: Arc<Family>) -> Arc<Self> {
        Arc::new(Self { module, limits, grants, family, child_roles: Mutex::default() })
    }

    /// The role of the founder of a new family.
    pub fn founder(module: Arc<ModuleSpec>, limits: Limits, granted: Granted, budgets: &Budgets) -> Arc<Self> {
        let grants = Grants::new(&module.name, granted);
        Self::new(module, limits.clone(), grants, Family::new(limits, budgets))
    }

    /// A child gets the limits and grants of its module, but no more than its parent's, which are given here.
    pub(super) fn within(module: &Arc<ModuleSpec>, limits: &Limits, grants: &Grants, family: Arc<Family>) -> Arc<Self> {
        let grants = Grants::new(&module.name, module.granted.clone()).within(grants);
        Self::new(module.clone(), module.limits.within(limits), grants, family)
    }

    pub fn of_child(&self, module: &Arc<ModuleSpec>) -> Arc<Self> {
        let mut known = self.child_roles.lock();
        if let Some(role) = known.iter().filter_map(Weak::upgrade).find(|role| Arc::ptr_eq(&role.module, module)) {
            return role;
        }
        let role = Self::within(module, &self.limits, &self.grants, self.family.clone());
        known.retain(|role| role.strong_count() > 0);
        known.push(Arc::downgrade(&role));
        role
    }

    /// The same role with other code.
    pub fn with_code(&self, code: &Arc<Module>) -> Arc<Self> {
        Self::new(self.module.with_code(code), self.limits.clone(), self.grants.clone(), self.family.clone())
    }

    #[inline]
    pub fn code(&self) -> &Arc<Module> {
        &self.module.code
    }

    pub fn mailbox_bounds(&self) -> Bounds {
        let Limits { mailbox, mailbox_bytes, message_size, .. } = self.limits;
        Bounds { count: mailbox.0 as u32, bytes: mailbox_bytes.0, message_size: message_size.0 }
    }
}
