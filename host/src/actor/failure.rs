//! Why something failed, and why an actor ended. The numbers are those of `wit/`.

use std::borrow::Cow;
use std::fmt;

use super::address::{Address, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u32);

impl Status {
    pub const NO_SUCH_ACTOR: Self = Self(1);
    pub const DIED: Self = Self(2);
    pub const MAILBOX_FULL: Self = Self(3);
    pub const TIMED_OUT: Self = Self(4);
    pub const REPLY_DROPPED: Self = Self(5);
    pub const BAD_ARGUMENTS: Self = Self(6);
    pub const NODE_DOWN: Self = Self(7);
    pub const UNKNOWN_METHOD: Self = Self(8);
    pub const FAILED: Self = Self(9);
    pub const DENIED: Self = Self(10);
    pub const LIMIT: Self = Self(11);
    pub const NAME_TAKEN: Self = Self(12);
    pub const NO_SUCH_MODULE: Self = Self(13);
    pub const INVALID: Self = Self(14);
    pub const DEADLOCK: Self = Self(15);
    pub const STOPPING: Self = Self(16);
    pub const NOT_READY: Self = Self(17);
    pub const END_OF_INPUT: Self = Self(18);
    pub const CLOSED: Self = Self(19);
    pub const REFUSED: Self = Self(20);
    pub const ADDRESS_IN_USE: Self = Self(21);
    pub const NETWORK: Self = Self(22);
    pub const NO_SUCH_FILE: Self = Self(23);
    pub const FILE: Self = Self(24);
    pub const OUTCOME_UNKNOWN: Self = Self(25);
    pub const UNAVAILABLE: Self = Self(26);
    pub const STORE: Self = Self(27);

    pub fn because(self, text: impl Into<Cow<'static, str>>) -> Failure {
        Failure(Box::new((self, text.into())))
    }
}

pub type Outcome<T = ()> = Result<T, Failure>;

/// A status with its cause in words. It is boxed to keep results small.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure(Box<(Status, Cow<'static, str>)>);

impl Failure {
    pub fn status(&self) -> Status {
        self.0.0
    }

    pub fn text(&self) -> &str {
        &self.0.1
    }

    #[cold]
    pub fn no_such_actor(target: Target<'_>) -> Self {
        Status::NO_SUCH_ACTOR.because(format!("no such actor: {target}"))
    }

    #[cold]
    pub fn moved(key: impl fmt::Display) -> Self {
        Status::UNAVAILABLE.because(format!("{key} has moved to another node"))
    }

    #[cold]
    pub fn stopping() -> Self {
        Status::STOPPING.because("the node is stopping")
    }

    /// The failure for a number that `wit/` does not define.
    #[cold]
    pub fn unknown(what: &str, number: impl fmt::Display) -> Self {
        Status::INVALID.because(format!("the {what} {number} is not known"))
    }

    /// The failure for an exceeded limit. `key` is the limit's key in the manifest.
    #[cold]
    pub fn limit(key: &str, value: impl fmt::Display) -> Self {
        Status::LIMIT.because(format!("over the limit `{key}` ({value})"))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl std::error::Error for Failure {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Exited = 1,
    Stopped = 2,
    Killed = 3,
    Failed = 4,
    Panicked = 5,
    Trapped = 6,
    Limit = 7,
    ParentEnded = 8,
    Absent = 9,
    GroupEnded = 10,
    Escalated = 11,
    /// The actor's node is unreachable. Only a notice has this reason, and the actor may still be alive.
    NodeDown = 12,
    /// The actor was asked to stop, and did not in time. Guests know this as `Stopped`.
    CutOff,
}

impl Reason {
    /// The reason's number in `wit/`.
    pub fn code(self) -> u32 {
        if self == Self::CutOff { Self::Stopped as u32 } else { self as u32 }
    }

    pub fn from_code(code: u32) -> Option<Self> {
        use Reason::*;
        [
            Exited,
            Stopped,
            Killed,
            Failed,
            Panicked,
            Trapped,
            Limit,
            ParentEnded,
            Absent,
            GroupEnded,
            Escalated,
            NodeDown,
        ]
        .into_iter()
        .find(|known| known.code() == code)
    }

    pub fn because(self, text: impl Into<String>) -> Exit {
        Exit { reason: self, text: text.into(), backtrace: Vec::new(), in_hand: None }
    }

    /// Whether the actor failed by itself, and was not killed.
    pub fn is_crash(self) -> bool {
        self.is_failure() && self != Self::Killed
    }

    /// Whether the actor ended other than by finishing, or by being asked to.
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Exited | Self::Stopped | Self::CutOff | Self::ParentEnded | Self::GroupEnded)
    }
}

/// How an actor ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Exit {
    pub reason: Reason,
    pub text: String,
    /// The guest's functions, innermost first. Only an operator sees them.
    pub backtrace: Vec<String>,
    pub in_hand: Option<Box<InHand>>,
}

/// What a guest was doing when it crashed.
#[derive(Clone, Debug, PartialEq)]
pub struct InHand {
    /// The name of the callback, or for `handle` the kind of the envelope.
    pub callback: String,
    pub method: Option<String>,
    pub source: Option<Address>,
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.reason {
            Reason::Exited => "exited",
            Reason::Stopped | Reason::CutOff => "stopped",
            Reason::Killed => "killed",
            Reason::Failed => "failed",
            Reason::Panicked => "panicked",
            Reason::Trapped => "trapped",
            Reason::Limit => "ended by a limit",
            Reason::ParentEnded => "ended with its parent",
            Reason::Absent => "was not there",
            Reason::GroupEnded => "ended with its group",
            Reason::Escalated => "gave up on its children",
            Reason::NodeDown => "cannot be reached",
        })?;
        if self.text.is_empty() { Ok(()) } else { write!(f, ": {}", self.text) }
    }
}

impl std::error::Error for Exit {}
