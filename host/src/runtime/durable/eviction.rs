//! Durable actors leave memory when they have been idle for long, when too many are active, or when memory is short.
//!
//! The active list is in the order of a clock: an actor at the front that has run since it was last there goes to the back.
//! An actor stays for as long as anything waits for it in memory, such as an open call, a socket or a subscription.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::turn::activation;
use crate::actor::address::Address;
use crate::actor::envelope::{Envelope, Kind};
use crate::application::{Family, Role, Tenant};
use crate::clock::{self, MILLISECOND, SECOND};
use crate::delivery::Due;
use crate::durable::Item;
use crate::registry::Metadata;
use crate::runtime::Runtime;

/// How many actors one search for a victim looks at.
const MAX_LOOKS: usize = 32;

/// The list is searched for idle actors this often, or more often if a module's `evict_after` is short.
const REVIEW_AFTER: u64 = SECOND;
const MIN_REVIEW_AFTER: u64 = 10 * MILLISECOND;

#[derive(Default)]
pub struct ActiveList(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each actor, and when it had last run as of the last look. Some may have ended.
    actors: VecDeque<(Address, u64)>,
    /// Whether a timer is set for [`review`].
    has_review: bool,
}

impl ActiveList {
    pub(super) fn add(&self, runtime: &Runtime, address: Address) {
        self.put_back(runtime, (address, clock::now()), 0);
    }

    fn put_back(&self, runtime: &Runtime, entry: (Address, u64), review_after: u64) {
        let mut state = self.0.lock();
        state.actors.push_back(entry);
        if !std::mem::replace(&mut state.has_review, true) {
            runtime.local().timers.add(clock::now() + review_after.max(MIN_REVIEW_AFTER), Due::Eviction);
        }
    }

    fn pop(&self) -> Option<(Address, u64)> {
        self.0.lock().actors.pop_front()
    }

    fn len(&self) -> usize {
        self.0.lock().actors.len()
    }
}

/// Call this before an activation. `family` is the one that it will join.
pub(super) fn make_room(runtime: &Runtime, family: &Family) {
    let max_active = runtime.settings.active.0.min(runtime.settings.actors.0 / 4 * 3);
    let is_short = || {
        let is_crowded = runtime.registry().living() >= runtime.settings.actors.0 / 8 * 7;
        runtime.keys.active.len() >= max_active
            || is_crowded
            || family.memory.is_nearly_spent()
            || family.tenant.budgets.is_nearly_full()
    };
    // Two go for each that comes, so a shortage ends.
    (0..2).all(|_| is_short() && evict_one(runtime, family.tenant));
}

/// Evicts an actor that has not run lately. Returns false if it finds none. A tenant makes room only among its own.
pub(super) fn evict_one(runtime: &Runtime, tenant: &Tenant) -> bool {
    let list = &runtime.keys.active;
    let looks = (2 * list.len()).min(MAX_LOOKS);
    for look in 0..looks {
        let Some((address, seen)) = list.pop() else { break };
        let may_evict = |actor: &Metadata| tenant.is_operator() || actor.role.tenant() == tenant;
        let Some(may_evict) = runtime.registry().read(address, may_evict) else { return true };
        let last_ran = runtime.registry().slot(address).meters.last_ran.get();
        // The second half of the search takes any actor that is idle just now.
        if may_evict && (last_ran <= seen || look >= looks / 2) && try_evict(runtime, address, true) {
            return true;
        }
        list.put_back(runtime, (address, last_ran), REVIEW_AFTER);
    }
    false
}

/// Evicts the actors that have been idle for their `evict_after`. A timer calls this while there are any active actors.
pub fn review(runtime: &Runtime) {
    let (list, registry, now) = (&runtime.keys.active, runtime.registry(), clock::now());
    let mut review_after = REVIEW_AFTER;
    for _ in 0..list.len() {
        let Some((address, seen)) = list.pop() else { break };
        let Some(evict_after) = registry.read(address, |actor| actor.role.limits.evict_after.0) else { continue };
        review_after = review_after.min(evict_after / 2);
        let idle = now.saturating_sub(registry.slot(address).meters.last_ran.get());
        if idle < evict_after || !try_evict(runtime, address, false) {
            list.put_back(runtime, (address, seen), 0);
        }
    }
    let mut state = list.0.lock();
    state.has_review = !state.actors.is_empty();
    if state.has_review {
        runtime.local().timers.add(now + review_after.max(MIN_REVIEW_AFTER), Due::Eviction);
    }
}

/// Has an idle actor stop, ahead of any mail that comes from now on. Only if `is_forced` does it lose timers that it has set.
fn try_evict(runtime: &Runtime, address: Address, is_forced: bool) -> bool {
    let mailbox = &runtime.registry().slot(address).mailbox;
    let Some(mut token) = mailbox.take_idle(address) else { return false };
    let context = token.context();
    let is_needed = context.resources.is_awaiting() || (!is_forced && context.resources.timers.any());
    if is_needed || context.lifecycle.holds_mail() || !activation(context).is_at_rest() {
        token.park();
        return false;
    }
    activation(context).intake.push(Item::Mail(Envelope::empty(Kind::Stop, address, 0)));
    if context.owner.role.code().has_stop() {
        runtime.local().set_stop_deadline(address, &context.owner.role);
    }
    runtime.local().scheduler.submit(token);
    true
}

/// Asks the active actors that `is_chosen` picks, by their names and roles, to stop after the mail that they have. Returns
/// their addresses.
pub fn deactivate(runtime: &Runtime, is_chosen: impl Fn(&str, &Role) -> bool) -> Vec<Address> {
    let durable = runtime.registry().slots().filter_map(|slot| {
        slot.read(|actor| {
            Some((actor.address, actor.names().first().filter(|_| actor.is_durable())?.clone(), actor.role.clone()))
        })?
    });
    let chosen: Vec<_> = durable.filter(|(_, name, role)| is_chosen(name, role)).map(|(address, ..)| address).collect();
    chosen.iter().for_each(|&address| runtime.local().ask_to_stop(address, false));
    chosen
}

/// Deactivates the actors whose keys are now another node's, or nobody's. Returns their addresses.
pub fn rebalance(runtime: &Runtime) -> Vec<Address> {
    let router = &runtime.delivery().router;
    deactivate(runtime, |name, _| router.key(name).ok().flatten().is_none_or(|key| !router.owns(&key)))
}
