//! Who is in a room.

use std::collections::BTreeMap;

use chat_protocol::Present;
use waspnest_sdk::prelude::*;
use waspnest_sdk::task::Task;

const LISTED_NAMES: usize = 100;

#[derive(Default)]
pub struct Members {
    /// Each member's name, and the task that waits for that member to end.
    by_address: BTreeMap<Address, (String, Task<()>)>,
    /// How many members have each name.
    by_name: BTreeMap<String, usize>,
}

impl Members {
    pub fn count(&self) -> usize {
        self.by_address.len()
    }

    pub fn name(&self, member: Address) -> Option<&String> {
        self.by_address.get(&member).map(|(name, _)| name)
    }

    pub fn add(&mut self, member: Address, name: String, watch: Task<()>) {
        *self.by_name.entry(name.clone()).or_default() += 1;
        self.by_address.insert(member, (name, watch));
    }

    pub fn remove(&mut self, member: Address) {
        let Some((name, watch)) = self.by_address.remove(&member) else { return };
        watch.cancel();
        if let Some(count @ 2..) = self.by_name.remove(&name) {
            self.by_name.insert(name, count - 1);
        }
    }

    pub fn present(&self) -> Present {
        Present { count: self.by_name.len(), names: self.by_name.keys().take(LISTED_NAMES).cloned().collect() }
    }
}
