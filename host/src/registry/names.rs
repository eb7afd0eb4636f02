//! The node's table of names. Each name has one owner at a time.
//!
//! A global name is in this table from the moment that an actor asks for it. Whether it leads to that actor yet is for
//! `routing` to say.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::actor::address::Address;
use crate::actor::failure::{Failure, Status};
use crate::actor::key::MAX_NAME_BYTES;
use crate::actor::name::is_global;

/// Guests choose the keys, so the map keeps the standard library's keyed hash.
#[derive(Default)]
pub struct Names(RwLock<HashMap<Arc<str>, Address>>);

impl Names {
    pub fn lookup(&self, name: &str) -> Option<Address> {
        self.0.read().get(Some(name).filter(|name| name.len() <= MAX_NAME_BYTES)?).copied()
    }

    pub fn globals(&self) -> Vec<Arc<str>> {
        self.0.read().keys().filter(|name| is_global(name)).cloned().collect()
    }

    /// Gives a name to `owner`, if it is free or belongs to `predecessor`.
    pub fn register(&self, name: &Arc<str>, owner: Address, predecessor: Address) -> Result<(), Failure> {
        match self.0.write().entry(name.clone()) {
            Entry::Occupied(taken) if *taken.get() != predecessor => {
                Err(Status::NAME_TAKEN.because(format!("the name {name} is taken by {}", taken.get())))
            }
            entry => {
                entry.insert_entry(owner);
                Ok(())
            }
        }
    }

    /// Frees a name, unless it has passed to another.
    pub fn unregister(&self, name: &str, owner: Address) {
        let mut names = self.0.write();
        if names.get(name) == Some(&owner) {
            names.remove(name);
        }
    }
}
