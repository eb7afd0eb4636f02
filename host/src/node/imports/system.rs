//! The log, clocks, randomness and variables.

use std::time::SystemTime;

use crate::actor::failure::{Exit, Reason, Status};
use crate::actor::grants::Deed;
use crate::clock;
use crate::log::{Level, Speaker};
use crate::node::context::Context;
use crate::sandbox::host::{Outcome, System};

/// A simulation starts with the year 2000.
const SIMULATED_EPOCH: u64 = 946_684_800 * clock::SECOND;

impl System for Context {
    fn log(&mut self, level: u32, text: &str) {
        let level = match level {
            1 => Level::Error,
            2 => Level::Warn,
            3 => Level::Info,
            _ => Level::Debug,
        };
        self.log_line(level, Speaker::Guest, text);
    }

    fn monotonic_time(&self) -> u64 {
        clock::now()
    }

    fn wall_time(&self) -> u64 {
        if clock::is_virtual() {
            return SIMULATED_EPOCH.saturating_add(clock::now());
        }
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
    }

    fn random(&self) -> Result<u64, Exit> {
        if let Some(simulation) = &self.node.simulation {
            return Ok(simulation.random());
        }
        getrandom::u64().map_err(|error| Reason::Trapped.because(format!("the system has no randomness: {error}")))
    }

    fn variable(&self, name: &str) -> Outcome<String> {
        self.role.grants.check(Deed::Variable(name))?;
        std::env::var(name).map_err(|error| Status::INVALID.because(format!("{name:.255}: {error}")))
    }
}
