//! The node's table of qualified names. Each name has one owner at a time.
//!
//! A global name is in this table from the moment that an actor asks for it. Whether it leads to that actor yet is for
//! `routing` to say.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::actor::address::{Address, Target};
use crate::actor::budget::Charge;
use crate::actor::failure::{Outcome, Status};
use crate::actor::key::MAX_NAME_BYTES;
use crate::actor::name::is_global;

/// Guests choose the keys, so the map keeps the standard library's keyed hash.
#[derive(Default)]
pub struct Names(RwLock<HashMap<Arc<str>, Owner>>);

struct Owner {
    address: Address,
    /// What the name counts toward, if it is a tenant's.
    _cost: Option<Box<Charge>>,
}

impl Names {
    pub fn lookup(&self, name: &str) -> Option<Address> {
        self.0.read().get(Some(name).filter(|name| name.len() <= MAX_NAME_BYTES)?).map(|owner| owner.address)
    }

    pub fn globals(&self) -> Vec<Arc<str>> {
        self.0.read().keys().filter(|name| is_global(name)).cloned().collect()
    }

    /// Gives a name to `owner`, if it is free or belongs to `predecessor`. `pay` is asked only if it is free.
    pub fn register(
        &self,
        name: &Arc<str>,
        owner: Address,
        predecessor: Address,
        pay: impl FnOnce() -> Outcome<Option<Charge>>,
    ) -> Outcome {
        match self.0.write().entry(name.clone()) {
            Entry::Occupied(taken) if taken.get().address != predecessor => {
                let (name, holder) = (Target::Name(name), taken.get().address);
                return Err(Status::NAME_TAKEN.because(format!("the name {name} is taken by {holder}")));
            }
            Entry::Occupied(mut taken) => taken.get_mut().address = owner,
            Entry::Vacant(free) => _ = free.insert(Owner { address: owner, _cost: pay()?.map(Box::new) }),
        }
        Ok(())
    }

    /// Frees a name, unless it has passed to another.
    pub fn unregister(&self, name: &str, owner: Address) {
        let mut names = self.0.write();
        if names.get(name).is_some_and(|found| found.address == owner) {
            names.remove(name);
        }
    }
}
