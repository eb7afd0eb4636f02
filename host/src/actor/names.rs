//! The node's names. Each has one owner at a time.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::RwLock;

use super::address::Address;
use super::failure::{Failure, Status};

const NAME_BYTES: usize = 255;

/// The bytes that a name costs its owner: the longest, and its entries in tables.
pub const PRICE: usize = 384;

/// Whether it has one owner in the whole cluster.
#[inline]
pub fn is_global(name: &str) -> bool {
    name.starts_with('@')
}

pub fn check(name: &str) -> Result<(), Failure> {
    let fault = if name.is_empty() || name.len() > NAME_BYTES {
        "a name has 1 to 255 bytes"
    } else if name.starts_with(':') || name == "@" {
        "a name cannot start with `:`, or be `@` alone"
    } else if name.contains(char::is_control) {
        "a name cannot hold control characters"
    } else {
        return Ok(());
    };
    Err(Status::INVALID.because(fault))
}

/// Guests choose the keys, so the map keeps the standard library's keyed hash.
#[derive(Default)]
pub struct Names(RwLock<HashMap<Arc<str>, Address>>);

impl Names {
    pub fn lookup(&self, name: &str) -> Option<Address> {
        self.0.read().get(name.get(..name.len().min(NAME_BYTES + 1))?).copied()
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
