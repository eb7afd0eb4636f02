//! Counts descendants. An actor counts toward the `children` limit of each living ancestor, and
//! toward that of its family's founder for as long as the family lasts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::failure::{Failure, Status};

/// Each spawn visits every living ancestor, so their number is bounded.
pub const MOST_GENERATIONS: usize = 128;

pub struct Tally {
    limit: usize,
    descendants: AtomicUsize,
    ended: AtomicBool,
}

/// The tallies that a new child of one actor counts toward. The last is that actor's own.
#[derive(Clone)]
pub struct Lineage(pub Arc<[Arc<Tally>]>);

/// One actor's place in the tallies of its ancestors.
pub struct Descent(Lineage);

impl Tally {
    /// With its limit, and whether its actor has ended.
    pub fn new((limit, ended): (usize, bool)) -> Arc<Self> {
        Arc::new(Self { limit, descendants: AtomicUsize::new(0), ended: ended.into() })
    }

    pub fn save(&self) -> (usize, bool) {
        (self.limit, self.ended.load(Relaxed))
    }
}

impl Lineage {
    pub fn found(limit: usize) -> Self {
        Self([].into()).extend(limit)
    }

    fn extend(&self, limit: usize) -> Self {
        let own = Tally::new((limit, false));
        Self(self.0.iter().filter(|tally| !tally.ended.load(Relaxed)).cloned().chain([own]).collect())
    }

    pub fn add_child(&self) -> Result<Descent, Failure> {
        for (counted, tally) in self.0.iter().enumerate() {
            if tally.descendants.fetch_add(1, Relaxed) >= tally.limit {
                uncount(&self.0[..=counted]);
                return Err(Failure::limit("children", tally.limit));
            }
        }
        Ok(Descent(self.clone()))
    }

    /// For a child that takes the place of one that is about to go.
    pub fn replace_child(&self) -> Descent {
        self.0.iter().for_each(|tally| _ = tally.descendants.fetch_add(1, Relaxed));
        Descent(self.clone())
    }

    /// The actor has ended, so generations yet to come need not count toward it.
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
        Some(self.0.extend(limit)).filter(|lineage| lineage.0.len() <= MOST_GENERATIONS).ok_or_else(|| {
            Status::LIMIT.because(format!("an actor can have at most {MOST_GENERATIONS} living ancestors"))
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
        let founder = Lineage::found(3);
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
            let mut parent = Lineage::found(10);
            (0..1000).position(|_| {
                let Ok(next) = parent.add_child().unwrap().lineage(10) else { return true };
                let old = std::mem::replace(&mut parent, next);
                if ending {
                    old.end();
                }
                false
            })
        };
        assert_eq!((depth(true), depth(false)), (None, Some(MOST_GENERATIONS - 1)));
    }
}
