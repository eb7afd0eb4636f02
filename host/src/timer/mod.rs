//! Timers: a wheel that has no clock, and the thread that drives it.

mod driver;
mod wheel;

pub use driver::Timers;
pub use wheel::Key;
