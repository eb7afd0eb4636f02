//! Where actors wait while their family has as many long callbacks as `family_threads` allows.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::actor::address::Address;
use crate::application::{Family, FamilyId};

pub struct Throttle<T>(Mutex<BTreeMap<(FamilyId, Address), T>>);

impl<T> Default for Throttle<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Throttle<T> {
    /// Keeps an actor's run token, unless the family is below its limit again or the actor has been killed. Whoever
    /// changes either of those takes this lock afterwards, so no token is left behind.
    pub fn hold(&self, family: &Family, address: Address, token: T, is_killed: impl FnOnce() -> bool) -> Option<T> {
        let mut waiting = self.0.lock();
        if !family.is_at_thread_limit() || is_killed() {
            return Some(token);
        }
        waiting.insert((family.id, address), token);
        None
    }

    pub fn release_one(&self, family: FamilyId, address: Address) -> Option<T> {
        self.0.lock().remove(&(family, address))
    }

    pub fn release_everyone(&self) -> impl Iterator<Item = T> + use<T> {
        std::mem::take(&mut *self.0.lock()).into_values()
    }

    pub fn release_all(&self, family: FamilyId) -> Vec<T> {
        let members = (family, Address::NOBODY)..=(family, Address(u64::MAX));
        self.0.lock().extract_if(members, |_, _| true).map(|(_, token)| token).collect()
    }
}
