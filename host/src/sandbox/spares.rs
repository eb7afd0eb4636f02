//! A module's instances that no actor has. Each is as good as new, and its pages are in memory already.

use std::any::Any;

use parking_lot::Mutex;

use super::semaphore::Permit;

/// The instances of one layout. They are boxed as `Any` because a module does not name the type of its host.
#[derive(Default)]
pub struct Spares(Mutex<State>);

#[derive(Default)]
struct State {
    /// The latest is last, and is taken first, while it is still in the cache.
    stack: Vec<(Box<dyn Any + Send>, Permit)>,
    /// How many have stayed in the stack since the last sweep.
    unused: usize,
}

impl Spares {
    pub fn put<T: Any + Send>(&self, spare: T, permit: Permit) {
        self.0.lock().stack.push((Box::new(spare), permit));
    }

    pub fn take<T: Any>(&self) -> Option<T> {
        let mut state = self.0.lock();
        let (spare, _permit) = state.stack.pop()?;
        state.unused = state.unused.min(state.stack.len());
        drop(state);
        Some(*spare.downcast().expect("a node has one type of host"))
    }

    /// Drops those that nobody has needed since the last sweep.
    pub fn sweep(&self) {
        let mut state = self.0.lock();
        let unused = state.unused;
        let dropped: Vec<_> = state.stack.drain(..unused).collect();
        state.unused = state.stack.len();
        drop(state);
        drop(dropped);
    }
}

#[test]
fn a_sweep_drops_only_what_was_not_needed_since_the_last() {
    let (spares, semaphore) = (Spares::default(), super::semaphore::Semaphore::new(3));
    let put = |spare: u8| spares.put(spare, semaphore.take(1).unwrap());
    (1..=3).for_each(put);
    assert!(semaphore.take(1).is_none());
    spares.sweep();
    assert_eq!(spares.take(), Some(3_u8));
    put(4);
    spares.sweep();
    assert_eq!((semaphore.used(), spares.take(), spares.take::<u8>()), (1, Some(4_u8), None));
}
