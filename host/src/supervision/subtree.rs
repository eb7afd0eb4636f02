//! A supervised actor with all that are linked to it, however distantly. Its successor starts only once they are all gone,
//! because it will want their names, their ports and their share of the budgets.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Child;
use crate::actor::address::Address;
use crate::actor::lineage::MAX_GENERATIONS;

/// Each member holds a reference to its innermost subtree, so the count of references is the count of members.
pub struct Subtree {
    /// A deploy can move the head to another supervisor.
    pub child: Mutex<Child>,
    /// The supervised actor at its top.
    pub head: Address,
    /// The subtree that the head is itself a member of.
    pub outer: Option<Arc<Subtree>>,
    depth: usize,
}

impl Subtree {
    pub fn new(child: Child, head: Address, outer: Option<Arc<Self>>) -> Arc<Self> {
        let depth = outer.as_ref().map_or(0, |outer| outer.depth + 1);
        Arc::new(Self { child: child.into(), head, outer, depth })
    }

    /// Subtrees that are nested deeper than living ancestors can be must have a dead head among them.
    pub fn is_too_deep(&self) -> bool {
        self.depth > MAX_GENERATIONS
    }

    /// Gives up a member's reference. Returns the child and head of each subtree that is empty by that, innermost first.
    pub fn leave(mut innermost: Option<Arc<Self>>) -> impl Iterator<Item = (Child, Address)> {
        std::iter::from_fn(move || {
            let Self { child, head, outer, .. } = Arc::into_inner(innermost.take()?)?;
            innermost = outer;
            Some((child.into_inner(), head))
        })
    }
}
