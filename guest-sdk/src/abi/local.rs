//! Statics for an actor, which has one thread. Unlike `thread_local!`, these cost nothing to reach.

use std::ops::Deref;

/// A static that need not be `Sync`.
#[repr(transparent)]
pub struct Local<T>(T);

// SAFETY: `deref` gives the value out only where there cannot be a second thread.
unsafe impl<T> Sync for Local<T> {}

impl<T> Local<T> {
    /// Wraps `value`.
    pub const fn new(value: T) -> Self {
        Self(value)
    }
}

impl<T> Deref for Local<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        if cfg!(any(not(target_family = "wasm"), target_feature = "atomics")) {
            panic!("this works only inside an actor that a waspnest node runs");
        }
        &self.0
    }
}
