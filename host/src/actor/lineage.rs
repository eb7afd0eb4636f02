//! Counts descendants. An actor counts toward the `children` limit of each living ancestor, and toward the limit of its
//! family's root actor for as long as the family lasts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::failure::{Failure, Status};
use crate::stored::stored;

/// Each spawn visits every living ancestor, so their number is bounded.
pub const MAX_GENERATIONS: usize = 128;

/// The number of one actor's living descendants, and its limit on them.
pub struct Tally {
    limit: AtomicUsize,
    descendants: AtomicUsize,
    ended: AtomicBool,
}

/// The tallies that a new child of one actor counts toward. The last is that actor's own.
#[derive(Clone)]
pub struct Lineage(pub Arc<[Arc<Tally>]>);

/// One actor's entry in the tallies of its ancestors. Dropping it removes the actor from their counts.
pub struct Descent(Lineage);

stored! {
    pub struct TallyImage {
        pub limit: usize,
        pub has_ended: bool,
    }
}

impl Tally {
    /// The count starts at zero, and each descendant adds itself as it is restored.
    pub fn import(TallyImage { limit, has_ended }: TallyImage) -> Arc<Self> {
        Arc::new(Self { limit: limit.into(), descendants: AtomicUsize::new(0), ended: has_ended.into() })
    }

    pub fn export(&self) -> TallyImage {
        TallyImage { limit: self.limit.load(Relaxed), has_ended: self.ended.load(Relaxed) }
    }
}

impl Lineage {
    pub fn new(limit: usize) -> Self {
        Self([].into()).extend(limit)
    }

    fn extend(&self, limit: usize) -> Self {
        let own = Tally::import(TallyImage { limit, has_ended: false });
        Self(self.0.iter().filter(|tally| !tally.ended.load(Relaxed)).cloned().chain([own]).collect())
    }

    /// Changes the limit of the actor whose lineage this is.
    pub fn set_limit(&self, limit: usize) {
        self.0.last().inspect(|own| own.limit.store(limit, Relaxed));
    }

    pub fn add_child(&self) -> Result<Descent, Failure> {
        for (counted, tally) in self.0.iter().enumerate() {
            let limit = tally.limit.load(Relaxed);
            if tally.descendants.fetch_add(1, Relaxed) >= limit {
                uncount(&self.0[..=counted]);
                return Err(Failure::limit("children", limit));
            }
        }
        Ok(Descent(self.clone()))
    }

    /// Counts a child without checking the limits, because it replaces a child that is about to end.
    pub fn replace_child(&self) -> Descent {
        self.0.iter().for_each(|tally| _ = tally.descendants.fetch_add(1, Relaxed));
        Descent(self.clone())
    }

    /// Marks the actor as ended, so that later generations need not count toward it.
    pub fn end(&self) {
        if let [_founder, .., own] = &*self.0 {
            own.ended.store(true, Relaxed);
        }
    }
}

impl Descent {
    pub fn parent(&self) -> &Lineage {
        &self.0
    }

    /// The lineage of this actor's own children.
    pub fn lineage(&self, limit: usize) -> Result<Lineage, Failure> {
        Some(self.0.extend(limit)).filter(|lineage| lineage.0.len() <= MAX_GENERATIONS).ok_or_else(|| {
            Status::LIMIT.because(format!("an actor can have at most {MAX_GENERATIONS} living ancestors"))
        })
    }
}

impl Drop for Descent {
    fn drop(&mut self) {
        uncount(&self.0.0);
    }
}

fn uncount(tallies: &[Arc<Tally>]) {
    for tally in tallies {
        tally.descendants.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grandchildren_count_toward_every_ancestor() {
        let founder = Lineage::new(3);
        let child = founder.add_child().unwrap();
        let own = child.lineage(1).unwrap();
        let grandchild = own.add_child().unwrap();
        assert!(own.add_child().is_err());
        let _second = founder.add_child().unwrap();
        assert!(founder.add_child().is_err());
        drop(grandchild);
        assert!(founder.add_child().is_ok());
    }

    #[test]
    fn only_living_ancestors_bound_the_depth() {
        let depth = |ending: bool| {
            let mut parent = Lineage::new(10);
            (0..1000).position(|_| {
                let Ok(next) = parent.add_child().unwrap().lineage(10) else { return true };
                let old = std::mem::replace(&mut parent, next);
                if ending {
                    old.end();
                }
                false
            })
        };
        assert_eq!((depth(true), depth(false)), (None, Some(MAX_GENERATIONS - 1)));
    }
}
