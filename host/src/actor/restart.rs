//! When an actor is restarted, how soon, and how often. Time is an argument.

use std::collections::VecDeque;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::failure::Reason;
use super::limits::Time;
use crate::clock::{MILLISECOND, SECOND};

/// A supervisor remembers the time of each restart within its period.
pub const MAX_RESTARTS: usize = 1000;

/// Checkpoints store these names, and old checkpoints their order.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub enum Restart {
    Never,
    #[default]
    OnFailure,
    Always,
}

impl Restart {
    pub fn follows(self, reason: Reason) -> bool {
        match self {
            Self::Never => false,
            Self::OnFailure => reason.is_failure(),
            Self::Always => reason != Reason::ParentEnded,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    OneForOne,
    OneForAll,
}

/// A supervisor's settings, as a manifest writes them.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    pub strategy: Strategy,
    /// The maximum number of restarts within any `period`. `None` means no limit.
    #[serde(deserialize_with = "read_restarts", serialize_with = "write_restarts")]
    pub restarts: Option<usize>,
    pub period: Time,
    pub backoff: Time,
    pub max_backoff: Time,
    /// Whether the node stops when this supervisor gives up.
    pub critical: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            strategy: Strategy::OneForOne,
            restarts: Some(10),
            period: Time(60 * SECOND),
            backoff: Time(10 * MILLISECOND),
            max_backoff: Time(2 * SECOND),
            critical: false,
        }
    }
}

fn write_restarts<S: Serializer>(restarts: &Option<usize>, to: S) -> Result<S::Ok, S::Error> {
    match restarts {
        Some(count) => count.serialize(to),
        None => "unlimited".serialize(to),
    }
}

fn read_restarts<'de, D: Deserializer<'de>>(from: D) -> Result<Option<usize>, D::Error> {
    let value = serde_json::Value::deserialize(from)?;
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    match text.parse() {
        Ok(count @ 0..=MAX_RESTARTS) => Ok(Some(count)),
        _ if text == "unlimited" => Ok(None),
        _ => Err(de::Error::custom(format!("expected \"unlimited\" or a number up to {MAX_RESTARTS}, found `{text}`"))),
    }
}

/// The times of the recent restarts of all of a supervisor's actors.
#[derive(Default)]
pub struct History(pub VecDeque<u64>);

impl History {
    /// Records a restart at `now`. Returns false instead if that would exceed the limit.
    pub fn allows(&mut self, now: u64, policy: &Policy) -> bool {
        let Some(max_restarts) = policy.restarts else { return true };
        self.0.retain(|&time| now - time < policy.period.0);
        let allowed = self.0.len() < max_restarts;
        self.0.extend(allowed.then_some(now));
        allowed
    }
}

/// One actor's restart delay. The first restart is immediate. Later restarts wait for `backoff`, doubled each time,
/// until the actor has once stayed up for `max_backoff`.
#[derive(Default)]
pub struct Backoff {
    /// The wait for the next restart.
    pub next: u64,
    pub until: u64,
}

impl Backoff {
    pub fn fail(&mut self, now: u64, policy: &Policy) {
        let longest = policy.max_backoff.max(policy.backoff).0;
        let wait = if now.saturating_sub(self.until) >= longest { 0 } else { self.next };
        *self = Self { next: wait.saturating_mul(2).clamp(policy.backoff.0, longest), until: now.saturating_add(wait) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_holds_in_every_period() {
        let (policy, mut history) =
            (Policy { restarts: Some(2), period: Time(10), ..Policy::default() }, History::default());
        assert_eq!(
            [0, 5, 9, 10, 14, 15].map(|now| history.allows(now, &policy)),
            [true, true, false, true, false, true]
        );
    }

    #[test]
    fn the_wait_doubles_up_to_its_most_and_starts_over_after_a_good_run() {
        let policy = Policy { backoff: Time(10), max_backoff: Time(50), ..Policy::default() };
        let mut backoff = Backoff::default();
        let waits = [0, 1, 1, 1, 49, 1, 50, 1].map(|lasted| {
            let now = backoff.until + lasted;
            backoff.fail(now, &policy);
            backoff.until - now
        });
        assert_eq!(waits, [0, 10, 20, 40, 50, 50, 0, 10]);
    }
}
