//! The primitives of the code that loom checks. `tests/loom.rs` compiles that code against a module
//! with these same names.

pub use std::sync::atomic::{AtomicUsize, Ordering, fence};

pub use parking_lot::{Condvar, Mutex};
