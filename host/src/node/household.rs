//! A supervised actor with all that are linked to it, however distantly. Its successor starts only once
//! they are all gone, because it will want their names, their ports and their room.

use std::sync::Arc;

use super::Node;
use super::slot::Ties;
use super::supervisor::Ward;
use crate::actor::address::Address;
use crate::actor::failure::Reason;
use crate::actor::lineage::MOST_GENERATIONS;

/// Each member holds it in its ties. Dropping the last takes the supervisor's lock.
pub struct Household {
    node: Arc<Node>,
    pub ward: Ward,
    pub head: Address,
    /// The one that its head is a member of.
    pub outer: Option<Arc<Household>>,
    depth: usize,
}

impl Household {
    pub fn new(node: &Arc<Node>, ward: Ward, head: Address, outer: Option<Arc<Self>>) -> Arc<Self> {
        let depth = outer.as_ref().map_or(0, |outer| outer.depth + 1);
        Arc::new(Self { node: node.clone(), ward, head, outer, depth })
    }
}

impl Drop for Household {
    fn drop(&mut self) {
        self.ward.proceed(self.head, &self.node);
    }
}

impl Ties {
    /// The innermost that the actor is in. A supervised one gets its own when that is first asked for.
    pub fn household(&mut self, node: &Arc<Node>) -> Option<Arc<Household>> {
        let is_head = self.household.as_ref().is_some_and(|household| household.head == self.address);
        if !is_head && let Some(ward) = self.more.as_ref().and_then(|more| more.ward.clone()) {
            self.household = Some(Household::new(node, ward, self.address, self.household.take()));
        }
        self.household.clone()
    }
}

impl Node {
    pub(super) fn unlink(&self, parent: Address, child: Address) {
        self.with_ties(parent, |parent| parent.more.as_mut().map(|more| more.children.remove(&child)));
    }

    /// Has a child that has yet to run end with its parent.
    pub(super) fn link(self: &Arc<Self>, parent: Address, child: Address) {
        let household = self.with_ties(parent, |ties| {
            ties.more().children.insert(child);
            ties.household(self)
        });
        // A line that is deeper than a living one can be has an ancestor that has ended.
        match household.filter(|household| household.as_ref().is_none_or(|inner| inner.depth <= MOST_GENERATIONS)) {
            Some(household) => _ = self.with_ties(child, |ties| ties.household = household),
            None => self.doom(child, Reason::ParentEnded.because("")),
        }
    }
}
