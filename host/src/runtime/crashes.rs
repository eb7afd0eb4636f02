//! The node's last crashes. When the list is full, the family with the most gives up its oldest, so a family that crashes
//! without end pushes out only its own. A tenant counts as one family.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, UNIX_EPOCH};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::context::Context;
use crate::actor::address::Address;
use crate::actor::failure::Exit;
use crate::application::FamilyId;
use crate::clock;

const KEPT: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
pub struct Crash {
    /// Counts the node's crashes from 1, so a gap shows how many are not kept.
    pub number: u64,
    pub time: String,
    pub address: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub tenant: String,
    pub name: Option<String>,
    pub module: String,
    pub module_hash: String,
    pub cause: String,
    /// The callback that was running, or for `handle` the kind of its envelope.
    pub callback: Option<String>,
    pub method: Option<String>,
    pub source: Option<String>,
    pub backtrace: Vec<String>,
}

#[derive(Default)]
pub struct Crashes(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    total: u64,
    /// Each family here has at least one crash.
    by_family: BTreeMap<FamilyId, VecDeque<Crash>>,
}

impl Crashes {
    pub(super) fn add(&self, context: &Context, exit: &Exit) {
        let (role, in_hand) = (&context.owner.role, exit.in_hand.as_deref());
        let name = context.runtime.registry().read(context.address(), |actor| actor.name().map(String::from));
        let time = UNIX_EPOCH + Duration::from_nanos(clock::wall_time());
        let source = in_hand.and_then(|in_hand| in_hand.source).filter(|&source| source != Address::NOBODY);
        let crash = Crash {
            number: 0,
            time: humantime::format_rfc3339_millis(time).to_string(),
            address: context.address().to_string(),
            tenant: role.tenant().name.to_string(),
            name: name.flatten(),
            module: role.module.name.clone(),
            module_hash: role.code().hash().into(),
            cause: format!("{:.4096}", exit.to_string()),
            callback: in_hand.map(|in_hand| in_hand.callback.clone()),
            method: in_hand.and_then(|in_hand| in_hand.method.clone()),
            source: source.map(|source| source.to_string()),
            backtrace: exit.backtrace.clone(),
        };
        self.0.lock().add(role.family.party(), crash);
    }

    /// The oldest comes first.
    pub fn list(&self) -> Vec<Crash> {
        let mut all: Vec<_> = self.0.lock().by_family.values().flatten().cloned().collect();
        all.sort_by_key(|crash| crash.number);
        all
    }

    pub fn forget(&self, tenant: &str) {
        self.0.lock().by_family.retain(|_, crashes| crashes[0].tenant != tenant);
    }

    pub fn total(&self) -> u64 {
        self.0.lock().total
    }
}

impl Kept {
    fn add(&mut self, family: FamilyId, crash: Crash) {
        self.total += 1;
        self.by_family.entry(family).or_default().push_back(Crash { number: self.total, ..crash });
        if self.by_family.values().map(VecDeque::len).sum::<usize>() <= KEPT {
            return;
        }
        let largest = self.by_family.iter_mut().max_by_key(|(_, crashes)| (crashes.len(), Reverse(crashes[0].number)));
        let (&family, crashes) = largest.expect("one has just been added");
        crashes.pop_front();
        if crashes.is_empty() {
            self.by_family.remove(&family);
        } else if crashes.len() < crashes.capacity() / 4 {
            crashes.shrink_to_fit();
        }
    }
}
