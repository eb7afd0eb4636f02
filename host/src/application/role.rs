//! A role is an actor's module, limits, grants and family. Actors that have the same share one, so a million children
//! cost one role.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::catalog::ModuleSpec;
use super::family::{Family, Founder};
use super::{Generation, Tenant};
use crate::actor::budget::Charge;
use crate::actor::grants::{Granted, Grants};
use crate::actor::limits::Limits;
use crate::actor::mailbox::Bounds;
use crate::manifest::ActorEntry;
use crate::sandbox::Module;

pub struct Role {
    pub module: Arc<ModuleSpec>,
    pub limits: Limits,
    pub grants: Grants,
    pub family: Arc<Family>,
    /// The application that the role is known to agree with, or zero for none.
    generation: AtomicU64,
    /// The roles that living children of this role's actors have.
    child_roles: Mutex<Vec<Weak<Role>>>,
    /// The roles that this one has become under later applications.
    pub(super) renewals: Mutex<Vec<Weak<Role>>>,
    /// A tenant pays for the copy of the grants, since its actors can have a role each.
    _charge: Option<Charge>,
}

impl Role {
    pub fn new(
        module: Arc<ModuleSpec>,
        limits: Limits,
        grants: Grants,
        family: Arc<Family>,
        generation: Option<Generation>,
    ) -> Arc<Self> {
        let (child_roles, renewals) = Default::default();
        let generation = generation.map_or(0, |generation| generation.0).into();
        let bytes = || grants.0.iter().map(|(_, granted)| size_of::<Granted>() + granted.bytes()).sum();
        let _charge =
            (!family.tenant.is_operator()).then(|| Charge::regardless(&family.tenant.budgets.memory, bytes()));
        Arc::new(Self { module, limits, grants, family, generation, child_roles, renewals, _charge })
    }

    /// The role of the founder of a new family. `entry` is its `[[actor]]`, with the key of that.
    pub fn founder(module: Arc<ModuleSpec>, entry: Option<(&str, &ActorEntry)>, tenant: &'static Tenant) -> Arc<Self> {
        let (limits, grants) = Self::of_founder(&module, entry.map(|(_, entry)| entry));
        let founder =
            Founder { module: module.name.clone(), entry: entry.map(|(key, _)| key.into()), is_elsewhere: false };
        let generation = module.generation;
        Self::new(module, limits.clone(), grants, Family::new(founder, limits, tenant), generation)
    }

    pub(super) fn of_founder(module: &ModuleSpec, entry: Option<&ActorEntry>) -> (Limits, Grants) {
        let (mut limits, mut granted) = (module.limits.clone(), module.granted.clone());
        if let Some(entry) = entry {
            limits = limits.with(&entry.limits);
            granted.add(&entry.grants);
        }
        (limits, Grants::new(&module.name, granted))
    }

    /// A child gets the limits and grants of its module, but no more than its parent's, which are given here.
    pub(super) fn within(
        module: &Arc<ModuleSpec>,
        limits: &Limits,
        grants: &Grants,
        family: Arc<Family>,
        generation: Option<Generation>,
    ) -> Arc<Self> {
        let grants = Grants::new(&module.name, module.granted.clone()).within(grants);
        Self::new(module.clone(), module.limits.within(limits), grants, family, generation)
    }

    pub fn of_child(&self, module: &Arc<ModuleSpec>) -> Arc<Self> {
        let mut known = self.child_roles.lock();
        if let Some(role) = known.iter().filter_map(Weak::upgrade).find(|role| Arc::ptr_eq(&role.module, module)) {
            return role;
        }
        let generation = module.generation.filter(|&generation| self.agrees_with(generation));
        let role = Self::within(module, &self.limits, &self.grants, self.family.clone(), generation);
        known.retain(|role| role.strong_count() > 0);
        known.push(Arc::downgrade(&role));
        role
    }

    /// The same role with another version of its module.
    pub fn with_module(&self, module: Arc<ModuleSpec>) -> Arc<Self> {
        let generation = Some(Generation(self.generation.load(Relaxed)));
        Self::new(module, self.limits.clone(), self.grants.clone(), self.family.clone(), generation)
    }

    /// Whether that application has nothing to change in this role.
    #[inline]
    pub fn agrees_with(&self, generation: Generation) -> bool {
        self.generation.load(Relaxed) == generation.0 || self.module.generation.is_none()
    }

    pub(super) fn note_agreement(&self, generation: Generation) {
        self.generation.store(generation.0, Relaxed);
    }

    #[inline(always)]
    pub fn tenant(&self) -> &'static Tenant {
        self.family.tenant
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
