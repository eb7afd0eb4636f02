//! Lets the actors that a stop waits for pass those that are only busy.

use std::time::{Duration, Instant};

use super::operator::SEARCH_REST;
use crate::runtime::{RunToken, Runtime};

/// One search moves at most this many actors ahead, so that the next one's are not far behind them.
const MAX_HURRIED: usize = 64;

/// What a search has found in the run queues.
#[derive(Clone, Copy, Default)]
pub(super) struct Search {
    pub hurried: usize,
    /// How many of the operator's actors it has left where they were.
    pub others: usize,
}

pub(super) struct Backlog<'a> {
    runtime: &'a Runtime,
    last: Search,
    rests_until: Instant,
    calm_since: Option<Instant>,
}

impl<'a> Backlog<'a> {
    pub fn new(runtime: &'a Runtime) -> Self {
        Self { runtime, last: Search::default(), rests_until: Instant::now(), calm_since: None }
    }

    /// Returns for how long every look has found nothing to wait for.
    pub fn note_look(&mut self, is_calm: bool) -> Duration {
        self.calm_since = is_calm.then(|| self.calm_since.unwrap_or_else(Instant::now));
        self.calm_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Moves the queued actors that `is_wanted` picks ahead of all others. If it is too soon for another search, this
    /// returns what the last one has found.
    pub fn hurry(&mut self, mut is_wanted: impl FnMut(&mut RunToken) -> bool) -> Search {
        let began = Instant::now();
        if began >= self.rests_until && self.runtime.simulation.is_none() {
            let mut found = Search::default();
            let pick = |token: &mut RunToken| {
                let is_picked = found.hurried < MAX_HURRIED && is_wanted(token);
                found.hurried += usize::from(is_picked);
                found.others += usize::from(!is_picked && token.tenant().is_operator());
                is_picked
            };
            self.runtime.local().scheduler.expedite(pick, |_| false);
            (self.last, self.rests_until) = (found, Instant::now() + began.elapsed() * SEARCH_REST);
        }
        self.last
    }
}
