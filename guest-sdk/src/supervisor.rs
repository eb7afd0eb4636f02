//! Restarting children.

use std::time::Duration;

use crate::Result;
use crate::abi::{self, Setting, raw};

/// When a supervised child is restarted, with the same name and arguments. A child is never restarted if its first
/// start fails, or if its parent kills or stops it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Restart {
    /// Never restart the child. Under one-for-all, it still ends with its group.
    Never = 0,
    /// Restart the child unless it has exited or been stopped.
    OnFailure = 1,
    /// Restart the child however it ends.
    Always = 2,
}

/// How the host restarts this actor's children. Without one, they are supervised as by
/// [`Supervisor::one_for_one`].
#[must_use = "nothing changes until this is installed"]
pub struct Supervisor(Vec<Setting>);

impl Supervisor {
    /// A child that ends is restarted alone.
    pub fn one_for_one() -> Self {
        Self(vec![Setting(1, 0)])
    }

    /// When a child is to be restarted, the others are killed, and all start again in their first order.
    pub fn one_for_all() -> Self {
        Self(vec![Setting(1, 1)])
    }

    /// With more restarts than this within any `period`, this actor ends, and its own supervisor takes
    /// over. The default is 10 in a minute, and `most` can be up to 1000.
    pub fn restarts(mut self, most: u32, period: Duration) -> Self {
        self.0.extend([Setting(2, most.into()), Setting(3, abi::nanos(period))]);
        self
    }

    /// Removes the limit on restarts.
    pub fn unlimited_restarts(mut self) -> Self {
        self.0.push(Setting(2, u64::MAX));
        self
    }

    /// The first restart comes at once. Those that follow wait for `first`, doubled each time up to
    /// `longest`, until the child has once lasted for `longest`. The defaults are 10 ms and 2 s.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.0.extend([Setting(4, abi::nanos(first)), Setting(5, abi::nanos(longest))]);
        self
    }

    /// Installs the supervisor for the children that this actor spawns with [`restart`](crate::Spawn::restart) from now
    /// on.
    pub fn install(self) -> Result<()> {
        abi::check(raw::supervise(self.0.as_ptr(), self.0.len()))
    }
}
